"""The episode table: filtered, searched, sorted and cut into pages on this side, so that its size does not matter."""

import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evalstream.dashboard.state.open_runs import SLICE_BYTES, NotReady, OpenRun
from evalstream.dashboard.state.search import Search
from evalstream.dashboard.views.episode_row import EpisodeRow
from evalstream.dashboard.views.overview import heading
from evalstream.errors import ConfigError, nearest
from evalstream.results.tally import EpisodeSummary, SourceTally
from evalstream.store.records import EpisodeKey

PAGE = 50

_MEASURES = ("reward", "tokens", "turns", "seconds")
_SORTS = ("at", "source", "step", "task", "rollout", "state", *_MEASURES)


class Row(Struct, gc=False):
    source: str
    step: int | None
    task: str
    rollout: int
    state: Literal["live", "unfinished", "error", "passed", "failed"]
    cell: EpisodeSummary | None = None
    reward: float | None = None
    tokens: int | None = None
    turns: int | None = None
    seconds: float | None = None
    at: float | None = None

    @property
    def key(self) -> EpisodeKey:
        return self.source, self.step, self.task, self.rollout


_SHOWS: dict[str, Callable[[Row], object]] = {
    "live": lambda row: row.state == "live",
    "unfinished": lambda row: row.state == "unfinished",
    "error": lambda row: row.state == "error",
    "passed": lambda row: row.state == "passed",
    "failed": lambda row: row.state == "failed",
    "scored": lambda row: row.reward is not None,
    "truncated": lambda row: row.cell and row.reward is not None and row.cell.stop != "done",
    "unparsed": lambda row: row.cell and row.cell.unparsed,
    "diverged": lambda row: row.cell and row.cell.diverged,
}


class Filters(Struct, frozen=True):
    """As the page's URL gives them. A measure is one value, or LOW..HIGH without HIGH itself."""

    source: str | None = None
    step: int | None = None
    task: str | None = None
    tag: str | None = None
    show: str | None = None
    q: str = ""
    reward: str | None = None
    tokens: str | None = None
    turns: str | None = None
    seconds: str | None = None
    sort: str = "-at"


def table(watch: OpenRun, filters: Filters, page: int) -> dict[str, Any]:
    index = watch.index
    playing = index.playing()
    found = _search(watch, filters.q) if filters.q else set()
    stamp = index.reader.offset, bool(playing)
    rows = watch.tables.get(filters, stamp, lambda: _sorted(_select(watch, filters, playing, found), filters.sort))
    pages = max(1, math.ceil(len(rows) / PAGE))
    page = min(max(1, page), pages)
    shown = [_describe(watch, row, playing) for row in rows[(page - 1) * PAGE : page * PAGE]]
    return {"run": heading(watch), "total": len(rows), "page": page, "pages": pages, "size": PAGE, "rows": shown}


def _search(watch: OpenRun, text: str) -> set[EpisodeKey]:
    search = watch.tables.get(("search", text), None, lambda: Search(watch.folder.traces, text))
    end = watch.index.reader.offset
    search.advance(min(end, search.offset + SLICE_BYTES))
    if search.offset < end:
        raise NotReady("Searching", search.offset / end)
    return search.found


def _select(watch: OpenRun, filters: Filters, playing: dict[EpisodeKey, str], found: set[EpisodeKey]) -> list[Row]:
    rows = [
        row
        for (source, step), source_tally in watch.index.tally.source_tallies.items()
        if filters.source in (None, source) and filters.step in (None, step)
        for row in _rows(watch, source, step, source_tally, filters, playing)
    ]
    if filters.show is not None:
        if filters.show not in _SHOWS:
            raise ConfigError(f"cannot show {filters.show!r}; {nearest(filters.show, _SHOWS)}")
        rows = list(filter(_SHOWS[filters.show], rows))
    if text := filters.q.lower():
        rows = [row for row in rows if row.key in found or text in row.task.lower()]
    for name in _MEASURES:
        if (span := getattr(filters, name)) is not None:
            (low, high), of = _parse_span(name, span), attrgetter(name)
            rows = [row for row in rows if (value := of(row)) is not None and (low <= value < high or value == low)]
    return rows


def _rows(
    watch: OpenRun,
    source: str,
    step: int | None,
    source_tally: SourceTally,
    filters: Filters,
    playing: dict[EpisodeKey, str],
) -> Iterator[Row]:
    """Every planned episode that has begun."""
    sizes, offsets = watch.index.sizes, watch.index.offsets
    for task in source_tally.plan.tasks:
        if filters.task not in (None, task.key) or (filters.tag is not None and filters.tag not in task.tags):
            continue
        for rollout, cell in enumerate(source_tally.episodes[task.key]):
            key = source, step, task.key, rollout
            if playing and key in playing:
                yield Row(*key, "live")
            elif cell is not None:
                size = sizes[cell.offset]
                state: Any = "error" if cell.reward is None else "passed" if cell.passed else "failed"
                yield Row(*key, state, cell, cell.reward, size.tokens, size.turns, cell.seconds, size.at)
            elif key in offsets:
                yield Row(*key, "unfinished")


def _parse_span(name: str, span: str) -> tuple[float, float]:
    low, dots, high = span.partition("..")
    try:
        return (float(low or "-inf"), float(high or "inf")) if dots else (float(span), float(span))
    except ValueError:
        raise ConfigError(f"{name} should be a number, or two as in 0..0.5, not {span!r}") from None


def _sorted(rows: list[Row], sort: str) -> list[Row]:
    name, descending = sort.removeprefix("-"), sort.startswith("-")
    if name not in _SORTS:
        raise ConfigError(f"cannot sort by {name!r}; {nearest(name, _SORTS)}")
    if name == "task":  # in the plan's order, which is the data's: keys are often hashes
        return rows[::-1] if descending else rows
    of = attrgetter(name)
    known = sorted((row for row in rows if of(row) is not None), key=of, reverse=descending)
    unknown = [row for row in rows if of(row) is None]
    # What has not ended yet is the newest of all. In any other order, rows without a value come last.
    return [*sorted(unknown, key=attrgetter("state")), *known] if sort == "-at" else [*known, *unknown]


def _describe(watch: OpenRun, row: Row, playing: dict[EpisodeKey, str]) -> dict[str, Any]:
    seats = watch.source_tally(row.source, row.step).plan.seats
    glance = watch.glances.get(row.key, None, lambda: EpisodeRow(seats))
    glance.feed(watch.index.records(row.key, glance.records))
    shown = msgspec.structs.asdict(row) | {"prompt": glance.prompt, "reply": glance.reply}
    del shown["cell"]
    if cell := row.cell:
        return shown | {"stop": cell.stop, "unparsed": cell.unparsed, "diverged": cell.diverged, "error": glance.error}
    return shown | {
        "turns": glance.turns,
        "tokens": glance.tokens,
        "phase": playing.get(row.key),
        "since": glance.since,
    }
