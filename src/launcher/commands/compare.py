"""`compare`: whether two runs, sources or steps really differ."""

import json

from evalstream.errors import ConfigError
from launcher.commands.parser import Parser, number
from launcher.results.comparison_report import as_json, check_regression, print_comparison
from launcher.results.pairing import pair_up, read_side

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
        print(json.dumps(as_json(a, b, pairs), indent=2))
    else:
        print_comparison(a, b, pairs, flags.flips)
    if not flags.fail_on_regression:
        return 0
    return check_regression(
        a, b, pairs, flags.tolerance or 0.0, 0.9 if flags.min_overlap is None else flags.min_overlap
    )
