"""What the front page knows of each run. A run that ended in good order is read from its summary, not its stream."""

import contextlib
import os
from collections.abc import Hashable
from pathlib import Path

from msgspec import Struct

from evalstream.dashboard.state.cache import Cache
from evalstream.dashboard.state.open_runs import NotReady
from evalstream.results.index import RunIndex, Status, ended_status
from evalstream.results.run_scores import RunScores, collect_scores, scores_from_summary
from evalstream.results.summary import summarize
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from evalstream.store.records import End
from evalstream.store.stream import parse_line

POLL_BYTES = 32 << 20
"""The most that one poll reads of all streams together."""

_TAIL_BYTES = 1 << 14


class Standing(Struct):
    status: Status
    scores: RunScores
    waiting: bool = False
    """Whether it is waiting out an outage."""
    reading: bool = False
    """Its stream is not read to the end yet, so its scores are blank."""


def file_stamp(*paths: Path) -> Hashable:
    """A cache stamp that changes with any of these files, which need not exist."""
    found = (path.stat() for path in paths if path.exists())
    return tuple((one.st_ino, one.st_mtime_ns, one.st_size) for one in found)


class Standings:
    def __init__(self) -> None:
        self._kept = Cache(10_000)
        self._indexes: dict[RunFolder, RunIndex] = {}
        """Of the runs that are live, or partly read."""
        self._allowance = 0

    def begin_poll(self) -> None:
        self._allowance = POLL_BYTES
        self._indexes = {folder: index for folder, index in self._indexes.items() if folder.is_run()}

    def get(self, folder: RunFolder, running: bool) -> Standing:
        """Raises ConfigError if the run's plan cannot be read."""
        stamp = running, file_stamp(folder.traces, folder.plan, folder.summary())
        try:
            return self._kept.get(folder, stamp, lambda: self._read(folder, running))
        except NotReady:
            return self._kept.get((folder, "blank"), stamp, lambda: _blank(folder, running))

    def _read(self, folder: RunFolder, running: bool) -> Standing:
        standing = (None if running else _from_summary(folder)) or self._from_stream(folder)
        if not running:
            self._indexes.pop(folder, None)
        return standing

    def _from_stream(self, folder: RunFolder) -> Standing:
        if self._allowance <= 0:
            raise NotReady("Reading the run")
        index = self._indexes[folder] = self._indexes.get(folder) or RunIndex(folder, limit=0)
        before = index.reader.offset
        index.refresh(self._allowance)
        self._allowance -= max(0, index.reader.offset - before)
        if index.behind:
            raise NotReady("Reading the run")
        tally, status = index.tally, index.status
        scored_steps = [step for step in tally.steps if any(one.scored for one in tally.at_step(step).values())]
        step = max(scored_steps, default=None)
        scores = collect_scores(tally.plan, summarize(tally, step), tally.identity)
        return Standing(status, scores, waiting=status == "running" and bool(tally.outages))


def _from_summary(folder: RunFolder) -> Standing | None:
    """None after a kill, which leaves an earlier attempt's summary, and where the summary holds no score."""
    if (end := _last_end(folder.traces)) is None or (scores := scores_from_summary(folder)) is None:
        return None
    sources, online = scores.sources.values(), scores.step is not None
    if not any(source.scored for source in sources):
        return None
    status = ended_status(end, online=online, owed=any(source.scored < source.planned for source in sources))
    return Standing(status, scores)


def _blank(folder: RunFolder, running: bool) -> Standing:
    plan = Plan.load(folder.plan)
    status = "running" if running else ended_status(_last_end(folder.traces), online=plan.online, owed=True)
    return Standing(status, collect_scores(plan, {}, {}), reading=True)


def _last_end(stream: Path) -> End | None:
    """The last record, if that is the end of an attempt."""
    with stream.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().splitlines()
    with contextlib.suppress(ValueError, IndexError):
        if isinstance(last := parse_line(lines[-1]), End):
            return last
    return None
