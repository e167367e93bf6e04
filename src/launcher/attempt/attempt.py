"""One launch of a run: everything between a checked config and a summary."""

import asyncio
import contextlib
import logging
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from evalstream.config.eval import LAUNCH_KEYS
from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.results.summary import Summary, summarize
from evalstream.store import records
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from evalstream.system.files import write_json
from evalstream.system.json_values import plain
from launcher.attempt.concurrency import open_admission
from launcher.attempt.model_names import name_models, open_models
from launcher.attempt.run_folder import check_identity, check_usable, choose_folder, lock_folder, named_folder
from launcher.attempt.sources import Sources, Unavailable
from launcher.config.launch import Launch
from launcher.config.retry_names import warnings_after, warnings_before
from launcher.config.saved import hide_secrets, load_identities, save_config, save_identities
from launcher.console.notices import describe_models, describe_resume
from orchestrator.client.faults import Fault
from orchestrator.identity import identify
from orchestrator.models.seats import Seat
from orchestrator.monitors.group import MonitorGroup
from orchestrator.monitors.loading import load_monitors
from orchestrator.recording.recorder import Recorder
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.stop import GRACE_SECONDS
from orchestrator.source import Source, plan_of

if TYPE_CHECKING:
    from orchestrator.models.discovery import Models
    from orchestrator.orchestrator import Orchestrator

log = logging.getLogger("evalstream")

OpenRecorder = Callable[[Path, Plan, Callable[[], bool]], Recorder]

_speaker: ContextVar[object | None] = ContextVar("speaker", default=None)
"""Which attempt a log record comes from, since one Python process may hold several."""


class Attempt:
    """Made by `open_attempt`. Then `begin`, `orchestrator.evaluate` as often as needed, and `finish`."""

    orchestrator: "Orchestrator"

    def __init__(
        self,
        launch: Launch,
        servers: Sources,
        sources: Sequence[Source],
        models: "Models",
        folder: RunFolder,
        recorder: Recorder,
        stack: AsyncExitStack,
        notify: Callable[[str], None],
        monitors: Mapping[str, Monitor],
    ) -> None:
        self.launch = launch
        self.config = launch.config
        self.sources = sources
        self.folder = folder
        self.recorder = recorder
        self.tally = recorder.tally
        self.stack = stack
        """Unwound when the attempt ends, before the ledger closes."""
        self.notify = notify
        self.number = 1 + max([0, *folder.attempts(), *(attempt.attempt for attempt in self.tally.attempts)])
        self.begun = False
        if recorder.damaged_lines:  # one of them may be the record of what the results depend on
            self.tally.identity |= load_identities(folder)
        self._servers = servers
        self._models = models
        self._monitors = MonitorGroup(monitors, self.tally, servers.redact)
        self._finished = False
        stack.push_async_exit(self._close_monitors)

    @property
    def seats(self) -> list[Seat]:
        return [seat for source in self.sources for seat in source.seats.values()]

    async def begin(self, callers: Sequence[Seat] | None = None, *, check_root: bool = True) -> None:
        """Reach the models, refuse a changed identity, and only then put the attempt on record.

        `callers` are the seats that may call their model; by default, those of every source that owes.
        """
        from orchestrator.orchestrator import Orchestrator

        if callers is None:
            done = {name for name, source_tally in self.tally.at_step(None).items() if not source_tally.owed}
            callers = [seat for source in self.sources if source.name not in done for seat in source.seats.values()]
            # Else a finished run's score would be shown for whatever checkpoint now goes by its model's name.
            await self._models.try_read_root(
                seat for source in self.sources if source.name in done for seat in source.seats.values()
            )
        check_identity(self.folder, self.config, self.sources, self.tally)
        for line in describe_resume(self.folder, self.recorder):
            self.notify(line)
        unreachable = None
        try:
            await self._models.connect(callers, self.folder.logs(self.number))
        except Fault as fault:
            unreachable = self._servers.redact(fault.message)
        for seat in () if check_root else self.seats:
            seat.root = None
        changed = check_identity(self.folder, self.config, self.sources, self.tally)
        links = await self._monitors.start(self._describe())
        self._record(changed)
        self.stack.push_async_exit(self._close_monitors)  # while the log is open, if we get this far
        for monitor, url in links.items():
            self.notify(f"{monitor}: {url}")
            self.report("link", monitor=monitor, url=url)
        self.orchestrator = Orchestrator(self.config, self.sources, self.recorder, open_admission(self), self.number)
        self._monitors.follow(self.orchestrator.admission.in_flight)
        self.begun = True
        if unreachable:
            self.orchestrator.stop(unreachable)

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

    def finish(self, reason: str | None) -> None:
        end = records.End(records.now(), reason)
        try:
            self.recorder.append(end)
        except StreamError:
            self.tally.end = end
        self._finished = True
        source_tallies = self.tally.at_step(max(self.tally.epochs, default=None))
        for source in self.sources:
            for doubt in warnings_after(source, source_tallies[source.name]) if source.name in source_tallies else ():
                log.warning("%s", doubt)
        log.info("Attempt %d ended%s", self.number, f": {reason}" if reason else "")

    def _describe(self) -> RunInfo:
        config = plain(self.config.model_dump(exclude=LAUNCH_KEYS))
        hide_secrets(config)
        path, model = self.folder.path.absolute(), self.sources[0].primary.model
        return RunInfo(path.name, path, self.number, model, self.tally.plan.online, config)

    async def _close_monitors(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        end = self.tally.end if self._finished else None
        reason = end.reason if end else None
        owed = any(source_tally.owed for source_tally in self.tally.at_step(None).values())
        status: EndStatus = "incomplete" if owed else "complete"
        if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            status, reason = "cancelled", reason or "cancelled"
        elif error is not None or not self._finished:
            status, reason = "failed", self._servers.redact(str(error or "") or "it ended unexpectedly")
        elif end and reason is not None and (owed or self.tally.plan.online):
            status = "cancelled" if end.came_from_outside else "failed"
        patience = self.config.monitors.drain_timeout
        if status == "cancelled":  # a node that is being taken away does not wait
            patience = min(patience, GRACE_SECONDS)
        stopped = self.orchestrator.stopped if self.begun else None

        def interrupted_since() -> bool:
            return self.begun and stopped is None and (self.orchestrator.stopped or "").startswith("interrupted")

        reason = None if status == "complete" else reason
        await self._monitors.close(status, reason, patience, self.notify, interrupted_since)

    def _record(self, changed: list[str]) -> None:
        folder, known = self.folder, self.tally.identity
        identity = {source.name: identify(source, self.config.seed, known.get(source.name)) for source in self.sources}
        try:
            save_config(self.launch, self.sources, folder, self.number, self._servers.redact)
            save_identities(folder, self.number, identity)
            self.tally.plan.save(folder.plan)
            self._servers.publish(folder, self.number)
            self._open_log()
            self.recorder.append(records.Attempt(records.now(), records.FORMAT_VERSION, self.number, identity, changed))
            if not self.tally.plan.online and any(
                source_tally.owed for source_tally in self.tally.source_tallies.values()
            ):
                folder.summary().unlink(missing_ok=True)  # if we are killed, it must not go on saying "complete"
        except (OSError, StreamError) as error:
            raise Unavailable(f"cannot write to {folder.path}: {error}") from None
        log.info("Attempt %d. %s", self.number, describe_models(self.sources))
        for change in changed:
            log.warning("Allowed a change: %s", change)
        for source in self.sources:
            for doubt in warnings_before(source):
                log.warning("%s", doubt)

    def _open_log(self) -> None:
        path = self.folder.logs(self.number) / "eval.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = _QuietFileHandler(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        handler.setLevel(self.config.log.level.upper())
        own = _speaker.get()
        handler.addFilter(lambda record: _speaker.get() in (own, None))
        log.setLevel(logging.DEBUG)
        log.addHandler(handler)
        self.stack.callback(handler.close)
        self.stack.callback(log.removeHandler, handler)


class _QuietFileHandler(logging.FileHandler):
    """On a full disk, the stream's own error is the one to show."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


@contextlib.asynccontextmanager
async def open_attempt(
    launch: Launch,
    notify: Callable[[str], None],
    *,
    online: bool = False,
    monitors: Mapping[str, Monitor] | None = None,
    open_recorder: OpenRecorder = Recorder,
    before_clean: Callable[[Sequence[Source]], object] | None = None,
) -> AsyncIterator[Attempt]:
    """Raises ConfigError or Unavailable. Nothing is written until the config has proved good.

    `monitors` are added to those of the config. `--clean` deletes a run only once the servers list its models, or,
    where they cannot do that yet, once `before_clean` has raised nothing.
    """
    config = launch.config
    _speaker.set(object())
    if folder := named_folder(config):
        check_usable(folder, config)
    async with AsyncExitStack() as stack:
        servers = Sources(launch)
        stack.callback(servers.close)
        servers.start()
        models = open_models(stack, servers.redact, servers.environment)
        monitors = load_monitors(config.monitors) | dict(monitors or {})
        sources = await servers.survey()
        if config.clean and before_clean:
            before_clean(sources)
        await name_models(config, sources, models, servers.redact, check=config.clean and not before_clean)
        folder = choose_folder(config, sources)
        lock = await lock_folder(folder, config, notify)
        stack.callback(_discard_if_unused, folder)
        stack.callback(lock.release)
        notify(describe_models(sources))
        plan = plan_of(sources, online)
        try:
            recorder = open_recorder(folder.traces, plan, lock.is_mine)
        except OSError as error:
            raise Unavailable(f"cannot open {folder.traces}: {error.strerror}") from None
        stack.callback(recorder.close)
        yield Attempt(launch, servers, sources, models, folder, recorder, stack, notify, monitors)


def _discard_if_unused(folder: RunFolder) -> None:
    """A launch that was refused before it began leaves no folder."""
    if not folder.attempts() and folder.is_run() and not folder.traces.stat().st_size:
        shutil.rmtree(folder.path, ignore_errors=True)


async def play(attempt: Attempt) -> Summary:
    """Play what is owed and write the summary, also when cancelled. The attempt must have begun."""
    reason: str | None = "cancelled"
    try:
        reason = await attempt.orchestrator.evaluate()
    finally:
        attempt.finish(reason)
        summary = attempt.write_summary()
    return summary


def is_acceptable(summary: Summary, max_error_rate: float) -> bool:
    """Whether to exit with 0. Links that an error left unstarted count as errors here."""
    if summary["status"] == "complete":
        return True
    sources = summary["sources"].values()
    return not summary["stopped"] and all(source["owed"] / source["planned"] <= max_error_rate for source in sources)
