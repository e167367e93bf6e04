"""argparse for the commands that have no config, with errors and spellings like those of `eval`."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn

from evalstream.errors import ConfigError, nearest


class _Once(argparse.Action):
    """Refuses a repeated flag. Otherwise `--source a --source b` would silently export b alone."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        if flag and getattr(namespace, self.dest) not in (self.default, values):
            parser.error(f"{flag} can be given only once")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, epilog: str = "") -> None:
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
        words = [flag.replace("_", "-") + equals + rest for flag, equals, rest in parts]
        found, unknown = self.parse_known_intermixed_args(words)
        for flag in (word.partition("=")[0] for word in unknown if word.startswith("-")):
            raise ConfigError(f"there is no flag {flag}; {nearest(flag, self._option_string_actions)}")
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return found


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
