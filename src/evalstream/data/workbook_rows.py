"""Rows from one sheet of an Excel or OpenDocument workbook. Each cell reads as the text that a CSV file would hold."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalstream.data.rows import Row, as_text, listed
from evalstream.data.tables import (
    HEADER_LINES,
    Header,
    Record,
    announce_lines_above,
    choose_header,
    table_rows,
    trimmed,
)
from evalstream.errors import ConfigError, import_extra

_DELIMITER = "\t"  # a row with a delimiter is one whose cells are all text


def read_workbook(path: Path, columns: Sequence[str], names: Sequence[str], sheet: str | None) -> Iterator[Row]:
    """The rows of the named sheet, or else of the only one whose header has the `columns`."""
    if not (sheets := _read_sheets(path, sheet)):
        return iter(())
    lines = {
        name: [Header(number, _DELIMITER, cells) for number, cells in records[:HEADER_LINES]]
        for name, records in sheets.items()
    }
    headers = {
        name: Header(0, _DELIMITER, list(names)) if names else choose_header(lines[name], columns) for name in sheets
    }
    most = max(header.matches(columns) for header in headers.values())
    name, *others = (name for name, header in headers.items() if header.matches(columns) == most)
    header = headers[name]
    if columns and not most:
        raise ConfigError(
            f"{path}: no header names the columns {listed(columns)}; row {header.line} of the sheet {name!r} has "
            f"{listed(header.names)}. If the sheet has no header, give the names of all its `columns`."
        )
    if others:
        raise ConfigError(f"{path}: the sheets {listed([name, *others])} could each hold the rows; choose a `sheet`")

    def where(number: int) -> str:
        return f"{path}, sheet {name!r}, row {number}"

    announce_lines_above(header, lines[name], where)
    records = [record for record in sheets[name] if record[0] > header.line]
    # A cell beside the table is a note in a column without a name, and never the sign of a stray delimiter.
    unnamed = [""] * (max((len(cells) for _, cells in records), default=0) - len(header.names))
    return table_rows(Header(header.line, _DELIMITER, header.names + unnamed), lambda: iter(records), columns, where)


def _read_sheets(path: Path, sheet: str | None) -> dict[str, list[Record]]:
    """The rows that are not blank, of each sheet that has any."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise ConfigError(f"{path} has no sheet {sheet!r}, only {listed(workbook.sheet_names)}")
        names = workbook.sheet_names if sheet is None else [sheet]
        sheets = {name: list(_records(workbook.get_sheet_by_name(name))) for name in names}
    except calamine.CalamineError as error:
        raise ConfigError(
            f"{path} is not a spreadsheet that can be read ({error}). If it is an archive, unpack it."
        ) from None
    return {name: records for name, records in sheets.items() if records}


def _records(sheet: Any) -> Iterator[Record]:
    first = sheet.start[0] + 1 if sheet.start else 1
    for number, values in enumerate(sheet.to_python(), first):
        # Excel keeps 15 digits, and shows the sum of 0.1 and 0.2 as 0.3.
        rounded = (float(f"{value:.15g}") if isinstance(value, float) else value for value in values)
        if cells := trimmed([as_text(value).lstrip(" ") for value in rounded]):
            yield number, cells
