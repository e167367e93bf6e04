"""The list of runs, from each one's lock, plan and summary, so that its cost does not grow with the streams."""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from evalstream.dashboard.state.cache import Cache
from evalstream.dashboard.state.open_runs import NotReady, OpenRuns, is_starting
from evalstream.dashboard.state.run_directory import NotFound
from evalstream.errors import ConfigError
from evalstream.results.index import ended_status
from evalstream.results.summary import Summary
from evalstream.store.folder import RunFolder
from evalstream.store.lock import is_held
from evalstream.store.plan import Plan
from evalstream.store.records import End
from evalstream.store.stream import parse_line
from evalstream.system.json_values import loads

T = TypeVar("T")

_YOUNG_BYTES = 1 << 20  # a live run has no summary yet, so its stream is indexed instead if it is no larger than this
_TAIL_BYTES = 1 << 14


def policy_models(plan: Plan) -> list[dict[str, Any]]:
    seats = (seat for source in plan.sources.values() for seat in source.policy_seats.values())
    return list({seat.model: {"name": seat.model, "demo": seat.demo} for seat in seats}.values())


class Listing:
    def __init__(self, open_runs: OpenRuns) -> None:
        self._open_runs = open_runs
        self._files = Cache(20_000)
        self._lock = threading.Lock()

    def runs(self) -> list[dict[str, Any]]:
        rows = []
        with self._lock:
            for id, folder in self._open_runs.run_directory.scan().items():
                with contextlib.suppress(OSError, NotFound):  # it was deleted meanwhile
                    rows.append(self._row(id, folder))
        return sorted(rows, key=lambda row: (row["status"] != "running", -row["order"], row["id"]))

    def _row(self, id: str, folder: RunFolder) -> dict[str, Any]:
        stream, running = folder.traces.stat(), is_held(folder.lock)
        row: dict[str, Any] = {"id": id, "status": "running" if running else "interrupted", "models": []}
        # Live runs would otherwise swap places at every poll.
        row |= {"updated": stream.st_mtime, "order": 0 if running else stream.st_mtime, "sources": []}
        try:
            planned = self._read(folder.plan, _read_plan)
        except (OSError, ConfigError):
            return row | {"note": "starting" if running and is_starting(folder) else "it has no readable plan.json"}
        step = None
        figures: dict[str, Summary] = {}
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            step, figures = self._read(folder.summary(), _read_summary)
        young = running and stream.st_size <= _YOUNG_BYTES and self._open_runs.has_room
        if not planned["online"] and (young or (self._open_runs.has(id) and (running or not figures))):
            with contextlib.suppress(NotReady, ConfigError), self._open_runs.open(id) as [run]:
                figures = {name: _figures(run.summary(name, None)) for name in run.index.tally.plan.sources}
        sources = [source | figures.get(source["name"], {}) for source in planned["sources"]]
        if not running:
            all_scored = all(source.get("scored") == source["planned"] for source in sources)
            end = None if all_scored and not planned["online"] else _last_end(folder.traces)
            row["status"] = ended_status(end, online=planned["online"], owed=not all_scored)
        return row | planned | {"step": step, "sources": sources}

    def _read(self, path: Path, read: Callable[[Path], T]) -> T:
        found = path.stat()
        return self._files.get(path, (found.st_ino, found.st_mtime_ns, found.st_size), lambda: read(path))


def _read_plan(path: Path) -> dict[str, Any]:
    plan = Plan.load(path)
    sources = [{"name": name, "planned": source.episodes} for name, source in plan.sources.items()]
    return {"online": plan.online, "models": policy_models(plan), "sources": sources}


def _read_summary(path: Path) -> tuple[int | None, dict[str, Summary]]:
    summary = loads(path.read_bytes())
    return summary.get("step"), {name: _figures(source) for name, source in summary["sources"].items()}


def _figures(source: Summary) -> Summary:
    return {key: source[key] for key in ("scored", "errors", "reward")}


def _last_end(stream: Path) -> End | None:
    """The last record, if that is the end of an attempt."""
    with stream.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().splitlines()
    with contextlib.suppress(ValueError, IndexError):
        if isinstance(last := parse_line(lines[-1]), End):
            return last
    return None
