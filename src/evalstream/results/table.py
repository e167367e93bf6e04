"""Runs by sources, with averages and with differences from a baseline. No I/O. docs/sweeps.md gives the reasons."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from evalstream.results.comparison import ALPHA, Comparison, Verdict, compare_sources, identity_differences
from evalstream.results.run_scores import RunScores, SourceScore
from evalstream.results.stats import Estimate
from evalstream.results.tally import Tally

Mark = Literal["missing", "incomplete", "other_tasks", "other_judge"]
"""Why a cell cannot stand beside the others of its column."""

Comparisons = Mapping[str, Mapping[str, Comparison]]
"""By run and source, how it differs from the baseline."""


class Cell(Estimate):
    """One run's score on a source, or its average over several."""

    difference: float | None = None
    """From the baseline, over the tasks that both have scored."""
    difference_ci95: tuple[float, float] | None = None
    marks: list[Mark] = []
    """An average has the marks of its sources, and then no figures."""


class SourceCell(Cell, kw_only=True):
    scored: int
    planned: int
    p_value: float | None = None
    p_adjusted: float | None = None
    """After Holm's correction for all the p-values in the table."""
    significant: bool = False
    redrawn: int = 0
    """Episodes that `--redo error` drew again."""
    tasks: int = 0
    of_tasks: int = 0
    """More than `tasks` where `[until]` stopped it early. That is no mark, since the tasks were drawn at random."""
    verdict: Verdict | None = None
    """That of its sequential test against the baseline, if it ran one. It then decides `significant`."""


class Row(Struct):
    models: list[str]
    step: int | None
    mixed: bool
    sources: dict[str, SourceCell]
    """Only those that the run has."""
    groups: dict[str, Cell]
    average: Cell


class Column(Struct):
    group: str | None
    averaged: bool
    """Whether it is scored in [0, 1], and so counts towards the averages."""


class Table(Struct):
    baseline: str | None
    sources: dict[str, Column]
    """In the order to show them, with each group's sources together."""
    runs: dict[str, Row]


def compare_runs(baseline: Tally, other: Tally) -> dict[str, Comparison]:
    """Compare the sources that two runs share, each run at its latest step."""
    ours, theirs = (tally.at_step(tally.latest_step) for tally in (baseline, other))
    return {name: compare_sources(ours[name], theirs[name]) for name in ours if name in theirs}


def build_table(
    runs: Mapping[str, RunScores], baseline: str | None = None, comparisons: Comparisons | None = None
) -> Table:
    """`baseline` is one of the runs, and `comparisons` holds `compare_runs` of it with each of the others."""
    columns: dict[str, Column] = {}
    cells: dict[str, dict[str, SourceCell]] = {name: {} for name in runs}
    for source in dict.fromkeys(source for run in runs.values() for source in run.sources):
        scores = {name: run.sources[source] for name, run in runs.items() if source in run.sources}
        columns[source] = _column(list(scores.values()))
        for name, marks in _marks(scores, baseline).items():
            cells[name][source] = _source_cell(scores[name], marks, (comparisons or {}).get(name, {}).get(source))
    _correct([cell for row in cells.values() for cell in row.values()])

    order = list(dict.fromkeys(column.group or (source,) for source, column in columns.items()))
    columns = dict(sorted(columns.items(), key=lambda item: order.index(item[1].group or (item[0],))))
    averaged = [source for source, column in columns.items() if column.averaged]
    groups: dict[str, list[str]] = {}
    for source in averaged:
        if group := columns[source].group:
            groups.setdefault(group, []).append(source)

    def average(name: str, sources: Sequence[str]) -> Cell:
        complete_baseline = baseline is not None and not _marks_of(cells[baseline], sources)
        return _average(cells[name], sources, with_difference=complete_baseline)

    rows = {
        name: Row(
            run.models,
            run.step,
            run.mixed,
            {source: cells[name][source] for source in columns if source in run.sources},
            {group: average(name, sources) for group, sources in groups.items()},
            average(name, averaged),
        )
        for name, run in runs.items()
    }
    return Table(baseline, columns, rows)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false finding among them is at most the level that they are read at."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _column(scores: Sequence[SourceScore]) -> Column:
    ends = [end for score in scores for end in (*score.reward_range, score.reward.mean or 0.0)]
    ungraded = all(score.reward.mean is None for score in scores) and any(score.scored for score in scores)
    group = next((score.group for score in scores if score.group), None)
    return Column(group, min(ends) >= 0 and max(ends) <= 1 and not ungraded)


def _same_tasks(a: SourceScore, b: SourceScore) -> bool:
    return not a.task_sets.isdisjoint(b.task_sets)


def _same_judges(a: SourceScore, b: SourceScore) -> bool:
    return not identity_differences(a.judges, b.judges)


_ALIKE: dict[Mark, Callable[[SourceScore, SourceScore], bool]] = {
    "other_tasks": _same_tasks,
    "other_judge": _same_judges,
}


def _marks(scores: Mapping[str, SourceScore], baseline: str | None) -> dict[str, list[Mark]]:
    """Mark one column. Its standard is the baseline, or else what most runs did, and among equals the largest run."""
    marks: dict[str, list[Mark]] = {
        name: ["incomplete"] if score.scored < score.planned else [] for name, score in scores.items()
    }
    for mark, alike in _ALIKE.items():
        support = {
            name: (name == baseline, sum(alike(score, other) for other in scores.values()), score.planned)
            for name, score in scores.items()
        }
        standard = scores[max(support, key=support.__getitem__)]
        for name, score in scores.items():
            if not alike(standard, score):
                marks[name].append(mark)
    return marks


def _source_cell(score: SourceScore, marks: list[Mark], paired: Comparison | None) -> SourceCell:
    reward = score.reward
    cell = SourceCell(reward.mean, reward.stderr, reward.ci95, marks=marks, scored=score.scored, planned=score.planned)
    cell.redrawn, cell.tasks, cell.of_tasks = score.redrawn, score.tasks, score.of_tasks
    if paired:
        cell.difference, cell.difference_ci95, cell.p_value = paired.difference, paired.ci95, paired.p_value
        cell.verdict = paired.verdict if paired.sequential else None
    return cell


def _correct(cells: Sequence[SourceCell]) -> None:
    tested = [(cell, cell.p_value) for cell in cells if cell.p_value is not None]
    for (cell, _), adjusted in zip(tested, holm([p_value for _, p_value in tested]), strict=True):
        cell.p_adjusted = adjusted
        cell.significant = cell.verdict in ("better", "worse") if cell.verdict else adjusted < ALPHA


def _marks_of(row: Mapping[str, SourceCell], sources: Sequence[str]) -> list[Mark]:
    missing: list[Mark] = ["missing"]
    return list(dict.fromkeys(mark for name in sources for mark in (row[name].marks if name in row else missing)))


def _average(row: Mapping[str, SourceCell], sources: Sequence[str], *, with_difference: bool) -> Cell:
    if (marks := _marks_of(row, sources)) or not sources:
        return Cell(marks=marks)
    cells, average = [row[name] for name in sources], Cell()
    average.mean, average.ci95 = _mean_with_interval([(cell.mean, cell.ci95) for cell in cells])
    if len(errors := [cell.stderr for cell in cells if cell.stderr is not None]) == len(cells):
        average.stderr = math.hypot(*errors) / len(cells)
    if with_difference:
        differences = [(cell.difference, cell.difference_ci95) for cell in cells]
        average.difference, average.difference_ci95 = _mean_with_interval(differences)
    return average


def _mean_with_interval(
    figures: Sequence[tuple[float | None, tuple[float, float] | None]],
) -> tuple[float | None, tuple[float, float] | None]:
    """The mean of independent figures, and its interval from theirs: on each side, the margins add in quadrature.

    Standard errors would not do, since a source on which every task passes has none, and is still uncertain.
    """
    count = len(figures)
    if len(values := [value for value, _ in figures if value is not None]) < count:
        return None, None
    mean = math.fsum(values) / count
    margins = [(value - ends[0], ends[1] - value) for value, (_, ends) in zip(values, figures, strict=True) if ends]
    if len(margins) < count:
        return mean, None
    below, above = (math.hypot(*side) / count for side in zip(*margins, strict=True))
    return mean, (mean - below, mean + above)
