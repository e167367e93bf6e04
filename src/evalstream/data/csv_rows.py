"""Rows from CSV and TSV. The header line and the delimiter are found by looking for the wanted columns."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from evalstream.data.lines import TextFile
from evalstream.data.rows import Row, listed, oversized
from evalstream.data.tables import (
    HEADER_LINES,
    Header,
    Record,
    announce_lines_above,
    choose_header,
    table_rows,
    trimmed,
)
from evalstream.errors import ConfigError
from evalstream.limits import ROW_BYTES

_DELIMITERS = ",\t;|"


def read_csv(file: TextFile, columns: Sequence[str], names: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), ROW_BYTES))
    header = _given_header(file, names) if names else _find_header(file, columns)
    quoted = not _is_unquoted(file, header)
    return table_rows(header, lambda: _records(file, header, quoted), columns, file.where)


def _delimiters(file: TextFile) -> str:
    """Those to try, the likeliest first."""
    return "\t,;|" if {".tsv", ".tab"} & set(map(str.lower, file.path.suffixes)) else _DELIMITERS


def _given_header(file: TextFile, names: Sequence[str]) -> Header:
    """The delimiter is the one that gives the most of the first rows a cell for each name."""
    lines = [line for _, line in itertools.islice(file.lines(), HEADER_LINES) if len(line) < 100_000]

    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(trimmed(cells)) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
        return widths.count(len(names)), sum(width > 1 for width in widths)

    return Header(0, max(_delimiters(file), key=fit), list(names))


def _find_header(file: TextFile, columns: Sequence[str]) -> Header:
    delimiters = _delimiters(file)
    candidates = [
        Header(number, delimiter, names)
        for number, line in itertools.islice(file.lines(), HEADER_LINES)
        if len(line) < 100_000 and not line.lower().lstrip('"').startswith("sep=")
        for delimiter in delimiters
        if (names := trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
    ]
    if not candidates:
        raise ConfigError(f"{file.path} has no header row")
    header = choose_header(candidates, columns)
    if columns and not header.matches(columns):
        raise ConfigError(
            f"{file.path}: no header names the columns {listed(columns)}; line {header.line} has "
            f"{listed(header.names)}. If the file has no header, give the names of all its `columns`."
        )
    announce_lines_above(header, candidates, file.where)
    return header


def _is_unquoted(file: TextFile, header: Header) -> bool:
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


def _records(file: TextFile, header: Header, quoted: bool) -> Iterator[Record]:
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
        if cells := trimmed(cells):
            yield number, cells
