"""A file of JSON rows that monitors append to, across attempts and crashes."""

import os
from pathlib import Path
from typing import Any

from evalstream.system.json_values import dumps, loads

_LONGEST_TAIL = 1 << 24


def append_row(path: Path, row: dict[str, Any]) -> None:
    """Append one row. A last line left incomplete by a crash or a full disk is first finished or removed."""
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as file:
        end = file.seek(0, os.SEEK_END)
        if end and os.pread(file.fileno(), 1, end - 1) != b"\n":
            file.seek(max(0, end - _LONGEST_TAIL))
            tail = file.read().rpartition(b"\n")[2]
            try:
                loads(tail)
                file.write(b"\n")
            except ValueError:
                file.truncate(end - len(tail))
        file.write(dumps(row) + b"\n")
