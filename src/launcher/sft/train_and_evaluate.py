"""One launch of `sft`: the servers, the trainer and the epochs, started and ended together."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx

from evalstream.errors import ConfigError
from evalstream.results.summary import Summary
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from evalstream.system.json_values import digest
from launcher.attempt.attempt import Attempt, announce_run, open_run_folder
from launcher.attempt.earlier_tasks import keep_earlier_tasks
from launcher.attempt.model_names import name_models
from launcher.attempt.prepare import Prepared, open_models, prepare
from launcher.attempt.run_folder import LockedRun, check_named_folder, find_matching_run, named_folder, writing_to
from launcher.attempt.sources import Unavailable
from launcher.attempt.until import with_stop_rules
from launcher.config.saved.sft import read_record, save_config, trainer_changes
from launcher.console.text import say
from launcher.processes.child_log import ChildLog
from launcher.sft.checked_config import Job
from launcher.sft.report import Report
from launcher.sft.serving import CommandServer, ExternalServer, divide_seats
from launcher.sft.trainer_process import Trainer
from orchestrator.models.discovery import Served
from orchestrator.models.providers import request_headers
from orchestrator.models.seats import Seat
from orchestrator.online.checkpoint_queue import CheckpointQueue
from orchestrator.online.epochs import Epochs
from orchestrator.online.policy_server import Hosting, Policy
from orchestrator.online.schedule import Schedule
from orchestrator.online.weight_reload import ReloadError, Server, open_http
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.stop import CANCELLED, StopReason


@dataclass
class Session:
    """Made by `open_session`."""

    job: Job
    attempt: Attempt
    trainer: Trainer
    checkpoints: CheckpointQueue
    report: Report
    epochs: Epochs | None
    """None if nothing is owed."""
    _training: asyncio.Task[None] | None = None

    async def run(self) -> Summary:
        if self.epochs is None:
            self.attempt.finish(None)
            return self.report.write()
        self.report.write()  # if we are killed, an older summary must not go on saying "complete"
        training = self._training = asyncio.create_task(self._train())
        reason: StopReason | None = CANCELLED
        try:
            await self.epochs.run(lambda: self.trainer.status in ("finished", "failed"))
            reason = self.epochs.halted or self._shortfall()
        except StreamError as error:  # the disk is full, or another process has taken the folder
            reason = StopReason("internal", str(error))
        finally:
            self._end_training()
            await asyncio.wait([training])
            self.attempt.finish(reason)
            summary = self.report.write()
        return summary

    def stop(self, reason: StopReason, grace: float) -> None:
        if self.epochs is not None:
            self.epochs.halt(reason, grace)
        self._end_training()

    def _shortfall(self) -> StopReason | None:
        if self.trainer.failure:
            return StopReason("training", self.trainer.failure)
        if self.report.is_acceptable():
            return None
        steps = [str(due.step) for due in self.checkpoints.pending()]
        owed = StopReason("training", f"evals are owed at step{'s' * (len(steps) > 1)} {', '.join(steps)}")
        return self.attempt.orchestrator.stopped or owed

    async def _train(self) -> None:
        await self.trainer.run(self.job.environment, self.report.trained)
        if self.trainer.failure and self.checkpoints.pending():  # the evals may take long, so it is said now too
            say(f"Finishing the evals, though {self.trainer.failure}: {self.trainer.log.tail(1):.300}")

    def _end_training(self) -> None:
        training, self._training = self._training, None
        if training is not None:
            training.cancel()


@contextlib.asynccontextmanager
async def open_session(job: Job) -> AsyncIterator[Session]:
    """Begin an attempt, with its servers up. Raises ConfigError or Unavailable, before anything is trained."""
    config, evals = job.config, job.config.eval
    _find_run_to_resume(job)
    check_named_folder(evals)
    async with open_http() as http, prepare(job.launch, say) as prepared:
        # --clean deletes a run only once the config has proved good, as far as that can be told yet.
        listed = not (config.inference.command or _is_unlisted(job))
        if evals.clean and not listed:
            divide_seats(prepared.sources, config.inference)
        prepared = with_stop_rules(keep_earlier_tasks(await name_models(prepared, check=evals.clean and listed)))
        run = await open_run_folder(prepared, online=True)
        changes = _check_trainer(job, run)
        announce_run(prepared, run, {})
        trainer = Trainer(config, run.folder, run.attempt, ChildLog(job.redact))
        schedule = Schedule(evals.intervals, evals.skip_first_step)
        first = config.model or prepared.sources[0].primary.model
        checkpoints = CheckpointQueue(
            trainer.checkpoints, schedule, run.tally, digest(first), config.trainer.keep_checkpoints
        )
        await checkpoints.scan(final=trainer.status == "finished")
        idle = checkpoints.is_final and not checkpoints.pending()  # then no server need be up
        served, policy = (Served(), None) if idle else await _connect(job, prepared, run, http)
        attempt = await Attempt.begin(prepared, run, served)
        report = Report(attempt, trainer, checkpoints, job.redact, changes)
        with writing_to(run.folder):
            save_config(config, job.identity, changes, run.folder, run.attempt, job.redact)
            report.catch_up()
        if problem := attempt.orchestrator.stopped:
            attempt.finish(problem)
            raise Unavailable(problem.text.replace("--client.", "--eval.client."))
        epochs = None
        if policy is None:
            say("Nothing is owed: training has finished, and its checkpoints are evaluated")
        else:
            say("Training has finished" if checkpoints.is_final else f"Trainer's log: {trainer.log_path}")
            epochs = Epochs(evals, prepared.sources, attempt.orchestrator, run.recorder, checkpoints, policy, report)
        yield Session(job, attempt, trainer, checkpoints, report, epochs)


def _is_unlisted(job: Job) -> bool:
    """Whether the server may not list the model: one that loads any folder does not, and SGLang lists the last path."""
    inference = job.config.inference
    running = bool(job.config.eval.client.urls) and not inference.command
    return inference.reload == "model-path" or (inference.reload == "sglang" and running and bool(job.config.model))


def _find_run_to_resume(job: Job) -> None:
    """Put into the config the run that a bare --resume means, and the name that its model had."""
    evals = job.config.eval
    if evals.resume and named_folder(evals) is None:
        found = find_matching_run(evals, evals.intervals, lambda folder, _: _matches(job, folder))
        evals.resume = found.path if found else False
    if evals.resume and not evals.model and (folder := named_folder(evals)):
        with contextlib.suppress(ConfigError, StopIteration):
            # After a reload a server may list a checkpoint in its place, or beside it.
            evals.model = next(iter(Plan.load(folder.plan).policies))


def _matches(job: Job, folder: RunFolder) -> bool:
    """Whether this run is unfinished, and has the same trainer."""
    record = read_record(folder)
    if record is None or folder.is_complete():
        return False
    command = [job.redact(word) for word in job.config.trainer.command or ()]
    return record["identity"] == job.identity and (record["config"].get("trainer", {}).get("command") or []) == command


def _check_trainer(job: Job, run: LockedRun) -> list[str]:
    """Refuse a changed trainer, and return the changes that the run has allowed, this attempt's among them."""
    if (record := read_record(run.folder)) is None:
        return []
    trained = any(run.tally.epochs) or any(run.folder.path.glob("checkpoints/step_*"))
    changes = trainer_changes(job.identity, record["identity"]) if trained else []
    if changes and not job.config.eval.allow_changes:
        raise ConfigError(
            f"cannot resume {run.folder.path}, as its checkpoints would no longer be of one training:\n  "
            + "\n  ".join(changes)
            + "\nChoose another --run.name, or go on from them regardless with --allow-changes."
        )
    return [*record["changes"], *changes]


async def _connect(
    job: Job, prepared: Prepared, run: LockedRun, http: httpx.AsyncClient
) -> tuple[Served, Policy | None]:
    """Reach every seat's model. There is no policy if its server is unreachable."""
    inference = job.config.inference
    following, fixed = divide_seats(prepared.sources, inference)
    first, reloaded = following[0], any(run.tally.epochs)
    unlisted = []
    if _is_unlisted(job) or (reloaded and inference.reload == "sglang"):
        # Such as an opponent that keeps the first weights.
        unlisted = following + [
            seat for seat in fixed if (seat.model, seat.client.urls) == (first.model, first.client.urls)
        ]
    hosting: Hosting | None = await _start_command(job, prepared, run, http, first) if inference.command else None
    # These get embedded servers of their own, which no checkpoint reaches.
    others = await open_models(prepared.stack, prepared.servers).connect(fixed, run.logs / "fixed", unlisted)
    if others.unreachable:
        raise Unavailable(others.unreachable)
    own = await prepared.models.connect(following, run.logs, unlisted)
    # No roots, since each reload changes them.
    served = Served(others.clients | own.clients, {}, others.precisions | own.precisions, own.unreachable)
    if served.unreachable:
        return served, None
    if hosting is None:
        servers = [_server(job, http, first, url) for url in first.client.urls or [own.clients[first].hosts[0].name]]
        hosting = ExternalServer(servers, inference.reconnect_timeout, untouched=first.is_embedded)
    trusted = first.client.skip_model_check
    return served, Policy(
        hosting, inference.reload, own.clients, job.config.model, reloaded_before=reloaded, checks_names=trusted
    )


async def _start_command(
    job: Job, prepared: Prepared, run: LockedRun, http: httpx.AsyncClient, seat: Seat
) -> CommandServer:
    [url], child_log = seat.client.urls, ChildLog(job.redact)
    child_log.save_to(run.logs / "inference.log")
    # The server may need the key that it is to ask for, as vLLM does.
    keys = {name: os.environ[name] for name in (seat.client.api_key_var, "HF_TOKEN") if name and name in os.environ}
    hosting = CommandServer(job.config.inference, url, _server(job, http, seat, url), child_log, job.environment | keys)
    prepared.stack.callback(hosting.close)
    say(f"Starting inference.command; its log is {child_log.path}")
    try:
        await hosting.ensure_up()
    except ReloadError as error:
        raise Unavailable(job.redact(str(error))) from None
    return hosting


def _server(job: Job, http: httpx.AsyncClient, seat: Seat, url: str) -> Server:
    headers = {} if seat.is_embedded else request_headers(seat.client, url, os.environ)
    return Server(http, url, headers, job.config.inference.timeout)
