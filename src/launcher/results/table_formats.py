"""The table of runs as text: for a terminal, and as Markdown, CSV and LaTeX. A name is never read as markup."""

import csv
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeGuard

import msgspec

from evalstream.results.table import Cell, Mark, SourceCell, Table
from evalstream.store.records import FILE_VERSION
from launcher.console.results import figure, interval, print_table
from launcher.console.text import inert, plural
from launcher.results.export_formats import escape_formula

_MARKS: dict[Mark, tuple[str, str]] = {
    "missing": ("m", "the run lacks one of the sources"),
    "incomplete": ("i", "incomplete: some episodes have no score"),
    "other_tasks": ("t", "measured on other tasks than the rest of its column"),
    "other_judge": ("j", "graded by another judge than the rest of its column"),
}
_CSV_FIGURES = ("mean", "stderr", "ci95", "difference", "difference_ci95", "p_value", "p_adjusted", "scored", "planned")
_CSV_LAST = ("redrawn", "tasks", "of_tasks", "verdict")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$#@]|:(?=//)|(?<=www)\.", re.IGNORECASE)  # a bare URL would become a link
_LATEX = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "&%$#_{}"},
        **{sign: "{" + sign + "}" for sign in "[]*"},  # after a line's \\ these would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class _Column(NamedTuple):
    kind: str
    name: str
    cells: list[Cell | None]
    """One for each run."""

    @property
    def title(self) -> str:
        return f"{self.name} avg" if self.kind == "group" else self.name


def print_terminal(table: Table) -> None:
    """Each run takes a line for its scores, one for their intervals, and one for their differences."""
    from rich.cells import cell_len

    labels = [_label(table, name) for name in table.runs]
    room = _terminal_width() - max(map(cell_len, labels))
    blocks: list[list[list[str]]] = []
    used = room
    for column in _columns(table):
        texts = [column.title, *(text for cell in column.cells for text in _parts(cell))]
        width = 2 + max(map(cell_len, texts))
        if not blocks or used + width > room:  # the columns that do not fit go in a further table below
            blocks.append([["run", *(text for label in labels for text in (label, "", ""))]])
            used = 0
        blocks[-1].append(texts)
        used += width
    for number, block in enumerate(blocks):
        header, *lines = zip(*block, strict=True)
        print("\n" * bool(number), end="")
        print_table(header, [line for line in lines if any(line)])
    print(inert("\n".join(["", *_notes(table)])))


def print_markdown(table: Table) -> None:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))

    header, *rows = _grid(table, escape, lambda figures: figures.replace("*", r"\*"))
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")
    print("\n" + "\n".join(f"- {escape(note)}" for note in _notes(table)))


def print_latex(table: Table) -> None:
    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX))

    def write_figures(figures: str) -> str:
        small = re.sub(r"\[.*?\]", r"{\\scriptsize \g<0>}", figures)
        return re.sub(r"[+-](?=\d)", r"$\g<0>$", small).replace("*", "$^{*}$")

    header, *rows = (" & ".join(row) + r" \\" for row in _grid(table, escape, write_figures))
    opening = r"\begin{tabular}{l" + "r" * len(list(_columns(table))) + "}"
    print("\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]))
    print("\n".join(rf"\par{{\footnotesize {escape(note)}}}" for note in _notes(table)))


def print_csv(table: Table) -> None:
    """One line for each cell, with its figures unrounded."""
    writer = csv.writer(sys.stdout)
    ends = {name: [f"{name}_low", f"{name}_high"] if name.endswith("ci95") else [name] for name in _CSV_FIGURES}
    writer.writerow(
        ["run", "kind", "name", *(title for titles in ends.values() for title in titles), "marks", *_CSV_LAST]
    )
    columns = list(_columns(table))
    for index, run in enumerate(table.runs):
        for column in columns:
            if (cell := column.cells[index]) is None:
                continue
            line = [escape_formula(inert(text)) for text in (run, column.kind, column.name)]
            for name, titles in ends.items():
                value = getattr(cell, name, None)
                line += value if isinstance(value, tuple) else [value] * len(titles)
            writer.writerow([*line, " ".join(cell.marks), *(getattr(cell, name, None) for name in _CSV_LAST)])


def print_json(table: Table) -> None:
    print(json.dumps({"version": FILE_VERSION, **msgspec.to_builtins(table)}, indent=2))


FORMATS: dict[str, Callable[[Table], None]] = {"md": print_markdown, "csv": print_csv, "latex": print_latex}


def _columns(table: Table) -> Iterator[_Column]:
    """Each source, a group's average after its last source, and the overall average unless it repeats a lone source."""
    rows = list(table.runs.values())
    last = {column.group: name for name, column in table.sources.items()}
    for name, column in table.sources.items():
        yield _Column("source", name, [row.sources.get(name) for row in rows])
        if column.group is not None and column.group in rows[0].groups and last[column.group] == name:
            yield _Column("group", column.group, [row.groups[column.group] for row in rows])
    if len(table.sources) > 1 and any(column.averaged for column in table.sources.values()):
        yield _Column("average", "average", [row.average for row in rows])


def _grid(table: Table, escape: Callable[[str], str], write_figures: Callable[[str], str]) -> list[list[str]]:
    """The header and a line for each run, with all the parts of a cell together."""
    columns = list(_columns(table))
    grid = [["run", *(escape(column.title) for column in columns)]]
    for index, name in enumerate(table.runs):
        cells = (" ".join(filter(None, _parts(column.cells[index]))) for column in columns)
        grid.append([escape(_label(table, name)), *map(write_figures, cells)])
    return grid


def _label(table: Table, name: str) -> str:
    step = table.runs[name].step
    return name + ("" if step is None else f"@{step}") + (" (baseline)" if name == table.baseline else "")


def _parts(cell: Cell | None) -> tuple[str, str, str]:
    """A cell's score with its marks, its interval, and its difference from the baseline."""
    if cell is None:
        return "-", "", ""
    marks = f" ({','.join(_MARKS[mark][0] for mark in cell.marks)})" if cell.marks else ""
    if isinstance(cell, SourceCell) and cell.redrawn:
        marks += f" ({cell.redrawn:,} redrawn)"
    if _is_stopped(cell):
        marks += f" ({cell.tasks:,} of {cell.of_tasks:,} tasks)"
    finding = ""
    if isinstance(cell, SourceCell):
        finding = f" {cell.verdict}" if cell.verdict else "*" * cell.significant
    difference = "" if cell.difference is None else f"{cell.difference:+z.3f}{finding}"
    return figure(cell.mean) + marks, interval(cell.ci95) if cell.ci95 else "", difference


def _is_stopped(cell: Cell) -> TypeGuard[SourceCell]:
    return isinstance(cell, SourceCell) and cell.tasks < cell.of_tasks


def _notes(table: Table) -> Iterator[str]:
    columns = list(_columns(table))
    cells = [cell for column in columns for cell in column.cells if cell]
    yield f"Each score has its 95% interval{', and its paired difference from the baseline' * bool(table.baseline)}."
    tested = [cell for cell in cells if isinstance(cell, SourceCell) and cell.p_value is not None]
    if not all(cell.verdict for cell in tested):
        tests = plural(len(tested), "test")
        yield f"A star means p < 0.05 after Holm's correction for {tests}. Averages are not tested."
    if any(cell.verdict for cell in tested):
        yield "A verdict in words is that of the run's own sequential test, at 5% for that cell alone."
    if any(map(_is_stopped, cells)):
        yield "A count of tasks means that [until] stopped the source early, on a random sample of that size."
    for mark, (sign, meaning) in _MARKS.items():
        if any(mark in cell.marks for cell in cells):
            yield f"({sign}) {meaning}."
    if any(cell.marks for column in columns if column.kind != "source" for cell in column.cells if cell):
        yield "An average is left blank where one of its sources is marked."
    if (apart := [name for name, column in table.sources.items() if not column.averaged]) and len(table.sources) > 1:
        yield f"In no average, as not scored from 0 to 1: {', '.join(apart)}."
    if mixed := [name for name, row in table.runs.items() if row.mixed]:
        yield f"Mixed from before and after --allow-changes: {', '.join(mixed)}."


def _one_line(text: str) -> str:
    return " ".join(inert(text).splitlines())


def _terminal_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
