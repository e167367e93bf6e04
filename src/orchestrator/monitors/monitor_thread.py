"""Carries a run's events to one monitor, on a thread of its own.

Episodes are never queued. The thread follows the stream at its monitor's pace, so a slow monitor costs the
run neither time nor memory.
"""

import functools
import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from pathlib import Path
from typing import Any

from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.results.episode_result import build_result
from evalstream.results.transcript import Transcript, build_transcript
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan, PlannedTask
from evalstream.store.records import EpisodeKey, OfEpisode, Outcome
from evalstream.store.stream import StreamReader, read_at

log = logging.getLogger("evalstream")

_MOST_REPORTS = 10_000


class MonitorThread:
    def __init__(self, name: str, monitor: Monitor, run: RunInfo, plan: Plan, redact: Callable[[str], str]) -> None:
        self.name = name
        self.started: Future[str | None] = Future()
        self.ended = threading.Event()
        self._monitor = monitor
        self._run = run
        self._plan = plan
        self._redact = redact
        self._stream = RunFolder(run.path).traces
        self._attempt_offset = self._stream.stat().st_size
        """Where this attempt's records begin."""
        self._reader = StreamReader(self._stream) if type(monitor).episode is not Monitor.episode else None
        self._offsets: dict[EpisodeKey, list[int]] = defaultdict(list)
        self._events: deque[tuple[str, Any]] = deque()
        self._reports: deque[tuple[str, dict[str, Any]]] = deque(maxlen=_MOST_REPORTS)
        self._progress: deque[dict[str, Any]] = deque(maxlen=1)
        self._ending: tuple[EndStatus, str | None] | None = None
        self._wake = threading.Event()
        self._skipping = False
        self._end_once = threading.Lock()
        self._failures = self._dropped = 0

    def begin(self) -> None:
        self.started.set_running_or_notify_cancel()
        self._spawn(self._work)

    def send(self, hook: str, value: dict[str, Any]) -> None:
        if hook == "progress":
            self._progress.append(value)
        else:
            self._events.append((hook, value))
        self._wake.set()

    def report(self, kind: str, figures: dict[str, Any]) -> None:
        self._dropped += len(self._reports) == _MOST_REPORTS
        self._reports.append((kind, figures))
        self._wake.set()

    def end(self, status: EndStatus, reason: str | None) -> None:
        self._ending = status, reason
        self._wake.set()

    def skip_to_end(self) -> None:
        """Drop the monitor's backlog and call its `end` from a new thread, so that its remote run is still closed."""
        self._skipping = True
        self._spawn(self._call_end)

    def _spawn(self, work: Callable[[], None]) -> None:
        threading.Thread(target=copy_context().run, args=(work,), name=f"monitor-{self.name}", daemon=True).start()

    def _work(self) -> None:
        try:
            self.started.set_result(self._monitor.start(self._run))
        except BaseException as error:
            self.started.set_exception(error)
            self.ended.set()
            return
        ending = False
        while not ending and not self._skipping:
            self._wake.wait()
            self._wake.clear()
            ending = self._ending is not None
            self._catch_up()
        self._call_end()

    def _catch_up(self) -> None:
        while self._events and self._events[0][0] == "plan":
            self._call(*self._events.popleft())
        summaries = len(self._events)  # counted first, so that each comes after the episodes that it sums up
        try:
            self._send_episodes()
        except OSError as error:
            self._warn("episode", error)
        for _ in range(len(self._reports)):
            if not self._skipping:
                self._call("report", *self._reports.popleft())
        if self._progress and not self._skipping:
            self._call("progress", self._progress.pop())
        self._send_events(0 if self._skipping else summaries)

    def _send_episodes(self) -> None:
        end = self._stream.stat().st_size  # a monitor slower than the run must still get its other events
        for offset, record in self._reader.read() if self._reader else ():
            if isinstance(record, OfEpisode) and record.source in self._plan.sources:
                self._offsets[record.key].append(offset)
                if type(record) is Outcome and offset >= self._attempt_offset:
                    self._send_episode(record)
            if self._skipping or offset >= end:
                self._wake.set()
                return

    def _send_episode(self, outcome: Outcome) -> None:
        key = outcome.key
        # After an error the episode may be played again, on the turns that it already has.
        offsets = [*self._offsets[key]] if outcome.error else self._offsets.pop(key)
        read = functools.partial(_transcript, self._stream, key, offsets)
        task = self._tasks.get((outcome.source, outcome.task)) or PlannedTask(outcome.task, outcome.digest)
        self._call("episode", build_result(key, outcome, self._plan.sources[outcome.source], task, read))

    @functools.cached_property
    def _tasks(self) -> dict[tuple[str, str], PlannedTask]:
        return {(name, task.key): task for name, source in self._plan.sources.items() for task in source.tasks}

    def _send_events(self, count: int) -> None:
        for _ in range(count):
            try:
                hook, value = self._events.popleft()
            except IndexError:  # the thread that `skip_to_end` started has taken it
                return
            self._call(hook, value)

    def _call_end(self) -> None:
        if self._ending is None or not self.started.done() or not self._end_once.acquire(blocking=False):
            return
        self._send_events(len(self._events))
        self._call("end", *self._ending)
        if self._failures > 1:
            log.warning("The %s monitor failed %d times in all", self.name, self._failures)
        if self._dropped:
            log.warning("The %s monitor fell behind, and missed %d reports", self.name, self._dropped)
        self.ended.set()

    def _call(self, hook: str, *arguments: Any) -> None:
        try:
            getattr(self._monitor, hook)(*arguments)
        except (Exception, SystemExit) as error:
            self._warn(hook, error)

    def _warn(self, hook: str, error: BaseException) -> None:
        self._failures += 1
        if self._failures == 1 or hook == "end":
            cause = self._redact(f"{type(error).__name__}: {error}")
            log.warning("The %s monitor failed in %s(), which costs the run nothing: %.500s", self.name, hook, cause)


def _transcript(stream: Path, key: EpisodeKey, offsets: Sequence[int]) -> Transcript:
    return build_transcript(key, list(read_at(stream, offsets)))
