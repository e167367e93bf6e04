"""Rows from CSV and TSV. The header line and the delimiter are found by looking for the wanted columns."""

import csv
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evalstream.data.lines import TextFile
from evalstream.data.rows import Row, check_size, folded, listed, oversized
from evalstream.errors import ConfigError
from evalstream.limits import ROW_BYTES

_DELIMITERS = ",\t;|"
_HEADER_LINES = 100  # the header must be among this many first lines
_TOTALS = ("total", "totals", "grand total", "sum")
_PADDING = " \t\u00a0\x1a"


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]


def read_table(file: TextFile, columns: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), ROW_BYTES))
    header = _find_header(file, columns)
    names, title = header.names, list(map(folded, header.names))
    wanted = set(map(folded, columns))
    for name, count in Counter(names).items():
        if count > 1 and folded(name) in wanted:
            raise ConfigError(f"{file.where(header.line)}: {count} columns are called {name!r}; rename all but one")
    quoted = not _is_unquoted(file, header)
    for number, cells in _without_total(lambda: _records(file, header, quoted)):
        where = file.where(number)
        check_size(where, cells)
        if len(cells[0]) < 100 and folded(cells[0]) == title[0] and _trimmed(list(map(folded, cells))) == title:
            continue  # files that were joined end to end repeat their header
        if len(cells) > len(names):
            raise ConfigError(
                f"{where}: this row has {len(cells)} cells, and the header on line {header.line} has {len(names)}. "
                f"Put quotes around any cell that holds {header.delimiter!r}."
            )
        fields = dict(itertools.zip_longest(names, cells, fillvalue=""))
        fields.pop("", None)
        yield Row(where, fields, header.delimiter)


def _find_header(file: TextFile, columns: Sequence[str]) -> _Header:
    wanted = set(map(folded, columns))
    delimiters = "\t" + _DELIMITERS if {".tsv", ".tab"} & set(map(str.lower, file.path.suffixes)) else _DELIMITERS
    candidates = [
        _Header(number, delimiter, names)
        for number, line in itertools.islice(file.lines(), _HEADER_LINES)
        if len(line) < 100_000 and not line.lower().lstrip('"').startswith("sep=")
        for delimiter in delimiters
        if (names := _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
    ]
    if not candidates:
        raise ConfigError(f"{file.path} has no header row")
    most = max(len(wanted.intersection(map(folded, header.names))) for header in candidates)
    best = [header for header in candidates if len(wanted.intersection(map(folded, header.names))) == most]
    first = next((header for header in best if sum(map(bool, header.names)) > 1), best[0])
    header = max((other for other in best if other.line == first.line), key=lambda other: len(other.names))
    if wanted and not most:
        raise ConfigError(
            f"{file.path}: no header names the columns {listed(columns)}; line {header.line} has {listed(header.names)}"
        )
    return header


def _is_unquoted(file: TextFile, header: _Header) -> bool:
    """Whether this is a TSV file without quoting, as many programs write it, where a quotation mark is just text."""
    if header.delimiter != "\t":
        return False
    try:
        for _ in _records(file, header, quoted=True):
            pass
    except ConfigError:
        lines = (line for number, line in file.lines() if number > header.line and line.strip())
        return all(line.count("\t") >= len(header.names) - 1 for line in lines)
    return False


def _records(file: TextFile, header: _Header, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    def lines() -> Iterator[str]:
        for number, line in file.lines():
            if len(line) > ROW_BYTES + 1:
                raise oversized(file.where(number))
            if number > header.line:
                yield line

    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines(), delimiter=header.delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    while True:
        number = header.line + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                raise oversized(file.where(number)) from None
            raise ConfigError(
                f"{file.where(number)}: a quoted cell is not closed as it should be ({error}). "
                'Inside quotes, write a quotation mark as "".'
            ) from None
        if cells is None:
            return
        if cells := _trimmed(cells):
            yield number, cells


def _without_total(read: Callable[[], Iterator[tuple[int, list[str]]]]) -> Iterator[tuple[int, list[str]]]:
    """Drop a last row that is labelled as a total and sums a column. The label alone could be a real question."""
    held = None
    for record in read():
        if held:
            yield held
        held = record if record[1][0][:20].casefold().rstrip(":") in _TOTALS else None
        if held is None:
            yield record
    if held:
        above = [cells for number, cells in read() if number < held[0]]
        if not any(_adds_up(above, column, cell) for column, cell in enumerate(held[1])):
            yield held


def _adds_up(rows: list[list[str]], column: int, total: str) -> bool:
    try:
        figures = [float(cell.replace(",", ".")) for cell in (total, *(cells[column] for cells in rows))]
    except (ValueError, IndexError):
        return False
    return len(rows) > 1 and figures[0] != 0 and math.isclose(figures[0], sum(figures[1:]))


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.rstrip(_PADDING) for cell in cells]
    while cells and not cells[-1].strip():
        cells.pop()
    return cells
