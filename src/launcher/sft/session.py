"""One launch of `sft`: the servers, the trainer and the epochs, started and ended together."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx

from evalstream.errors import ConfigError
from evalstream.results.summary import Summary
from evalstream.store.folder import RunFolder, find_runs
from evalstream.store.plan import Plan
from evalstream.system.json_values import digest, loads
from launcher.attempt.attempt import Attempt, open_attempt
from launcher.attempt.model_names import open_models
from launcher.attempt.run_folder import named_folder
from launcher.attempt.sources import Unavailable
from launcher.processes.child_log import ChildLog
from launcher.sft.job import Job
from launcher.sft.report import Report
from launcher.sft.saved import read_record, save_config, trainer_changes
from launcher.sft.serving import Commanded, Running, divide_seats
from launcher.sft.trainer import Trainer
from orchestrator.client.faults import Fault
from orchestrator.models.providers import request_headers
from orchestrator.models.seats import Seat
from orchestrator.online.checkpoint_queue import CheckpointQueue
from orchestrator.online.epochs import Epochs
from orchestrator.online.policy import Hosting, Policy
from orchestrator.online.schedule import Schedule
from orchestrator.online.weight_reload import ReloadError, Server, open_http
from orchestrator.recording.writer import StreamError


class Session:
    """Made by `open_session`."""

    def __init__(self, job: Job, attempt: Attempt, changes: list[str]) -> None:
        config, evals = job.config, job.config.eval
        self.attempt = attempt
        self.trainer = Trainer(config, attempt.folder, attempt.number, ChildLog(job.redact))
        schedule = Schedule(evals.intervals, evals.skip_first_step)
        first = digest(config.model or attempt.sources[0].primary.model)
        self.checkpoints = CheckpointQueue(
            self.trainer.checkpoints, schedule, attempt.tally, first, config.trainer.keep_checkpoints
        )
        self.report = Report(attempt, self.trainer, self.checkpoints, job.redact, changes)
        self._job = job
        self._changes = changes
        self._epochs: Epochs | None = None
        self._training: asyncio.Task[None] | None = None

    async def begin(self, http: httpx.AsyncClient) -> None:
        job, attempt = self._job, self.attempt
        await self.checkpoints.look(final=self.trainer.status == "finished")
        idle = self.checkpoints.is_final and not self.checkpoints.pending()  # then no server need be up
        policy = await (attempt.begin([], check_root=False) if idle else _connect(job, attempt, http))
        try:
            save_config(job.config, job.identity, self._changes, attempt.folder, attempt.number, job.redact)
            self.report.catch_up()
        except (OSError, StreamError) as error:
            raise Unavailable(f"cannot write to {attempt.folder.path}: {error}") from None
        if problem := attempt.orchestrator.stopped:
            attempt.finish(problem)
            raise Unavailable(problem.replace("--client.", "--eval.client."))
        if policy is None:
            attempt.notify("Nothing is owed: training has finished, and its checkpoints are evaluated")
            return
        attempt.notify(
            "Training has finished" if self.checkpoints.is_final else f"Trainer's log: {self.trainer.log_path}"
        )
        self._epochs = Epochs(
            job.config.eval,
            attempt.sources,
            attempt.orchestrator,
            attempt.recorder,
            self.checkpoints,
            policy,
            self.report,
        )

    async def run(self) -> Summary:
        if self._epochs is None:
            self.attempt.finish(None)
            return self.report.write()
        self.report.write()  # if we are killed, an older summary must not go on saying "complete"
        training = self._training = asyncio.create_task(self._train())
        reason: str | None = "cancelled"
        try:
            await self._epochs.run(lambda: self.trainer.status in ("finished", "failed"))
            reason = self._epochs.halted or self.trainer.failure or self._shortfall()
        except StreamError as error:  # the disk is full, or the folder is another's now
            reason = str(error)
        finally:
            self._end_training()
            await asyncio.wait([training])
            self.attempt.finish(reason)
            summary = self.report.write()
        return summary

    def stop(self, reason: str, grace: float) -> None:
        if self._epochs is not None:
            self._epochs.halt(reason, grace)
        self._end_training()

    def _shortfall(self) -> str | None:
        if self.report.is_acceptable():
            return None
        steps = [str(due.step) for due in self.checkpoints.pending()]
        return self.attempt.orchestrator.stopped or f"evals are owed at step{'s' * (len(steps) > 1)} {', '.join(steps)}"

    async def _train(self) -> None:
        await self.trainer.run(self._job.environment, self.report.trained)
        if self.trainer.failure and self.checkpoints.pending():  # the evals may take long, so it is said now too
            self.attempt.notify(f"Finishing the evals, though {self.trainer.failure}: {self.trainer.log.tail(1):.300}")

    def _end_training(self) -> None:
        training, self._training = self._training, None
        if training is not None:
            training.cancel()


@contextlib.asynccontextmanager
async def open_session(job: Job, notify: Callable[[str], None]) -> AsyncIterator[Session]:
    """Raises ConfigError or Unavailable, before anything is trained."""
    _recall(job)
    inference = job.config.inference
    check = functools.partial(divide_seats, inference=inference) if inference.command or _is_unlisted(job) else None
    async with open_http() as http, open_attempt(job.launch, notify, online=True, before_clean=check) as attempt:
        session = Session(job, attempt, _check_trainer(job, attempt))
        await session.begin(http)
        yield session


def _is_unlisted(job: Job) -> bool:
    """A server that loads any folder does not list it, and SGLang lists its model by the path last loaded."""
    inference = job.config.inference
    running = bool(job.config.eval.client.urls) and not inference.command
    return inference.reload == "model-path" or (inference.reload == "sglang" and running and bool(job.config.model))


def _recall(job: Job) -> None:
    """Find the run that a bare --resume means, and the name that its model had."""
    evals = job.config.eval
    if evals.resume and named_folder(evals) is None:
        twins = (folder.path for folder in find_runs(evals.output_dir) if _is_unfinished_twin(job, folder))
        evals.resume = next(twins, False)
    if evals.resume and not evals.model and (folder := named_folder(evals)):
        with contextlib.suppress(ConfigError, StopIteration):
            # After a reload a server may list a checkpoint in its place, or beside it.
            seats = (seat for source in Plan.load(folder.plan).sources.values() for seat in source.seats.values())
            evals.model = next(seat.model for seat in seats if seat.role == "policy")


def _is_unfinished_twin(job: Job, folder: RunFolder) -> bool:
    try:
        record, plan = read_record(folder), Plan.load(folder.plan)
        summary: Any = loads(folder.summary().read_bytes()) if folder.summary().exists() else {}
    except (ConfigError, OSError, ValueError):
        return False
    if record is None or plan.sources.keys() != job.config.eval.intervals.keys() or summary.get("status") == "complete":
        return False
    command = [job.redact(word) for word in job.config.trainer.command or ()]
    return record["identity"] == job.identity and (record["config"].get("trainer", {}).get("command") or []) == command


def _check_trainer(job: Job, attempt: Attempt) -> list[str]:
    """The changes that this run has let through, this attempt's among them."""
    if (record := read_record(attempt.folder)) is None:
        return []
    trained = any(attempt.tally.epochs) or any(attempt.folder.path.glob("checkpoints/step_*"))
    changes = trainer_changes(job.identity, record["identity"]) if trained else []
    if changes and not job.config.eval.allow_changes:
        raise ConfigError(
            f"cannot resume {attempt.folder.path}, as its checkpoints would no longer be of one training:\n  "
            + "\n  ".join(changes)
            + "\nChoose another --run.name, or go on from them regardless with --allow-changes."
        )
    return [*record["changes"], *changes]


async def _connect(job: Job, attempt: Attempt, http: httpx.AsyncClient) -> Policy | None:
    """Begins the attempt. None if that finds the server unreachable."""

    inference, logs = job.config.inference, attempt.folder.logs(attempt.number)
    following, fixed = divide_seats(attempt.sources, inference)
    first, reloaded = following[0], any(attempt.tally.epochs)
    trusted = first.client.skip_model_check
    if _is_unlisted(job) or (reloaded and inference.reload == "sglang"):
        beside = [seat for seat in fixed if (seat.model, seat.client.urls) == (first.model, first.client.urls)]
        for seat in following + beside:  # such as an opponent that keeps the first weights
            seat.client = seat.client.model_copy(update={"skip_model_check": True})
    hosting: Hosting | None = None
    try:
        if inference.command:
            hosting = await _start_command(job, attempt, http, first)
        # These get embedded servers of their own, which no checkpoint reaches.
        await open_models(attempt.stack, job.redact, job.environment).connect(fixed, logs / "fixed")
    except (ReloadError, Fault) as error:
        raise Unavailable(job.redact(str(error))) from None
    await attempt.begin(following, check_root=False)
    if attempt.orchestrator.stopped:
        return None
    callers = [seat.caller for seat in following if seat.caller]
    if hosting is None:
        servers = [_server(job, http, first, url) for url in first.client.urls or [callers[0].hosts[0].name]]
        hosting = Running(servers, inference.reconnect_timeout, untouched=first.is_embedded)
    start = job.config.model
    return Policy(
        hosting, inference.reload, following, start, job.redact, reloaded_before=reloaded, heeds_names=trusted
    )


async def _start_command(job: Job, attempt: Attempt, http: httpx.AsyncClient, seat: Seat) -> Commanded:
    [url], child_log = seat.client.urls, ChildLog(job.redact)
    child_log.save_to(attempt.folder.logs(attempt.number) / "inference.log")
    # The server may need the key that it is to ask for, as vLLM does.
    keys = {name: os.environ[name] for name in (seat.client.api_key_var, "HF_TOKEN") if name and name in os.environ}
    hosting = Commanded(job.config.inference, url, _server(job, http, seat, url), child_log, job.environment | keys)
    attempt.stack.callback(hosting.close)
    attempt.notify(f"Starting inference.command; its log is {child_log.path}")
    await hosting.ensure_up()
    return hosting


def _server(job: Job, http: httpx.AsyncClient, seat: Seat, url: str) -> Server:
    headers = {} if seat.is_embedded else request_headers(seat.client, url, os.environ)
    return Server(http, url, headers, job.config.inference.timeout)
