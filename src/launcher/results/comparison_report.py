"""What `compare` prints: the table, the JSON, and the verdict of --fail-on-regression."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from evalstream.errors import ConfigError
from evalstream.results.comparison import Comparison, Flip, is_regression
from evalstream.store.records import FILE_VERSION
from launcher.console.results import figure, print_table
from launcher.console.text import inert, plural, say
from launcher.results.pairing import Pair, Side, refusals, unpaired


def check_regression(a: Side, b: Side, pairs: dict[str, Pair], tolerance: float, min_overlap: float) -> int:
    """Report each source in which B is significantly worse, and return the exit status."""
    if reasons := list(refusals(a, b, pairs, min_overlap)):
        raise ConfigError("cannot check for a regression:\n  " + "\n  ".join(reasons))
    dropped = {name: pair.comparison for name, pair in pairs.items() if is_regression(pair.comparison, tolerance)}
    for name, found in dropped.items():
        say(f"Regression: {name} changed by {_signed(found.difference)} (p {_p(found.p_value)})")
    for name, pair in pairs.items():
        if (found := pair.comparison).verdict == "too few tasks":
            say(f"Warning: {name} changed by {_signed(found.difference)}, on too few tasks to tell whether by chance")
    if not dropped:
        say(f"No significant drop beyond the tolerance of {tolerance:g}.")
    return 1 if dropped else 0


def as_json(a: Side, b: Side, pairs: dict[str, Pair]) -> dict[str, Any]:
    sides = {
        label: {"run": str(side.run.path), "step": side.step, "unpaired_sources": unpaired(side, other)}
        for label, side, other in (("a", a, b), ("b", b, a))
    }
    sources = {
        name: msgspec.to_builtins(pair.comparison) | {"config": pair.settings.config} for name, pair in pairs.items()
    }
    return {"version": FILE_VERSION, **sides, "sources": sources}


def print_comparison(a: Side, b: Side, pairs: dict[str, Pair], flips: int) -> None:
    print(inert(f"A: {a.label}\nB: {b.label}\n"))
    print_table(
        ["source", "tasks", "A", "B", "B - A", "95% interval", "p", "verdict"],
        [_row(name, pair.comparison) for name, pair in pairs.items()],
    )
    for name, pair in pairs.items():
        print(inert(f"\n{name}: {_sentence(pair.comparison)}"))
        for line in _details(pair, flips):
            print(inert(f"  {line}"))
    for label, names in (("A", unpaired(a, b)), ("B", unpaired(b, a))):
        if names:
            print(inert(f"\nOnly in {label}, and not compared: {', '.join(names)}"))


def _row(name: str, found: Comparison) -> list[str]:
    ends = f"[{_signed(found.ci95[0])}, {_signed(found.ci95[1])}]" if found.ci95 else "-"
    figures = [figure(found.mean_a), figure(found.mean_b), _signed(found.difference), ends, _p(found.p_value)]
    return [name, f"{found.tasks:,}", *figures, found.verdict]


def _sentence(found: Comparison) -> str:
    if not found.tasks:
        return "no task is scored in both, so there is nothing to compare."
    if found.verdict == "too few tasks" or found.ci95 is None:
        return f"too few to tell: {plural(found.clusters, 'task' if found.clusters == found.tasks else 'chain')}."
    low, high = found.ci95
    if found.verdict not in ("better", "worse"):
        margin = f" of {found.sequential.margin:g}" if found.verdict == "within the margin" and found.sequential else ""
        return f"{found.verdict}{margin}; B may be anywhere from {abs(low):.3f} worse to {abs(high):.3f} better."
    least, most = sorted((abs(low), abs(high)))
    return f"B is {found.verdict} than A, likely by {least:.3f} to {most:.3f}."


def _details(pair: Pair, shown: int) -> Iterator[str]:
    yield from pair.comparison.notes
    for key, values in pair.settings.config.items():
        old, new = ("unset" if value is None else f"{json.dumps(value, ensure_ascii=False):.120}" for value in values)
        yield f"The configs differ: {key} is {old} in A and {new} in B."
    flips = pair.comparison.flips
    yield from _flipped("fell", [flip for flip in flips if flip.b < flip.a], shown)
    yield from _flipped("rose", [flip for flip in reversed(flips) if flip.b > flip.a], shown)


def _flipped(way: str, flips: list[Flip], shown: int) -> Iterator[str]:
    if flips:
        yield f"{plural(len(flips), 'task')} {way}" + (":" if shown else "")
        yield from (f"  {flip.task}  {flip.a:.3g} -> {flip.b:.3g}" for flip in flips[:shown])
        if 0 < shown < len(flips):
            yield f"  and {len(flips) - shown:,} more"


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+.3f}"


def _p(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
