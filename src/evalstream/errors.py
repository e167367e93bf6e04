"""The exceptions of runs and episodes, and helpers for their messages."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Literal

Limit = Literal["max_turns", "max_tokens", "context", "timeout", "filtered"]


class ConfigError(Exception):
    """Bad usage, config or data. The command prints the message alone and exits with 2.

    `key` is the dotted config key at fault, where there is one; the launcher adds the file that set it.
    """

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class LimitReached(Exception):
    """The policy used up its turns, tokens, context or time, or was filtered. Uncaught, the episode scores 0."""

    def __init__(self, stop: Limit) -> None:
        super().__init__(f"the episode reached its limit: {stop}")
        self.stop: Limit = stop


class EpisodeError(Exception):
    """A failure that is not the policy's. The episode gets no score and stays owed.

    The subclass's name is the error's type in the summary and in `retries.include`. Unlike other exceptions,
    one raised inside a tool ends the episode and is not shown to the model.
    """


def nearest(name: str, valid: Iterable[str]) -> str:
    """A hint to append to a message about an unknown name."""
    names = sorted(valid)
    import difflib

    if close := difflib.get_close_matches(name, names, n=1, cutoff=0.5):
        return f"did you mean {close[0]!r}?"
    if not names:
        return "there are none to choose from"
    return f"choose from {first_few(names)}"


def first_few(items: Sequence[object], most: int = 20) -> str:
    """A list for a message, cut short if it is long."""
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


@contextlib.contextmanager
def explain_os_errors(failure: str) -> Iterator[None]:
    """Turn an OSError into a ConfigError that says `failure`, and then the system's reason."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{failure}: {error.strerror or error}") from None


@contextlib.contextmanager
def explain_import_errors(name: str, key: str = "") -> Iterator[None]:
    """Turn whatever a user's module raises on import into a ConfigError that names it."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{name} failed on import: {type(error).__name__}: {error}", key) from None


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module.partition(".")[0]:
            raise
        raise ConfigError(
            f"{module} is not installed; it comes with the `{extra}` extra. In a checkout of evalstream, "
            f"use `uv run --extra {extra} ...` or `pip install '.[{extra}]'`."
        ) from None
