"""`compare`: whether two runs, sources or steps really differ."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from evalstream.errors import ConfigError
from evalstream.results.comparison import Comparison, Flip, is_regression
from evalstream.store.records import FORMAT_VERSION
from launcher.commands.run_arguments import Parser, number
from launcher.console.results import figure, print_table
from launcher.console.text import inert, plural, say
from launcher.results.pairing import Pair, Side, pair_up, read_side, refusals, unpaired

_ABOUT = """Test whether B really differs from A, by the paired difference on the tasks that they share.

Each of A and B is RUN, RUN:SOURCE, RUN@STEP or RUN:SOURCE@STEP. An online run without a step stands for its latest."""

_EXAMPLES = """examples:
  evalstream compare outputs/baseline outputs/tuned
  evalstream compare prompts:plain prompts:stepwise
  evalstream compare my-sft@0 my-sft@200
  evalstream compare baseline candidate --fail-on-regression --tolerance 0.01

exit status: 0; with --fail-on-regression, 1 for a regression, and 2 if the runs cannot be checked."""


def main(argv: list[str]) -> int:
    parser = Parser("compare", _ABOUT, _EXAMPLES)
    parser.add_argument("a", metavar="A", help="the baseline")
    parser.add_argument("b", metavar="B", help="what is compared with it; differences are B minus A")
    parser.add_argument("--json", action="store_true", help="print JSON, with every task that flipped")
    parser.add_argument("--flips", metavar="N", type=number(int, 0), default=10, help="tasks to list each way (10)")
    gate = parser.add_argument_group("for CI")
    gate.add_argument("--fail-on-regression", action="store_true", help="fail on a significant drop in any source")
    gate.add_argument("--tolerance", metavar="X", type=number(float, 0), help="let a drop of at most X pass (0)")
    gate.add_argument(
        "--min-overlap", metavar="X", type=number(float, 0, 1), help="the share of tasks that must pair up (0.9)"
    )
    flags = parser.read(argv)
    if not flags.fail_on_regression and (flags.tolerance is not None or flags.min_overlap is not None):
        raise ConfigError("--tolerance and --min-overlap take effect only with --fail-on-regression")
    a, b = read_side(flags.a), read_side(flags.b)
    pairs = pair_up(a, b)
    if flags.json:
        print(json.dumps(_as_json(a, b, pairs), indent=2))
    else:
        _print(a, b, pairs, flags.flips)
    if not flags.fail_on_regression:
        return 0
    if reasons := list(refusals(a, b, pairs, 0.9 if flags.min_overlap is None else flags.min_overlap)):
        raise ConfigError("cannot check for a regression:\n  " + "\n  ".join(reasons))
    tolerance = flags.tolerance or 0.0
    dropped = {name: pair.comparison for name, pair in pairs.items() if is_regression(pair.comparison, tolerance)}
    for name, found in dropped.items():
        say(f"Regression: {name} changed by {_signed(found.difference)} (p {_p(found.p_value)})")
    for name, pair in pairs.items():
        if (found := pair.comparison).verdict == "too few tasks":
            say(f"Warning: {name} changed by {_signed(found.difference)}, on too few tasks to tell whether by chance")
    if not dropped:
        say(f"No significant drop beyond the tolerance of {tolerance:g}.")
    return 1 if dropped else 0


def _as_json(a: Side, b: Side, pairs: dict[str, Pair]) -> dict[str, Any]:
    sides = {
        label: {"run": str(side.run.path), "step": side.step, "unpaired_sources": unpaired(side, other)}
        for label, side, other in (("a", a, b), ("b", b, a))
    }
    sources = {
        name: msgspec.to_builtins(pair.comparison) | {"config": pair.settings.config} for name, pair in pairs.items()
    }
    return {"version": FORMAT_VERSION, **sides, "sources": sources}


def _print(a: Side, b: Side, pairs: dict[str, Pair], flips: int) -> None:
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
    if found.verdict == "no clear difference":
        return f"no clear difference; B may be anywhere from {abs(low):.3f} worse to {abs(high):.3f} better."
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
