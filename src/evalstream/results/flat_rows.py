"""Episodes as the rows of a table, for CSV, Parquet and pandas."""

from collections.abc import Iterable
from typing import Any

from evalstream.likelihood import ASKING_ROLES
from evalstream.messages import text_of
from evalstream.results.episode_result import LAST_COLUMNS, EpisodeResult
from evalstream.results.tally import SourceTally

_COLUMNS = {
    "id": "string", "source": "string", "step": "int64", "task": "string", "rollout": "int64", "status": "string",
    "reward": "float64", "passed": "bool", "stop": "string", "answer": "string", "unparsed": "bool",
    "diverged": "bool", "error_type": "string", "error_message": "string", "turns": "int64",
    "prompt_tokens": "int64", "completion_tokens": "int64", "reasoning_tokens": "int64", "cached_tokens": "int64",
    "cost": "float64", "seconds": "float64", "model_seconds": "float64", "prompt": "string", "reply": "string",
}  # fmt: skip
_NESTED = ("tags", "info", "conversations")


def column_types(tallies: Iterable[SourceTally], data: bool) -> dict[str, str]:
    """Every column in order, with Arrow's name for its type, or "json" where it holds lists or tables."""
    figures: set[str] = set()
    for tally in tallies:
        figures |= {f"metrics.{name}" for name in tally.metric_sums}
        figures |= {
            f"seats.{name}" for row in tally.episodes.values() for cell in row if cell for name in cell.seats or ()
        }
    columns = _COLUMNS | dict.fromkeys(sorted(figures), "float64") | dict.fromkeys(_NESTED, "json")
    columns |= dict.fromkeys(LAST_COLUMNS, "string") | {"estimated_cost": "float64"}
    return columns | ({"data": "json"} if data else {})


def flat_row(episode: EpisodeResult, data: bool) -> dict[str, Any]:
    row, messages = episode.to_dict(), episode.messages
    row |= episode.usage | episode.timing | ({"data": episode.data} if data else {})
    row |= {f"error_{name}": value for name, value in (episode.error or {}).items()}
    row |= {f"{kind}.{name}": value for kind in ("metrics", "seats") for name, value in row[kind].items()}
    row["prompt"] = next(
        (text_of(message.get("content")) for message in messages if message["role"] in ASKING_ROLES), None
    )
    row["reply"] = text_of(messages[-1].get("content")) if messages else None
    return row
