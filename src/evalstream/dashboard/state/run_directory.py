"""Which runs a dashboard serves. A request names a run by its id here, and so can never name a path."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalstream.store.folder import RunFolder
from evalstream.system.json_values import scrub

_DEPTH = 2  # enough for `dashboard .` to find outputs/NAME


class NotFound(Exception):
    """A request names a run, source, episode or file that is not there."""


def id_suffix(position: int) -> str:
    """Sets apart the runs of each further directory, so that an id never changes as runs come and go."""
    return f"~{position + 1}" if position else ""


class RunDirectory:
    def __init__(self, directories: Sequence[Path]) -> None:
        self.directories = list(directories)
        self._known: dict[str, RunFolder] = {}

    def scan(self) -> dict[str, RunFolder]:
        found: dict[str, RunFolder] = {}
        for position, directory in enumerate(self.directories):
            for path in _runs_under(directory, _DEPTH):
                name = path.name if path == directory else path.relative_to(directory).as_posix()
                found.setdefault(scrub(name) + id_suffix(position), RunFolder(path))
        self._known = found
        return found

    def find(self, id: str) -> RunFolder:
        folder = self._known.get(id)
        if folder is None or not folder.is_run():
            folder = self.scan().get(id)
        if folder is None:
            raise NotFound(f"There is no run {id!r} here. It may have been moved or deleted.")
        return folder


def _runs_under(directory: Path, depth: int) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # a folder may be closed to us, or vanish
        if RunFolder(directory).is_run():
            yield directory
        elif depth:
            with os.scandir(directory) as entries:
                names = sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith("."))
            for name in names:
                yield from _runs_under(directory / name, depth - 1)
