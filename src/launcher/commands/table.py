"""`table`: runs by sources, with averages and with differences from a baseline."""

from launcher.commands.parser import Parser
from launcher.commands.run_arguments import RUN_HELP
from launcher.results.table_formats import FORMATS, print_json, print_terminal
from launcher.results.table_runs import name_runs, read_table

_ABOUT = """Print runs by sources: scores with 95% intervals, an average for each `group`, and one overall.

A cell that is incomplete, or was measured on other tasks or by another judge, is marked and never averaged in."""

_EXAMPLES = """examples:
  evalstream table outputs/my-sweep
  evalstream table base sft dpo --baseline base
  evalstream table outputs --format md"""


def main(argv: list[str]) -> int:
    parser = Parser("table", _ABOUT, _EXAMPLES)
    parser.add_argument("runs", metavar="RUN", nargs="+", help=f"{RUN_HELP}; or a folder of runs, such as a sweep's")
    parser.add_argument("--baseline", metavar="RUN", help="add each run's paired differences from this one")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--format", choices=FORMATS, help="default: aligned text for a terminal")
    either.add_argument("--json", action="store_true", help="print JSON, with p-values")
    flags = parser.read(argv)
    table = read_table(*name_runs(flags.runs, flags.baseline))
    if flags.json:
        print_json(table)
    else:
        FORMATS.get(flags.format, print_terminal)(table)
    return 0
