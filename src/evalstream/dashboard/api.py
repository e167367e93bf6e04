"""The handlers of `/api/NAME`. Each takes the URL's query, returns JSON data, and runs on a thread."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct

from evalstream.dashboard.state.open_runs import NotReady, OpenRuns
from evalstream.dashboard.state.run_directory import RunDirectory
from evalstream.dashboard.views.compare import FlipPages, compare
from evalstream.dashboard.views.configs_and_logs import Kind, documents
from evalstream.dashboard.views.episode import episode
from evalstream.dashboard.views.listing import Listing, RunFilters
from evalstream.dashboard.views.overview import heading, overview
from evalstream.dashboard.views.table import Filters, place_in_table, table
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
    markdown: bool = False
    list: str | None = None
    """The query of the episode table that it was opened from."""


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
        directories = list(map(str, self._open_runs.run_directory.directories))
        return self._listing.runs(_parse(query, RunFilters)) | {"directories": directories}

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
            key = asked.source, asked.step, asked.task, asked.rollout
            filters = None if asked.list is None else _parse(dict(parse_qsl(asked.list)), Filters)
            return episode(run, key, asked.markdown) | {"listed": filters and place_in_table(run, filters, key)}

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
        names = self._listing.names()
        choices = {"runs": [run["id"] for run in names], "choices": names}
        if asked.a is None or asked.b is None:
            return choices
        with self._open_runs.open(asked.a, asked.b) as [a, b]:
            return choices | compare(a, asked.a_step, b, asked.b_step, _parse(query, FlipPages))


def _parse(query: Query, shape: type[T]) -> T:
    try:
        return msgspec.convert(dict(query), shape, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"This address is not valid: {error}") from None
