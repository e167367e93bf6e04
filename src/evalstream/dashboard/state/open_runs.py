"""The runs that someone is looking at, each with its index and what has been worked out from it."""

import contextlib
import threading
import time
from collections.abc import Hashable, Iterator

from evalstream.dashboard.state.cache import Cache
from evalstream.dashboard.state.run_directory import NotFound, RunDirectory
from evalstream.dashboard.views.series import Series
from evalstream.results.index import RunIndex
from evalstream.results.summary import Summary, summarize_source
from evalstream.results.tally import SourceTally
from evalstream.store.folder import RunFolder
from evalstream.system.processes import no_collection

SLICE_BYTES = 64 << 20
"""The most that one request reads, which takes about half a second."""

_MOST_OPEN = 16
_FORGET_SECONDS = 900


class NotReady(Exception):
    """The answer is not there yet, and the page should ask again."""

    def __init__(self, doing: str, progress: float | None = None) -> None:
        super().__init__(doing)
        self.progress = progress


def tally_stamp(source_tally: SourceTally) -> Hashable:
    return id(source_tally), source_tally.scored, source_tally.errors, source_tally.last_seen


class OpenRun:
    """Use it only within `Watches.open`."""

    index: RunIndex

    def __init__(self, id: str, folder: RunFolder) -> None:
        self.id = id
        self.folder = folder
        self.lock = threading.RLock()
        self.used = time.monotonic()
        self._generation = 0

    def catch_up(self) -> None:
        if not self.folder.plan.exists() and is_starting(self.folder):
            raise NotReady("The run is starting")
        if self._generation:
            self.index.refresh(SLICE_BYTES)
        else:
            self.index = RunIndex(self.folder, limit=SLICE_BYTES)
        if self._generation != self.index.generation:
            self._generation = self.index.generation
            self.figures, self.tables, self.glances, self.episodes = Cache(10_000), Cache(8), Cache(2000), Cache(4)
            self.series = Series(self.folder.metrics)
        if behind := self.index.behind:
            raise NotReady("Reading the run", 1 - behind / (behind + self.index.reader.offset))

    def source_tally(self, source: str, step: int | None) -> SourceTally:
        if (source_tally := self.index.tally.source_tallies.get((source, step))) is None:
            raise NotFound(f"{self.id} has no source {source!r}{'' if step is None else f' at step {step}'}.")
        return source_tally

    def steps(self) -> list[int]:
        """Those of an online run at which something was played."""
        return sorted({step for _, step in self.index.tally.source_tallies if step is not None})

    def summary(self, source: str, step: int | None) -> Summary:
        source_tally = self.source_tally(source, step)
        return self.figures.get(
            ("summary", source, step), tally_stamp(source_tally), lambda: summarize_source(source_tally)
        )


def is_starting(folder: RunFolder) -> bool:
    """A launch makes the stream, reaches its models, and only then writes the plan."""
    with contextlib.suppress(OSError):
        return not folder.traces.stat().st_size
    return False


class OpenRuns:
    def __init__(self, run_directory: RunDirectory) -> None:
        self.run_directory = run_directory
        self._open: dict[str, OpenRun] = {}
        self._lock = threading.Lock()

    def has(self, id: str) -> bool:
        return id in self._open

    @property
    def has_room(self) -> bool:
        return len(self._open) < _MOST_OPEN // 2

    @contextlib.contextmanager
    def open(self, *ids: str) -> Iterator[list[OpenRun]]:
        """Hold these runs, caught up with their streams. Raises NotFound, NotReady or ConfigError."""
        watches = [self._take(id) for id in ids]
        with contextlib.ExitStack() as stack, no_collection():
            for watch in sorted(set(watches), key=lambda watch: watch.id):  # in one order, against deadlock
                stack.enter_context(watch.lock)
                watch.catch_up()
            yield watches

    def _take(self, id: str) -> OpenRun:
        folder = self.run_directory.find(id)
        with self._lock:
            watch = self._open.pop(id, None) or OpenRun(id, folder)
            watch.used = time.monotonic()
            recent = [item for item in self._open.items() if watch.used - item[1].used < _FORGET_SECONDS]
            self._open = dict([*recent[1 - _MOST_OPEN :], (id, watch)])
        return watch
