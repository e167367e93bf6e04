"""From two arguments such as `RUN:SOURCE@STEP` to the pairs of sources to compare, and whether CI may trust them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evalstream.errors import ConfigError
from evalstream.results.comparison import Comparison, Settings, compare_settings, compare_sources, pair_sources
from evalstream.results.run import Run, index_of, select_tallies
from evalstream.results.tally import SourceTally
from launcher.results.selection import read_run


@dataclass
class Side:
    run: Run
    step: int | None
    tallies: dict[str, SourceTally]
    label: str


@dataclass
class Pair:
    comparison: Comparison
    settings: Settings
    owed: dict[str, int]


def read_side(argument: str) -> Side:
    path, source, step = argument, None, None
    # A folder's own name may hold a colon or an @, and a source's may hold a slash.
    if not os.path.exists(path) and (found := re.fullmatch(r"(.+)@(\d{1,18})", path)):
        path, step = found[1], int(found[2])
    if not os.path.exists(path) and ":" in path:
        cuts = [at for at, letter in enumerate(path) if letter == ":"]
        cut = next((at for at in reversed(cuts) if os.path.exists(path[:at])), cuts[0])
        path, source = path[:cut], path[cut + 1 :]
    run = read_run(path)
    tallies = select_tallies(run, source, step)
    if not tallies:
        raise ConfigError(f"{argument} has no results yet")
    step = max((at for _, at in tallies if at is not None), default=None)
    label = run.name + (f":{source}" if source else "") + ("" if step is None else f"@{step}")
    return Side(run, step, {name: tally for (name, at), tally in tallies.items() if at == step}, label)


def pair_up(a: Side, b: Side) -> dict[str, Pair]:
    if not (names := pair_sources(a.tallies, b.tallies)):
        raise ConfigError(
            f"no source is in both: A has {', '.join(a.tallies)} and B has {', '.join(b.tallies)}. "
            "Choose one of each, as in RUN:SOURCE."
        )
    return {ours if ours == theirs else f"{ours} vs {theirs}": _pair(a, ours, b, theirs) for ours, theirs in names}


def unpaired(side: Side, other: Side) -> list[str]:
    if len(side.tallies) == len(other.tallies) == 1:
        return []
    return [one for one in side.tallies if one not in other.tallies]


def refusals(a: Side, b: Side, pairs: dict[str, Pair], least_overlap: float) -> Iterator[str]:
    """The reasons why these runs cannot be checked for a regression."""
    for name in unpaired(a, b):
        yield f"{name}: B does not have this source; to check one alone, use RUN:SOURCE"
    for name, pair in pairs.items():
        found = pair.comparison
        for side, owed in pair.owed.items():
            if owed:
                yield f"{name}: {side} is incomplete, with {owed:,} episodes owed; resume it first"
        for side in pair.settings.unknown:
            yield f"{name}: the record of {side}'s settings cannot be read, so the judges may differ"
        if judges := pair.settings.judges:
            yield f"{name}: the judges differ ({', '.join(judges)}); rescore one run with the other's judge"
        if found.overlap < least_overlap:
            yield f"{name}: too little overlap: {found.overlap:.0%} of the tasks pair up, under --min-overlap"
        elif found.p_value is None:
            yield f"{name}: too little overlap: a test needs at least two independent tasks"


def _pair(a: Side, ours: str, b: Side, theirs: str) -> Pair:
    first, second = a.tallies[ours], b.tallies[theirs]
    settings = compare_settings(index_of(a.run).tally, ours, index_of(b.run).tally, theirs)
    comparison = compare_sources(first, second)
    comparison.notes += settings.notes
    return Pair(comparison, settings, {"A": first.owed, "B": second.owed})
