"""Episodes as the bytes of a JSONL, CSV, Parquet or chat file. Each writer streams, and returns its row count."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from evalstream.dialects.translation import assistant_message
from evalstream.errors import import_extra
from evalstream.messages import Reply
from evalstream.results.episode_result import EpisodeResult
from evalstream.results.flat_rows import flat_row
from evalstream.system.json_values import dumps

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


def write_csv(file: IO[bytes], episodes: Iterable[EpisodeResult], columns: Mapping[str, str]) -> int:
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no cell inside one.
    writer = csv.writer(codecs.getwriter("utf-8")(file), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    count = 0
    for count, row in enumerate(_flat(episodes, columns), 1):  # noqa: B007
        writer.writerow([escape_formula(row.get(name)) for name in columns])
    return count


def write_parquet(file: IO[bytes], episodes: Iterable[EpisodeResult], columns: Mapping[str, str]) -> int:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    types = {name: "string" if kind == "json" else kind for name, kind in columns.items()}
    schema = arrow.schema([(name, arrow.type_for_alias(kind)) for name, kind in types.items()])
    rows, count = _flat(episodes, columns), 0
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
    calls = [(call.id, call.name, call.arguments) for call in reply.tool_calls]
    return assistant_message(reply.text, [reply.reasoning] if reasoning else [], calls)


def _flat(episodes: Iterable[EpisodeResult], columns: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    nested = [name for name, kind in columns.items() if kind == "json"]
    for episode in episodes:
        row = flat_row(episode, "data" in columns)
        yield row | {name: dumps(row[name]).decode() for name in nested if row[name] is not None}


def escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + cell.replace("\0", "\ufffd")
