"""Small files: naming them, reading them however they were saved, and replacing them atomically."""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from evalstream.system.json_values import dumps


def safe_name(name: str) -> str:
    """Reduce a name to one harmless path component."""
    reduced = re.sub(r"[^A-Za-z0-9._+-]+", "-", name)[:200]
    return reduced if reduced.strip(".") else "-" + reduced


def decode_text(data: bytes) -> str:
    """Decode text saved as UTF-8, UTF-16 or Windows-1252, with or without a BOM."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", "replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    head = data[:200]
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(head) / 4:
            return data.decode(encoding, "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def write_atomic(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that even after a crash it holds either the old contents or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with scratch.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, msgspec.json.format(dumps(value), indent=2) + b"\n")


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalstream"
