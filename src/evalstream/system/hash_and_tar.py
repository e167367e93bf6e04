"""Hashing and archiving a whole folder."""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from evalstream.system.json_values import digest

_IGNORED = frozenset({"__pycache__", ".DS_Store", ".pytest_cache"})


def tree_digest(folder: Path) -> str:
    """Hash a folder's file names and contents. Times, owners and the folder's own location do not count."""
    parts = []
    for path in _walk(folder):
        if path.parts[-2:] == (".git", "index"):  # a mere `git status` rewrites it
            continue
        if path.is_symlink():
            parts.append([path.relative_to(folder).as_posix(), "link", os.readlink(path)])
        elif path.is_file():
            with path.open("rb") as file:
                parts.append([path.relative_to(folder).as_posix(), hashlib.file_digest(file, "sha256").hexdigest()])
    return digest(parts)


def pack(folder: Path) -> bytes:
    """A tar archive of the folder's contents. Links stay links, so nothing outside it is read."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path in _walk(folder):
            archive.add(path, path.relative_to(folder).as_posix(), recursive=False, filter=_as_root)
    return buffer.getvalue()


def _as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    return entry


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name not in _IGNORED:
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _walk(path)
