"""The runs that someone is looking at, each with its index and what has been worked out from it."""

import contextlib
import threading
import time
from collections.abc import Hashable, Iterator

from evalstream.dashboard.state.cache import Cache
from evalstream.dashboard.state.run_directory import NotFound, RunDirectory
from evalstream.dashboard.views.episode_row import EpisodeRow
from evalstream.dashboard.views.series import Series
from evalstream.results.index import RunIndex
from evalstream.results.summary import Summary, summarize_source
from evalstream.results.tally import SourceTally
from evalstream.store.folder import RunFolder
from evalstream.store.records import EpisodeKey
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


def tally_stamp(tally: SourceTally) -> Hashable:
    """A cache stamp that changes whenever the source's figures may have."""
    return id(tally), tally.scored, tally.errors, tally.last_seen, id(tally.decision)


class OpenRun:
    """One run's index and caches. Use it only within `OpenRuns.open`, which holds its lock."""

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
            self.figures, self.tables, self._rows, self.episodes = Cache(10_000), Cache(8), Cache(2000), Cache(8)
            self.series = Series(self.folder.metrics)
        if behind := self.index.behind:
            raise NotReady("Reading the run", 1 - behind / (behind + self.index.reader.offset))

    def source_tally(self, source: str, step: int | None) -> SourceTally:
        if (tally := self.index.tally.source_tallies.get((source, step))) is None:
            raise NotFound(f"{self.id} has no source {source!r}{'' if step is None else f' at step {step}'}.")
        return tally

    def row(self, key: EpisodeKey) -> EpisodeRow:
        """The episode's line in a table, brought up to date."""
        row = self._rows.get(key, None, lambda: EpisodeRow(self.source_tally(*key[:2]).plan.policy_seats))
        row.feed(self.index.records(key, row.records))
        return row

    def summary(self, source: str, step: int | None) -> Summary:
        tally = self.source_tally(source, step)
        return self.figures.get(("summary", source, step), tally_stamp(tally), lambda: summarize_source(tally))


def is_starting(folder: RunFolder) -> bool:
    """Whether the stream is still empty. A launch creates it, reaches its models, and only then writes the plan."""
    with contextlib.suppress(OSError):
        return not folder.traces.stat().st_size
    return False


class OpenRuns:
    def __init__(self, run_directory: RunDirectory) -> None:
        self.run_directory = run_directory
        self._open: dict[str, OpenRun] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def open(self, *ids: str) -> Iterator[list[OpenRun]]:
        """Hold these runs, caught up with their streams. Raises NotFound, NotReady or ConfigError."""
        runs = [self._get(id) for id in ids]
        with contextlib.ExitStack() as stack, no_collection():
            for run in sorted(set(runs), key=lambda run: run.id):  # in one order, against deadlock
                stack.enter_context(run.lock)
                run.catch_up()
            yield runs

    def _get(self, id: str) -> OpenRun:
        folder = self.run_directory.find(id)
        with self._lock:
            run = self._open.pop(id, None) or OpenRun(id, folder)
            run.used = time.monotonic()
            recent = [item for item in self._open.items() if run.used - item[1].used < _FORGET_SECONDS]
            self._open = dict([*recent[1 - _MOST_OPEN :], (id, run)])
        return run
