"""The episode table. The server filters, searches, sorts and pages it, so the browser never gets all of a large run."""

import math
from collections.abc import Callable, Container, Iterator
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from evalstream.dashboard.state.open_runs import SLICE_BYTES, NotReady, OpenRun
from evalstream.dashboard.state.search import Search
from evalstream.dashboard.views.episode_row import outcome_state
from evalstream.dashboard.views.overview import heading
from evalstream.errors import ConfigError, nearest
from evalstream.results.tally import EpisodeSummary
from evalstream.store.records import EpisodeKey

PAGE = 50

_STATES = ("live", "unfinished", "error", "passed", "failed", "ungraded")
_MEASURES = ("reward", "tokens", "turns", "seconds")
_SORTS = ("at", "source", "step", "task", "rollout", "state", *_MEASURES)


class Row(Struct, gc=False):
    source: str
    step: int | None
    task: str
    rollout: int
    state: str
    """One of `_STATES`."""
    ended: EpisodeSummary | None = None
    reward: float | None = None
    tokens: int | None = None
    turns: int | None = None
    seconds: float | None = None
    at: float | None = None

    @property
    def key(self) -> EpisodeKey:
        return self.source, self.step, self.task, self.rollout


_SHOWS: dict[str, Callable[..., object]] = {
    **{state: lambda row, state=state: row.state == state for state in _STATES},
    "scored": lambda row: row.state in ("passed", "failed", "ungraded"),
    "truncated": lambda row: row.ended and row.state != "error" and row.ended.stop != "done",
    "unparsed": lambda row: row.ended and row.ended.unparsed,
    "diverged": lambda row: row.ended and row.ended.diverged,
}


class Filters(Struct, frozen=True):
    """The filters in the page's URL. A measure is one value, or LOW..HIGH without HIGH itself."""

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


def table(run: OpenRun, filters: Filters, page: int) -> dict[str, Any]:
    playing, search = run.index.playing(), _search(run, filters.q)
    rows = _matching(run, filters, playing, search)
    shown, position = page_of(rows, page, PAGE)
    return position | {"run": heading(run), "rows": [_describe(run, row, playing, search) for row in shown]}


def page_of(items: list[Any], page: int, size: int) -> tuple[list[Any], dict[str, Any]]:
    """The items on a page, or on the nearest that exists, and the figures that a pager shows."""
    pages = max(1, math.ceil(len(items) / size))
    page = min(max(1, page), pages)
    return items[(page - 1) * size : page * size], {"total": len(items), "page": page, "pages": pages, "size": size}


def place_in_table(run: OpenRun, filters: Filters, key: EpisodeKey) -> dict[str, Any]:
    """An episode's place and neighbours in the table. One that is not in it stands where its task is, or at the top."""
    rows = _matching(run, filters, run.index.playing(), _search(run, filters.q))
    of_task = [at for at, row in enumerate(rows) if row.task == key[2] and row.key[:2] == key[:2]]
    position = next((at for at in of_task if rows[at].key == key), None)
    at = next(iter(of_task), -1) if position is None else position

    def address(at: int) -> dict[str, Any] | None:
        return (
            dict(zip(("source", "step", "task", "rollout"), rows[at].key, strict=True)) if 0 <= at < len(rows) else None
        )

    place = {"position": position, "total": len(rows), "page": max(0, at) // PAGE + 1}
    return place | {"previous": address(at - 1), "next": address(at + 1)}


def _matching(run: OpenRun, filters: Filters, playing: dict[EpisodeKey, str], search: Search | None) -> list[Row]:
    stamp, found = (run.index.reader.offset, bool(playing)), search.found if search else {}
    return run.tables.get(filters, stamp, lambda: _sorted(_select(run, filters, playing, found), filters.sort))


def _search(run: OpenRun, text: str) -> Search | None:
    if not text.strip():
        return None
    search = run.tables.get(("search", text), None, lambda: Search(run.folder.traces, text))
    end = run.index.reader.offset
    search.advance(min(end, search.offset + SLICE_BYTES))
    if search.offset < end:
        raise NotReady("Searching", search.offset / end)
    return search


def _select(run: OpenRun, filters: Filters, playing: dict[EpisodeKey, str], found: Container[EpisodeKey]) -> list[Row]:
    rows = [
        row
        for source, step in run.index.tally.source_tallies
        if filters.source in (None, source) and filters.step in (None, step)
        for row in _rows(run, source, step, filters, playing)
    ]
    if filters.show is not None:
        if filters.show not in _SHOWS:
            raise ConfigError(f"cannot show {filters.show!r}; {nearest(filters.show, _SHOWS)}")
        rows = list(filter(_SHOWS[filters.show], rows))
    if text := filters.q.strip().lower():
        rows = [row for row in rows if row.key in found or text in row.task.lower()]
    for name in _MEASURES:
        if (span := getattr(filters, name)) is not None:
            (low, high), of = _parse_span(name, span), attrgetter(name)
            rows = [row for row in rows if (value := of(row)) is not None and (low <= value < high or value == low)]
    return rows


def _rows(
    run: OpenRun, source: str, step: int | None, filters: Filters, playing: dict[EpisodeKey, str]
) -> Iterator[Row]:
    """Every planned episode that has begun."""
    tally, sizes, offsets = run.source_tally(source, step), run.index.sizes, run.index.offsets
    for task in tally.plan.tasks:
        if filters.task not in (None, task.key) or (filters.tag is not None and filters.tag not in task.tags):
            continue
        for rollout, ended in enumerate(tally.episodes[task.key]):
            key = source, step, task.key, rollout
            if playing and key in playing:
                yield Row(*key, "live")
            elif ended is not None:
                size, state = sizes[ended.offset], outcome_state(ended, tally.plan)
                reward = ended.reward if tally.plan.is_graded else None
                yield Row(*key, state, ended, reward, size.tokens, size.turns, ended.seconds, size.at)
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


def _describe(run: OpenRun, row: Row, playing: dict[EpisodeKey, str], search: Search | None) -> dict[str, Any]:
    line = run.row(row.key)
    shown = msgspec.structs.asdict(row) | {"prompt": line.prompt, "reply": line.reply}
    shown["snippet"] = search and search.snippet(row.key)
    del shown["ended"]
    if ended := row.ended:
        shown |= line.grading
        return shown | {"stop": ended.stop, "unparsed": ended.unparsed, "diverged": ended.diverged, "error": line.error}
    return shown | {"turns": line.turns, "tokens": line.tokens, "phase": playing.get(row.key), "since": line.since}
