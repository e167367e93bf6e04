"""Reading `metrics.jsonl`, also while a run is writing it."""

from pathlib import Path
from typing import Any

from evalstream.system.json_values import loads


def read_metrics(path: Path, offset: int = 0) -> tuple[list[dict[str, Any]], int]:
    """The whole rows from a byte offset on, and the offset to go on from. Torn lines are skipped."""
    rows = []
    try:
        with path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                offset += len(line)
                try:
                    row = loads(line)
                except ValueError:
                    continue
                if isinstance(row, dict) and "kind" in row:
                    rows.append(row)
    except FileNotFoundError:
        pass
    return rows, offset
