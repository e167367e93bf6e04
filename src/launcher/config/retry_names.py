"""Doubts about the names in `retries.include`. Pure.

A taskset can raise an `EpisodeError` of any name, at any time, so a name that is not ours is never refused.
"""

import builtins
import difflib
import re
from collections.abc import Iterator

from evalstream.errors import nearest
from evalstream.results.tally import SourceTally
from orchestrator.source import Source

_OURS = (
    "CheckerError", "EndpointBlocked", "EpisodeError", "GaveUp", "GoldError", "JudgeError", "PhaseTimeout",
    "PromptChanged", "ProviderError", "SandboxError", "ScoreError", "SeatLimit", "TasksetError", "TooLarge",
    "UnknownTask", "UnsupportedRequest", "VerifierError", "VerifiersError", "WorkerCrash",
)  # fmt: skip
_LIKENESS = 0.8  # of two names without the "Error" that most end in, however it is spelt


def warnings_before(source: Source) -> Iterator[str]:
    stems = {_stem(name): name for name in _OURS}
    for key, name in _not_ours(source):
        if isinstance(kind := getattr(builtins, name, None), type) and issubclass(kind, BaseException):
            yield f"{key} names {name!r}, but an exception that is no EpisodeError has the type 'TasksetError'"
        elif close := difflib.get_close_matches(_stem(name), stems, n=1, cutoff=_LIKENESS):
            yield f"{key} names {name!r}, which is none of evalstream's error types; did you mean {stems[close[0]]!r}?"


def warnings_after(source: Source, source_tally: SourceTally) -> Iterator[str]:
    """About a name that fitted no error, where there are errors that no name fitted."""
    listed = {name for seat in source.seats.values() for name in seat.config.retries.include}
    rows = source_tally.episodes.values() if listed and source_tally.errors else ()
    standing = {cell.error for row in rows for cell in row if cell and cell.error}
    for key, name in _not_ours(source):
        if name not in standing and (passed_over := standing - listed):
            yield f"{key} names {name!r}, which is not the type of any error left; {nearest(name, passed_over)}"


def _not_ours(source: Source) -> Iterator[tuple[str, str]]:
    for seat in source.seats.values():
        key = f"{source.name}: env.{seat.name}.retries.include"
        yield from ((key, name) for name in seat.config.retries.include if name not in _OURS)


def _stem(name: str) -> str:
    return re.sub(r"_|e[ro]{3,5}s?$", "", name.lower())
