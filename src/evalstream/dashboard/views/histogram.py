"""Histograms whose bars match the episode table's range filters, so a click on a bar lists exactly its episodes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

_BARS = 20
_FEW_VALUES = 8


class Bar(Struct):
    """The values from `low` up to but not including `high`; where the two are equal, that value alone."""

    low: float
    high: float | None
    """None for the bar that gathers a long tail."""
    passed: int
    others: int


def histogram(passed: Sequence[float], others: Sequence[float], *, discrete: bool = False) -> list[Bar]:
    """With `discrete`, a few distinct values each get a bar of their own."""
    groups = sorted(passed), sorted(others)
    if not (values := sorted([*groups[0], *groups[1]])):
        return []
    least, most = values[0], values[-1]
    distinct = set(values)
    whole = all(value == int(value) for value in distinct)
    if least == most or (discrete and len(distinct) <= _FEW_VALUES) or (whole and most - least < _BARS):
        points = sorted(distinct) if discrete or not whole else range(int(least), int(most) + 1)
        return [Bar(at, at, *(bisect_right(group, at) - bisect_left(group, at) for group in groups)) for at in points]
    usual = values[len(values) * 99 // 100]
    top = usual if least < usual < least / 2 + most / 2 else most  # one outlier must not flatten the rest
    edges: list[float | None] = [*_edges(least, top, whole)]
    if (edges[-1] or 0) <= most:
        edges.append(None)

    def count(group: list[float], low: float, high: float | None) -> int:
        return (len(group) if high is None else bisect_left(group, high)) - bisect_left(group, low)

    return [
        Bar(low, high, *(count(group, low, high) for group in groups))
        for low, high in pairwise(edges)
        if low is not None
    ]


def _edges(least: float, top: float, whole: bool) -> list[float]:
    """Round numbers, the first at or below `least`."""
    rough = max(top / _BARS - least / _BARS, 1 if whole else 1e-300, abs(least) * 1e-12)
    power = math.floor(math.log10(rough))
    step = next(factor * 10.0**power for factor in (1, 2, 5, 10) if factor * 10.0**power >= rough)
    edges = [round(number * step, -power) for number in range(int(least // step) - 1, int(top // step) + 3)]
    edges = [edge for edge in edges if math.isfinite(edge)]
    if not edges or edges[0] > least:  # the round number below it is beyond what a float holds
        edges.insert(0, least)
    return edges[bisect_right(edges, least) - 1 : bisect_right(edges, top) + 1]
