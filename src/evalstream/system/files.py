"""Small files: naming them, and replacing them atomically."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from evalstream.system.json_values import dumps


def safe_name(name: str) -> str:
    """Reduce a name to one harmless path component."""
    reduced = re.sub(r"[^A-Za-z0-9._+-]+", "-", name)[:200]
    return reduced if reduced.strip(".") else "-" + reduced


@contextlib.contextmanager
def open_atomic(path: Path, scratch_name: str = "") -> Iterator[BinaryIO]:
    """Write a file that replaces `path` in one step, so that even after a crash it holds the old contents or the new.

    A sole writer can give a fixed `scratch_name`, so that what a killed one left is overwritten.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(scratch_name or f".{path.name:.50}.{os.urandom(4).hex()}.tmp")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes) -> None:
    with open_atomic(path) as file:
        file.write(data)


def sync_folder(path: Path) -> None:
    """Make the names of a folder's files survive a crash."""
    with contextlib.suppress(OSError):  # not every file system syncs folders
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, msgspec.json.format(dumps(value), indent=2) + b"\n")


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalstream"
