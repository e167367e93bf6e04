"""Rows from JSON: one object a line, an array of them, or a table inside one object."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from evalstream.data.lines import TextFile
from evalstream.data.rows import Row, check_size, folded, listed, oversized
from evalstream.errors import ConfigError
from evalstream.limits import ROW_BYTES
from evalstream.system.json_values import loads, plain

_DOCUMENT_CHARACTERS = 1 << 30  # a document is held in memory whole, where JSONL is streamed
_SPACE = re.compile(r"[\s\x00\x1a]*")
_SEPARATOR = re.compile(r"\s*(,?)\s*")
_SURELY_SMALL = ROW_BYTES // 4
_decode_object = msgspec.json.Decoder(dict).decode
_decode = json.JSONDecoder(strict=False).raw_decode


def read_json(file: TextFile, columns: Sequence[str]) -> Iterator[Row]:
    opening = [line.strip() for _, line in itertools.islice(_nonblank_lines(file), 2)]
    named_lines = {".jsonl", ".ndjson"} & {suffix.lower() for suffix in file.path.suffixes}
    by_line = len(opening) == 2 and opening[0].startswith("{") and opening[0].endswith("}")
    if by_line or (named_lines and not opening[0].startswith("[") and opening[0] != "{"):
        return _by_line(file)
    return _Document(file).rows(columns)


def _nonblank_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in file.lines() if not _SPACE.fullmatch(line))


def _by_line(file: TextFile) -> Iterator[Row]:
    for number, line in file.lines():
        where = file.where(number)
        if len(line) > _SURELY_SMALL and len(line.removesuffix("\n").encode()) > ROW_BYTES:
            raise oversized(where)
        try:
            yield Row(where, _decode_object(line))
        except (ValueError, RecursionError):  # this more lenient way is slower
            if not _SPACE.fullmatch(line):
                yield _row(where, _lenient(where, line))


def _lenient(where: str, line: str) -> Any:
    try:
        return loads(line.rstrip().removesuffix(","))
    except ValueError as error:
        raise _invalid(where, error) from None


class _Document:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        parts, size = [], 0
        for _, line in file.lines():
            parts.append(line)
            if (size := size + len(line)) > _DOCUMENT_CHARACTERS:
                raise ConfigError(f"{file.path} is one JSON document of over 1 GiB; save it as JSONL or Parquet")
        self._text = "".join(parts)
        self._at = self._counted = 0
        self._line = 1

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        while self._skip_space() < len(self._text):
            if self._text[self._at] == "[":
                yield from self._array()
            else:
                where, value = self._value()
                for place, fields in _unwrapped(where, value, columns):
                    check_size(place, fields)
                    yield _row(place, fields)

    def _array(self) -> Iterator[Row]:
        self._at += 1
        while not self._text.startswith("]", self._skip_space()):
            where, value = self._value()
            check_size(where, value)
            yield _row(where, value)
            separator = _SEPARATOR.match(self._text, self._at)
            assert separator is not None
            self._at = separator.end()
            if not separator[1] and not self._text.startswith("]", self._at):
                raise ConfigError(f"{self._where()}: this is not valid JSON: a comma or a closing ] is missing")
        self._at += 1

    def _value(self) -> tuple[str, Any]:
        where = self._where()
        try:
            value, self._at = _decode(self._text, self._at)
            return where, plain(value)
        except json.JSONDecodeError as error:
            raise _invalid(self._file.where(error.lineno), error) from None
        except (ValueError, RecursionError) as error:
            raise _invalid(where, error) from None

    def _skip_space(self) -> int:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._at

    def _where(self) -> str:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        where = self._file.where(self._line)
        # A minified file is all one line, so the position in it is given too.
        return where if self._line > 1 else f"{where}, character {self._at + 1}"


def _unwrapped(where: str, value: Any, columns: Sequence[str]) -> list[tuple[str, Any]]:
    """The rows in an object: itself, the one array of objects in it, or its equally long columns."""
    if not isinstance(value, dict) or not value:
        return [(where, value)]
    if {folded(column.partition(".")[0]) for column in columns} & set(map(folded, value)):
        return _transposed(where, value) or [(where, value)]
    tables = [name for name, inner in value.items() if inner and isinstance(inner, list) and isinstance(inner[0], dict)]
    if len(tables) > 1:
        raise ConfigError(f"{where}: the arrays {listed(tables)} could each hold the rows; save one in its own file")
    if tables:
        return [(f"{where}, row {n} of {tables[0]!r}", row) for n, row in enumerate(value[tables[0]], 1)]
    if all(isinstance(inner, dict) for inner in value.values()):
        return [(f"{where}, row {name!r}", row) for name, row in value.items()]
    return [(where, value)]


def _transposed(where: str, table: dict[str, Any]) -> list[tuple[str, Any]]:
    """The rows of a table stored by column: each a list or, as pandas writes it, an object from label to cell."""
    cells = [dict(enumerate(column, 1)) if isinstance(column, list) else column for column in table.values()]
    if len(cells) < 2 or not all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return []
    return [
        (f"{where}, row {label}", {name: column[label] for name, column in zip(table, cells, strict=True)})
        for label in cells[0]
    ]


def _row(where: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise ConfigError(f'{where}: a row must be an object, such as {{"question": ...}}, not {value!r:.60}')
    return Row(where, value)


def _invalid(where: str, error: Exception) -> ConfigError:
    if not isinstance(error, json.JSONDecodeError):
        return ConfigError(f"{where}: this is not valid JSON: {error}")
    near = error.doc[max(0, error.pos - 20) : error.pos + 20]
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return ConfigError(f"{where}: this is not valid JSON: {cause} at character {error.colno}, near {near!r}")
