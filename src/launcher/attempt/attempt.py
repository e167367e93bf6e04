"""One launch of a run, from the moment that it is recorded to its summary.

`open_eval` shows the steps that lead there. `sft` and `rescore` take the same steps, with their own in between.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING, Any

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.errors import ConfigError
from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.results.summary import Summary, summarize
from evalstream.store import records
from evalstream.store.folder import RunFolder
from evalstream.store.identities import save_identities
from evalstream.store.plan import Plan
from evalstream.system.files import write_json
from evalstream.system.json_values import plain
from launcher.attempt.concurrency import open_admission
from launcher.attempt.earlier_tasks import keep_earlier_tasks
from launcher.attempt.log_file import log_to
from launcher.attempt.model_names import name_models
from launcher.attempt.older_grading import track_grading
from launcher.attempt.prepare import Prepared, prepare
from launcher.attempt.run_folder import LockedRun, check_identity, check_named_folder, lock_folder, writing_to
from launcher.attempt.until import with_stop_rules
from launcher.config.checked_config import Launch
from launcher.config.retry_names import warnings_after, warnings_before
from launcher.config.saved.eval import save_config
from launcher.config.saved.secrets import hide_secrets
from launcher.console.notices import describe_folder, describe_models, describe_resume, provider_warnings
from orchestrator.identity import Roots, identify, precision_changes
from orchestrator.monitors.group import MonitorGroup
from orchestrator.recording.recorder import Recorder
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.shared_caps import SharedAdmission
from orchestrator.scheduling.stop import CANCELLED, GRACE_SECONDS, StopReason
from orchestrator.source import seats_of

if TYPE_CHECKING:
    from launcher.sweep.shared import Shared
    from orchestrator.models.discovery import Served
    from orchestrator.orchestrator import Orchestrator

log = logging.getLogger("evalstream")


@contextlib.asynccontextmanager
async def open_eval(
    launch: Launch,
    notify: Callable[[str], None],
    monitors: Mapping[str, Monitor] | None = None,
    shared: "Shared | None" = None,
) -> AsyncIterator["Attempt"]:
    """Begin an attempt of a standalone eval. Raises ConfigError or Unavailable, and then changes no run."""
    check_named_folder(launch.config)
    async with prepare(launch, notify, monitors, shared) as prepared:
        prepared = with_stop_rules(keep_earlier_tasks(await name_models(prepared, check=launch.config.clean)))
        run = await open_run_folder(prepared)
        tallies = run.tally.at_step(None)
        owing = [source for source in prepared.sources if tallies[source.name].owed]
        finished = [source for source in prepared.sources if not tallies[source.name].owed]
        # Without this, a finished run's score would be shown for whatever checkpoint now has its model's name.
        roots = await prepared.models.read_roots_if_reachable(seats_of(finished))
        announce_run(prepared, run, roots)
        served = await prepared.models.connect(seats_of(owing), run.logs)
        served.roots |= roots
        yield await Attempt.begin(prepared, run, served)


async def open_run_folder(prepared: Prepared, *, online: bool = False) -> LockedRun:
    """Lock the run's folder and read its stream."""
    folder, lock = await lock_folder(prepared)
    prepared.notify(describe_models(prepared.sources))
    with writing_to(folder):
        recorder = Recorder(
            folder.traces, _with_other_sources(prepared.plan(online=online), prepared, folder), lock.is_mine
        )
    return LockedRun.open(folder, recorder, prepared.stack)


def _with_other_sources(plan: Plan, prepared: Prepared, folder: RunFolder) -> Plan:
    """Where a resume names only some of the run's sources, the others stay in its plan."""
    if prepared.launch.names_sources and prepared.config.resume:
        with contextlib.suppress(ConfigError):  # a new run has no plan, and a lost one is written again
            if plan.sources.keys() < (saved := Plan.load(folder.plan).sources).keys():
                return Plan(saved | plan.sources)
    return plan


def announce_run(prepared: Prepared, run: LockedRun, roots: Roots) -> None:
    """Say what the run holds and owes. A changed identity is refused first, before any server is waited for."""
    check_identity(run.folder, prepared.config, prepared.sources, roots, run.tally)
    for line in (*describe_folder(run.folder, run.recorder), *describe_resume(run.tally)):
        prepared.notify(line)


class Attempt:
    """Made by `begin`. Then call `play`, or `orchestrator.evaluate` as often as needed and `finish`."""

    def __init__(
        self, prepared: Prepared, run: LockedRun, monitors: MonitorGroup, orchestrator: "Orchestrator"
    ) -> None:
        self.config = prepared.config
        self.sources = prepared.sources
        self.run = run
        self.folder = run.folder
        self.tally = run.tally
        self.orchestrator = orchestrator
        self.stop_reason: StopReason | None = None
        """Why it ended early, once it has ended."""
        self._prepared = prepared
        self._monitors = monitors
        self._finished = False

    @classmethod
    async def begin(cls, prepared: Prepared, run: LockedRun, served: "Served") -> "Attempt":
        """Refuse a changed identity, start the monitors, and only then put the attempt on record."""
        from orchestrator.orchestrator import Orchestrator  # slow to import, and no refusal needs it

        config, sources = prepared.config, prepared.sources
        changed = check_identity(run.folder, config, sources, served.roots, run.tally)
        monitors = MonitorGroup(prepared.monitors, run.tally, prepared.servers.redact)
        try:
            links = await monitors.start(_run_info(prepared, run))
            _record_attempt(prepared, run, served, changed)
            monitors.send_plan()
            admission = open_admission(prepared, served.clients, monitors.report)
        except BaseException as error:
            await _close_monitors(prepared, monitors, *_ending_for(error), give_up=lambda: False)
            raise
        for monitor, url in links.items():
            prepared.notify(f"{monitor}: {url}")
            monitors.report("link", {"monitor": monitor, "url": url})
        monitors.follow(admission.in_flight)
        if shared := prepared.shared:
            shared.join(run.folder.path.name, run.tally, served.clients)
            admission = SharedAdmission(admission, sources, shared.caps)
        orchestrator = Orchestrator(
            config, sources, served.clients, run.recorder, admission, run.attempt, prepared.stop_rules
        )
        if served.unreachable:
            orchestrator.stop(StopReason("provider", served.unreachable))
        attempt = cls(prepared, run, monitors, orchestrator)
        prepared.stack.push_async_exit(lambda _kind, error, _traceback: attempt._close(error))
        return attempt

    async def play(self) -> Summary:
        """Play what is owed and write the summary, also when cancelled."""
        reason: StopReason | None = CANCELLED
        try:
            reason = await self.orchestrator.evaluate()
        finally:
            self.finish(reason)
            summary = self.write_summary()
        return summary

    def report(self, kind: str, **figures: Any) -> None:
        """Tell the monitors, and so add a row to the run's metrics. Neither blocks nor raises."""
        self._monitors.report(kind, figures)

    def write_summary(self, step: int | None = None) -> Summary:
        summary = summarize(self.tally, step)
        self.save_summary(summary, step)
        self._monitors.summary(summary)
        return summary

    def save_summary(self, summary: Summary, step: int | None) -> None:
        try:
            write_json(self.folder.summary(step), summary)
        except OSError as error:
            log.warning("Could not write %s: %s", self.folder.summary(step), error.strerror)

    def finish(self, reason: StopReason | None) -> None:
        end = records.End(records.now(), reason.text if reason else None)
        try:
            self.run.recorder.append(end)
        except StreamError:
            self.tally.end = end
        self.stop_reason, self._finished = reason, True
        tallies = self.tally.at_step(max(self.tally.epochs, default=None))
        for source in self.sources:
            for warning in warnings_after(source, tallies[source.name]) if source.name in tallies else ():
                log.warning("%s", warning)
        level = logging.INFO if reason is None or reason.cause in ("interrupt", "budget") else logging.ERROR
        why = f": {reason.text}" if reason else ""
        log.log(level, "Attempt %d ended%s", self.run.attempt, why, extra={"log_only": True})

    async def _close(self, error: BaseException | None) -> None:
        reason, owed = self.stop_reason, any(tally.owed for tally in self.tally.at_step(None).values())
        status: EndStatus = "incomplete" if owed else "complete"
        text = reason.text if reason else None
        if error is not None or not self._finished:
            status, cause = _ending_for(error)
            text = text if text and status == "cancelled" else cause
        elif reason and (owed or self.tally.plan.online):
            status = "cancelled" if reason.cause == "interrupt" else "failed"
        before = self.orchestrator.stopped

        def interrupted_since() -> bool:
            now = self.orchestrator.stopped
            return before is None and now is not None and now.cause == "interrupt"

        text = None if status == "complete" else text
        await _close_monitors(self._prepared, self._monitors, status, text, give_up=interrupted_since)


def is_acceptable(summary: Summary, max_error_rate: float) -> bool:
    """Whether to exit with 0. The links of a chain that an error left unstarted count as errors here."""
    if summary["status"] == "complete":
        return True
    sources = summary["sources"].values()
    return not summary["stopped"] and all(source["owed"] / source["planned"] <= max_error_rate for source in sources)


def _run_info(prepared: Prepared, run: LockedRun) -> RunInfo:
    config = plain(prepared.config.model_dump(exclude=LAUNCH_KEYS))
    hide_secrets(config)
    path, model = run.folder.path.absolute(), prepared.sources[0].primary.model
    return RunInfo(path.name, path, run.attempt, model, run.tally.plan.online, config)


def _record_attempt(prepared: Prepared, run: LockedRun, served: "Served", changed: list[str]) -> None:
    config, sources, folder, tally = prepared.config, prepared.sources, run.folder, run.tally
    identity = {
        source.name: identify(source, config.seed, served.roots, tally.identity.get(source.name)) for source in sources
    }
    notes = precision_changes(sources, served.precisions, tally)
    record = records.Attempt(records.now(), records.FORMAT_VERSION, run.attempt, identity, changed, served.precisions)
    with writing_to(folder):
        save_config(prepared.launch, sources, tally.plan, folder, run.attempt, prepared.servers.redact)
        save_identities(folder, run.attempt, identity)
        tally.plan.save(folder.plan)
        notes += track_grading(folder, run.attempt, tally)
        prepared.servers.publish(folder, run.attempt)
        prepared.stack.enter_context(log_to(run.logs / "eval.log", config.log.level))
        run.recorder.append(record)
        if not tally.plan.online and any(one.owed for one in tally.at_step(None).values()):
            folder.summary().unlink(missing_ok=True)  # if we are killed, it must not go on saying "complete"
    log.info("Attempt %d. %s", run.attempt, describe_models(sources))
    for change in changed:
        log.warning("Allowed a change: %s", change)
    for note in [*notes, *provider_warnings(sources)]:
        log.warning("%s", note)
    for source in sources:
        for warning in (*source.warnings, *warnings_before(source)):
            log.warning("%s", warning)


def _ending_for(error: BaseException | None) -> tuple[EndStatus, str]:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "cancelled", CANCELLED.text
    return "failed", str(error or "") or "it ended unexpectedly"


async def _close_monitors(
    prepared: Prepared, monitors: MonitorGroup, status: EndStatus, reason: str | None, give_up: Callable[[], bool]
) -> None:
    timeout = prepared.config.monitors.drain_timeout
    if status == "cancelled":  # after SIGTERM a scheduler kills us soon, so the monitors get only a short while
        timeout = min(timeout, GRACE_SECONDS)
    await monitors.close(status, reason and prepared.servers.redact(reason), timeout, prepared.notify, give_up)
