"""Splitting a command line into files, words and dotted flags."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from evalstream.errors import ConfigError

Arity = Literal["value", "switch", "optional", "unknown"]

_NUMBER = re.compile(r"-\.?\d")
_BOOLEANS = ("true", "false")


@dataclass
class Flag:
    spelling: str
    key: str
    value: str | bool


@dataclass
class Arguments:
    files: list[Path] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    """The config keys given to `evaluate`, as one table."""

    def take(self, *keys: str) -> str | bool | None:
        """Remove the flags with these keys, and return the last one's value."""
        taken = [flag for flag in self.flags if flag.key.replace("-", "_") in keys]
        self.flags = [flag for flag in self.flags if flag not in taken]
        return taken[-1].value if taken else None


def split(argv: Sequence[str], arity: Callable[[str], Arity], short: Mapping[str, str]) -> Arguments:
    """Split a command line. `arity` says whether a flag needs a value, and `short` gives each letter's key."""
    found, rest = Arguments(), list(argv)
    while rest:
        token = rest.pop(0)
        if token.startswith("@"):
            if token == "@" and not rest:
                raise ConfigError("@ needs a config file after it")
            found.files.append(Path(token[1:] or rest.pop(0)))
        elif not token.startswith("-") or token == "-":
            found.words.append(token)
        else:
            found.flags.append(_flag(token, rest, arity, short))
    return found


def _flag(token: str, rest: list[str], arity: Callable[[str], Arity], short: Mapping[str, str]) -> Flag:
    if token.startswith("--"):
        spelling, equals, value = token.partition("=")
        key = spelling[2:]
    else:
        spelling, value = token[:2], token[2:].removeprefix("=")
        if spelling[1] not in short:
            raise ConfigError(f"there is no flag {spelling}; see --help")
        key, equals = short[spelling[1]], value
    if equals:
        return Flag(spelling, key, value)
    if key.startswith(("no-", "no_")):
        return Flag(spelling, key[3:], False)
    kind, following = arity(key), rest[0] if rest else None
    # With an underscore it may be a key itself, as in --sampling.extra_body.no_repeat_ngram_size.
    if ".no-" in key or (".no_" in key and kind == "unknown"):
        return Flag(spelling, re.sub(r"\.no[-_]", ".", key, count=1), False)
    if kind == "switch":
        given = following is not None and following.lower() in _BOOLEANS
        return Flag(spelling, key, rest.pop(0).lower() == "true" if given else True)
    names_file = following == "@" or (kind != "value" and (following or "").startswith("@"))
    if following is not None and not names_file and not _is_flag(following):
        return Flag(spelling, key, rest.pop(0))
    if kind == "value":
        raise ConfigError(f"{spelling} needs a value")
    return Flag(spelling, key, True)


def _is_flag(token: str) -> bool:
    return token.startswith("-") and len(token) > 1 and " " not in token.partition("=")[0] and not _NUMBER.match(token)
