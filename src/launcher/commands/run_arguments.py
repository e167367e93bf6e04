"""The arguments that the commands which read runs share: the run, and which of its episodes."""

import argparse
import math
import sys
import typing
from collections.abc import Callable
from typing import Any, NoReturn

from evalstream.errors import ConfigError
from evalstream.store.records import Stop

RUN_HELP = "a run folder, or the name of one in outputs/"


class _Once(argparse.Action):
    """Refuses a repeated flag. Otherwise `--source a --source b` would silently export b alone."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        if flag and getattr(namespace, self.dest) not in (self.default, values):
            parser.error(f"{flag} can be given only once")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, epilog: str) -> None:
        super().__init__(
            f"evalstream {command}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see `{self.prog} --help`")

    def read(self, argv: list[str]) -> argparse.Namespace:
        """Parse a command line in which, as in `eval`, a flag's words may be joined by - or _."""
        parts = (word.partition("=") if word.startswith("--") else ("", "", word) for word in argv)
        return self.parse_intermixed_args([flag.replace("_", "-") + equals + rest for flag, equals, rest in parts])


def number(kind: type[float] | type[int], least: float = -math.inf, most: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a number within bounds."""

    def read(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            limits = f" from {least:g}" * (least > -math.inf) + f" to {most:g}" * (most < math.inf)
            raise argparse.ArgumentTypeError(f"should be a {'whole ' * (kind is int)}number{limits}, not {text!r}")
        return value

    return read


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
