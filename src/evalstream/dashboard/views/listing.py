"""The front page: the table of runs by sources, as `evalstream table` makes it, of the runs that match its filters."""

import contextlib
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from evalstream.dashboard.state.cache import Cache
from evalstream.dashboard.state.open_runs import OpenRuns, is_starting
from evalstream.dashboard.state.run_directory import NotFound
from evalstream.dashboard.state.standings import Standings, file_stamp
from evalstream.errors import ConfigError
from evalstream.results.comparison import Comparison, compare_sources
from evalstream.results.run_scores import RunScores
from evalstream.results.table import build_table
from evalstream.store.folder import RunFolder
from evalstream.store.lock import is_held
from evalstream.store.plan import Plan
from evalstream.store.stream import parse_line

Row = dict[str, Any]


class RunFilters(Struct):
    q: str = ""
    folder: str | None = None
    model: str | None = None
    status: str | None = None
    group: str | None = None
    source: str | None = None
    baseline: str | None = None


def policy_models(plan: Plan) -> list[dict[str, Any]]:
    return [{"name": model, "demo": seat.demo} for model, seat in plan.policies.items()]


class Listing:
    def __init__(self, open_runs: OpenRuns) -> None:
        self._open_runs = open_runs
        self._standings = Standings()
        self._kept = Cache(20_000)
        self._lock = threading.Lock()

    def names(self) -> list[Row]:
        """Each run's id, models and start, the latest first. It reads no scores."""
        with self._lock:
            return [row for row, _ in self._scan()]

    def runs(self, filters: RunFilters) -> dict[str, Any]:
        with self._lock:
            self._standings.begin_poll()
            rows: list[Row] = []
            scores: dict[str, RunScores] = {}
            for row, folder in self._scan():
                with contextlib.suppress(OSError):  # it was deleted meanwhile
                    scores[row["id"]] = self._add_standing(row, folder)
                    rows.append(row)
            if (baseline := filters.baseline) is not None and baseline not in scores:
                raise NotFound(f"There is no run {baseline!r} here to be the baseline.")
            shown = [row for row in rows if row["id"] == baseline or _matches(row, filters)]
            chosen = {row["id"]: _chosen_sources(scores[row["id"]], filters) for row in shown}
            comparisons = {
                id: self._compare(scores, baseline, id) for id in chosen if baseline is not None and id != baseline
            }
        values = [_filter_values(row) for row in rows]
        choices = {name: sorted({value for of_run in values for value in of_run[name]}) for name in _CHOICES}
        table = build_table(chosen, baseline, comparisons)
        return {"runs": shown, "total": len(rows), "choices": choices, "table": table}

    def _scan(self) -> list[tuple[Row, RunFolder]]:
        found = []
        for id, folder in self._open_runs.run_directory.scan().items():
            with contextlib.suppress(OSError):
                stream = folder.traces
                started = self._kept.get(stream, file_stamp(stream), partial(_started, stream))
                row = {"id": id, "started": started, "updated": stream.stat().st_mtime, "models": []}
                with contextlib.suppress(ConfigError):
                    row |= self._kept.get(folder.plan, file_stamp(folder.plan), partial(_read_plan, folder.plan))
                found.append((row, folder))
        return sorted(found, key=lambda pair: (-pair[0]["started"], pair[0]["id"]))

    def _add_standing(self, row: Row, folder: RunFolder) -> RunScores:
        """Add the run's status and progress to its row, and return its scores."""
        running = is_held(folder.lock)
        try:
            standing = self._standings.get(folder, running)
        except ConfigError:
            note = "starting" if running and is_starting(folder) else "it has no readable plan.json"
            row |= {"status": "running" if running else "interrupted", "sources": [], "note": note}
            return RunScores([], {})
        scores = standing.scores
        row |= {"status": standing.status, "step": scores.step, "waiting": standing.waiting}
        row["reading"] = standing.reading
        row["sources"] = [
            {"name": name} | {key: getattr(score, key) for key in ("group", "planned", "scored", "errors", "reward")}
            for name, score in scores.sources.items()
        ]
        return scores

    def _compare(self, scores: Mapping[str, RunScores], *ids: str) -> dict[str, Comparison]:
        """Compare the second run with the first, each at the step that the table shows."""
        if not all(any(source.scored for source in scores[id].sources.values()) for id in ids):
            return {}

        def compare() -> dict[str, Comparison]:
            with self._open_runs.open(*ids) as runs:
                a, b = (run.index.tally.at_step(scores[run.id].step) for run in runs)
                return {
                    name: msgspec.structs.replace(compare_sources(a[name], b[name]), flips=[])
                    for name in a
                    if name in b
                }

        folders = [self._open_runs.run_directory.find(id) for id in ids]
        stamp = [
            (file_stamp(folder.traces, folder.plan), scores[id].step) for id, folder in zip(ids, folders, strict=True)
        ]
        return self._kept.get(ids, tuple(stamp), compare)


_CHOICES = ("folder", "model", "status", "group", "source")


def _filter_values(row: Row) -> dict[str, list[str]]:
    """The values of each filter under which this run is shown."""
    return {
        "folder": row["id"].split("/")[:-1],
        "model": [model["name"] for model in row["models"]],
        "status": [row["status"]],
        "group": [source["group"] for source in row["sources"] if source["group"]],
        "source": [source["name"] for source in row["sources"]],
    }


def _matches(row: Row, filters: RunFilters) -> bool:
    values = _filter_values(row)
    text = " ".join([row["id"], *(value for of_filter in values.values() for value in of_filter)]).lower()
    has_words = all(word in text for word in filters.q.lower().split())
    return has_words and all(getattr(filters, name) in (None, *values[name]) for name in _CHOICES)


def _chosen_sources(scores: RunScores, filters: RunFilters) -> RunScores:
    sources = {
        name: source
        for name, source in scores.sources.items()
        if filters.source in (None, name) and filters.group in (None, source.group)
    }
    return msgspec.structs.replace(scores, sources=sources)


def _read_plan(path: Path) -> Row:
    plan = Plan.load(path)
    return {"online": plan.online, "models": policy_models(plan)}


def _started(stream: Path) -> float:
    """When its first record was written, which no copy or resume changes. Without one, the file's own time."""
    with stream.open("rb") as file, contextlib.suppress(ValueError):
        if record := parse_line(file.readline()):
            return record.at
    return stream.stat().st_mtime
