"""Small files: naming them, and replacing them atomically."""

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
