"""The arguments that the commands which read runs share: the run, and which of its episodes."""

import sys
import typing

from evalstream.store.records import Stop
from launcher.commands.parser import Parser, number

RUN_HELP = "a run folder, or the name of one in outputs/"


def add_filters(parser: Parser) -> None:
    group = parser.add_argument_group("which episodes")
    group.add_argument("--source", metavar="NAME", help="those of one source")
    group.add_argument("--step", metavar="N", type=int, help="those of one step of an online run")
    group.add_argument("--status", choices=["scored", "error", "unfinished"], help="default: scored and error")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--passed", action="store_const", const=True, help="those that passed")
    either.add_argument("--failed", action="store_const", const=False, dest="passed", help="scored, but did not pass")
    group.add_argument("--min-reward", metavar="X", type=number(float))
    group.add_argument("--max-reward", metavar="X", type=number(float))
    group.add_argument("--stop", choices=typing.get_args(Stop), action="append", help="how it ended; may be repeated")
    group.add_argument("--unparsed", action="store_true", help="those from whose reply no answer could be read")
    group.add_argument("--tag", action="append", default=[], help="such as subject=algebra; all must hold")
    group.add_argument("--limit", metavar="N", type=number(int, 1, sys.maxsize), help="only the first N")
