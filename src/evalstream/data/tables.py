"""From a header and lines of cells to rows, for CSV files and spreadsheets alike. Any line left out is announced."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evalstream.data.rows import Row, check_size, folded
from evalstream.errors import ConfigError

HEADER_LINES = 100  # the header must be among this many first lines
_TOTALS = ("total", "totals", "grand total", "sum")
_PADDING = " \t\u00a0\x1a"

Record = tuple[int, list[str]]
"""A line's number and its cells."""

log = logging.getLogger("evalstream.data")


@dataclass(frozen=True)
class Header:
    line: int
    """0 where the file has none, and the names were given."""
    delimiter: str
    names: list[str]

    def matches(self, columns: Sequence[str]) -> int:
        return len(set(map(folded, columns)).intersection(map(folded, self.names)))


def table_rows(
    header: Header, records: Callable[[], Iterator[Record]], columns: Sequence[str], where: Callable[[int], str]
) -> Iterator[Row]:
    """The rows under a header. `records` may be called more than once, and `where` names a line for messages."""
    names, title = header.names, trimmed(list(map(folded, header.names))) or [""]
    wanted = set(map(folded, columns))
    for name, count in Counter(names).items():
        if count > 1 and folded(name) in wanted:
            raise ConfigError(f"{where(header.line or 1)}: {count} columns are called {name!r}; rename all but one")
    for number, cells in _without_total(records, where):
        check_size(place := where(number), cells)
        # Files that were joined end to end repeat their header.
        if len(cells[0]) < 100 and folded(cells[0]) == title[0] and trimmed(list(map(folded, cells))) == title:
            log.warning("%s: this line repeats the columns' names, so it is not read as a row", place)
            continue
        if len(cells) > len(names):
            named_by = f"the header on line {header.line}" if header.line else "the list of columns"
            raise ConfigError(
                f"{place}: this row has {len(cells)} cells, and {named_by} has {len(names)}. "
                f"Put quotes around any cell that holds {header.delimiter!r}."
            )
        fields = dict(itertools.zip_longest(names, cells, fillvalue=""))
        fields.pop("", None)
        yield Row(place, fields, header.delimiter)


def choose_header(candidates: Sequence[Header], columns: Sequence[str]) -> Header:
    """The first line that names the most `columns`. `candidates` has each line, split in each way that it could be."""
    most = max(header.matches(columns) for header in candidates)
    best = [header for header in candidates if header.matches(columns) == most]

    def heads_a_table(header: Header) -> bool:
        """A line of one cell is a title only if most lines under this one have several, and so are no single column."""
        below = [one for one in candidates if one.line > header.line and one.delimiter == header.delimiter]
        several = sum(len(one.names) > 1 for one in below)
        return sum(map(bool, header.names)) > 1 and (
            most > 0 or header.line == best[0].line or 2 * several > len(below)
        )

    first = next(filter(heads_a_table, best), best[0])
    return max((other for other in best if other.line == first.line), key=lambda other: len(other.names))


def announce_lines_above(header: Header, candidates: Sequence[Header], where: Callable[[int], str]) -> None:
    if any(one.line < header.line and one.delimiter == header.delimiter for one in candidates):
        log.warning("%s: this is taken for the header, so the text above it is not read", where(header.line))


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.rstrip(_PADDING) for cell in cells]
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _without_total(read: Callable[[], Iterator[Record]], where: Callable[[int], str]) -> Iterator[Record]:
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
        if any(_adds_up(above, column, cell) for column, cell in enumerate(held[1])):
            log.warning(
                "%s: the last row, %r, adds up those above it, so it is taken for a total and left out. "
                "To keep it, move it up.",
                where(held[0]),
                held[1][0],
            )
        else:
            yield held


def _adds_up(rows: list[list[str]], column: int, total: str) -> bool:
    try:
        figures = [float(cell.replace(",", ".")) for cell in (total, *(cells[column] for cells in rows))]
    except (ValueError, IndexError):
        return False
    return len(rows) > 1 and figures[0] != 0 and math.isclose(figures[0], sum(figures[1:]))
