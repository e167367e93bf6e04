"""Episodes as the bytes of a JSONL, CSV, Parquet or chat file. Each writer streams, and returns its row count."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from evalstream.errors import import_extra
from evalstream.likelihood import ASKING_ROLES
from evalstream.messages import Reply, text_of
from evalstream.results.episode_result import EpisodeResult
from evalstream.system.json_values import dumps

_COLUMNS = {
    "id": "string", "source": "string", "step": "int64", "task": "string", "rollout": "int64", "status": "string",
    "reward": "float64", "passed": "bool", "stop": "string", "answer": "string", "unparsed": "bool",
    "diverged": "bool", "error_type": "string", "error_message": "string", "turns": "int64",
    "prompt_tokens": "int64", "completion_tokens": "int64", "reasoning_tokens": "int64", "cached_tokens": "int64",
    "cost": "float64", "seconds": "float64", "model_seconds": "float64", "prompt": "string", "reply": "string",
}  # fmt: skip
_NESTED = ("tags", "info", "conversations")
_GROUP_ROWS = 1000
# Spreadsheets skip leading blanks and marks, and some read the full-width signs as formulas too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff\u200b]*[=+\-@＝＋－＠]")
_BREAKS = re.compile(b"\xc2\x85|\xe2\x80[\xa8\xa9]")


def write_jsonl(file: IO[bytes], rows: Iterable[dict[str, Any]]) -> int:
    count = 0
    for count, row in enumerate(rows, 1):  # noqa: B007
        # JSON allows these three raw, but `str.splitlines` and some editors end a line at them.
        file.write(_BREAKS.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), dumps(row)) + b"\n")
    return count


def write_csv(file: IO[bytes], episodes: Iterable[EpisodeResult], figures: Sequence[str]) -> int:
    """`figures` are the columns for metrics and seats' rewards."""
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no cell inside one.
    writer = csv.writer(codecs.getwriter("utf-8")(file), quoting=csv.QUOTE_NONNUMERIC)
    columns = [*_COLUMNS, *figures, *_NESTED]
    writer.writerow(columns)
    count = 0
    for count, row in enumerate(map(_flat, episodes), 1):  # noqa: B007
        writer.writerow([escape_formula(row.get(name)) for name in columns])
    return count


def write_parquet(file: IO[bytes], episodes: Iterable[EpisodeResult], figures: Sequence[str]) -> int:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    types = _COLUMNS | dict.fromkeys(figures, "float64") | dict.fromkeys(_NESTED, "string")
    schema = arrow.schema([(name, arrow.type_for_alias(kind)) for name, kind in types.items()])
    rows, count = map(_flat, episodes), 0
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        while group := list(itertools.islice(rows, _GROUP_ROWS)):
            writer.write_table(arrow.Table.from_pylist(group, schema))
            count += len(group)
    return count


def chat_rows(episode: EpisodeResult, seat: str | None, reasoning: bool) -> Iterator[dict[str, Any]]:
    """Make a row for each conversation of the policy, or of `seat`, with only the fields that trainers take."""
    for talk in episode.conversations:
        if any(message["role"] == "likelihood" for message in talk["messages"]):
            continue  # the model wrote nothing
        if talk["seat"] == seat or (seat is None and talk["role"] == "policy"):
            messages = [_for_training(message, reasoning) for message in talk["messages"]]
            yield {"messages": messages} | ({"tools": talk["tools"]} if talk["tools"] else {})


def _for_training(message: dict[str, Any], reasoning: bool) -> dict[str, Any]:
    if message["role"] != "assistant":
        return {"role": message["role"], **message} | ({"role": "user"} if message["role"] == "prompt" else {})
    reply = Reply(message)
    kept: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reasoning and reply.reasoning:
        kept["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        kept["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.tool_calls
        ]
    return kept


def _flat(episode: EpisodeResult) -> dict[str, Any]:
    row, messages = episode.to_dict(), episode.messages
    row |= episode.usage | episode.timing | {name: dumps(row[name]).decode() for name in _NESTED}
    row |= {f"error_{name}": value for name, value in (episode.error or {}).items()}
    row |= {f"{kind}.{name}": value for kind in ("metrics", "seats") for name, value in row[kind].items()}
    row["prompt"] = next(
        (text_of(message.get("content")) for message in messages if message["role"] in ASKING_ROLES), None
    )
    row["reply"] = text_of(messages[-1].get("content")) if messages else None
    return row


def escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + cell.replace("\0", "\ufffd")
