"""The handlers of `/api/NAME`. Each takes the URL's query, returns JSON data, and runs on a thread."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from evalstream.dashboard.state.open_runs import NotReady, OpenRuns
from evalstream.dashboard.state.run_directory import RunDirectory
from evalstream.dashboard.views.compare import compare
from evalstream.dashboard.views.configs_and_logs import Kind, documents
from evalstream.dashboard.views.episode import episode
from evalstream.dashboard.views.listing import Listing
from evalstream.dashboard.views.overview import heading, overview
from evalstream.dashboard.views.table import Filters, table
from evalstream.errors import ConfigError

T = TypeVar("T")
Query = Mapping[str, str]


class RunQuery(Struct):
    run: str
    step: int | None = None
    page: int = 1


class EpisodeQuery(RunQuery, kw_only=True):
    source: str
    task: str
    rollout: int = 0


class FileQuery(RunQuery, kw_only=True):
    kind: Kind
    file: str | None = None
    end: int | None = None


class CompareQuery(Struct):
    a: str | None = None
    b: str | None = None
    a_step: int | None = None
    b_step: int | None = None


class Api:
    def __init__(self, directories: Sequence[Path]) -> None:
        self._open_runs = OpenRuns(RunDirectory(directories))
        self._listing = Listing(self._open_runs)
        self.handlers: dict[str, Callable[[Query], Any]] = {
            "runs": self._runs,
            "overview": self._overview,
            "episodes": self._episodes,
            "episode": self._episode,
            "files": self._files,
            "compare": self._compare,
        }

    def _runs(self, query: Query) -> Any:
        return {"runs": self._listing.runs(), "directories": list(map(str, self._open_runs.run_directory.directories))}

    def _overview(self, query: Query) -> Any:
        asked = _parse(query, RunQuery)
        with self._open_runs.open(asked.run) as [run]:
            return overview(run, asked.step)

    def _episodes(self, query: Query) -> Any:
        asked, filters = _parse(query, RunQuery), _parse(query, Filters)
        with self._open_runs.open(asked.run) as [run]:
            return table(run, filters, asked.page)

    def _episode(self, query: Query) -> Any:
        asked = _parse(query, EpisodeQuery)
        with self._open_runs.open(asked.run) as [run]:
            return episode(run, (asked.source, asked.step, asked.task, asked.rollout))

    def _files(self, query: Query) -> Any:
        asked = _parse(query, FileQuery)
        found = documents(self._open_runs.run_directory.find(asked.run), asked.kind, asked.file, asked.end)
        try:
            with self._open_runs.open(asked.run) as [run]:
                return found | {"run": heading(run)}
        except (NotReady, ConfigError):  # the logs are what one needs most when a run cannot be read
            return found | {"run": None}

    def _compare(self, query: Query) -> Any:
        asked = _parse(query, CompareQuery)
        choices = {"runs": list(self._open_runs.run_directory.scan())}
        if asked.a is None or asked.b is None:
            return choices
        with self._open_runs.open(asked.a, asked.b) as [a, b]:
            return choices | compare(a, asked.a_step, b, asked.b_step)


def _parse(query: Query, shape: type[T]) -> T:
    try:
        return msgspec.convert(dict(query), shape, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"This address is not valid: {error}") from None
