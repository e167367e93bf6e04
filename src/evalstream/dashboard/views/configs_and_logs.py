"""A run's saved configs and logs. Only a file in the listing can be read, and the listing never leaves the run."""

import difflib
import functools
import os
import re
from pathlib import Path
from typing import Any, Literal

from evalstream.dashboard.state.run_directory import NotFound
from evalstream.store.folder import RunFolder
from evalstream.system.json_values import scrub

Kind = Literal["configs", "logs"]

WINDOW = 256 << 10
"""The most that is sent of a file at once."""

_FIRST = {"sft.toml": 0, "eval.toml": 1, "eval.log": 1}


def documents(folder: RunFolder, kind: Kind, name: str | None, end: int | None) -> dict[str, Any]:
    """List the run's files of one kind, and return the lines of one before byte `end`, by default its last lines."""
    files = _listing(folder, kind)
    if name is not None and name not in files:
        raise NotFound(f"This run has no file {name!r} among its {kind}.")
    name = next(iter(files), None) if name is None else name
    if name is None:
        return {"files": [], "file": None}
    changes = _changes(files, name) if kind == "configs" else None
    return {"files": list(files), "file": name, "changes": changes, **_read(files[name], end)}


def _changes(files: dict[str, Path], name: str) -> dict[str, Any] | None:
    """How a file differs from its copy in the nearest earlier attempt that has one."""
    names, within = list(files), name.partition("/")[2]
    earlier = next((other for other in names[names.index(name) + 1 :] if other.partition("/")[2] == within), None)
    if earlier is None or not within:
        return None
    before, after = (_read(files[one], None)["text"].splitlines() for one in (earlier, name))
    return {
        "since": earlier.partition("/")[0],
        "lines": list(difflib.unified_diff(before, after, n=2, lineterm=""))[3:],
    }


def _read(path: Path, end: int | None) -> dict[str, Any]:
    found = path.stat()
    return _window(path, end, found.st_size, found.st_mtime_ns)


def _listing(folder: RunFolder, kind: Kind) -> dict[str, Path]:
    """The files by name. The newest attempt's come first, and among them its main config or log."""
    top = folder.path.resolve() / kind
    paths = [Path(parent, name) for parent, _, names in os.walk(top) for name in names if not name.startswith(".")]
    # A run folder may come from someone else, with a link in it to one of this user's own files.
    inside = [path for path in paths if path.is_file() and path.resolve() == path]

    def order(path: Path) -> tuple[int, int, int, Path]:
        attempt = re.fullmatch(r"attempt_([0-9]+)", path.relative_to(top).parts[0])
        return -int(attempt[1]) if attempt else 0, _FIRST.get(path.name, 2), len(path.parts), path

    return {scrub(path.relative_to(top).as_posix()): path for path in sorted(inside, key=order)}


@functools.lru_cache(maxsize=8)
def _window(path: Path, end: int | None, size: int, modified: int) -> dict[str, Any]:
    """Read up to `WINDOW` bytes before `end`. `modified` is only a cache key, so a poll rereads no unchanged file."""
    end = size if end is None else min(max(0, end), size)
    with path.open("rb") as file:
        start = file.seek(max(0, end - WINDOW))
        data = file.read(end - start)
    if start and (cut := data.find(b"\n", 0, -1) + 1):
        start, data = start + cut, data[cut:]
    return {"text": data.decode(errors="replace"), "start": start, "end": end, "size": size}
