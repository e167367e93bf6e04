"""Warnings about names in `retries.include` and `retries.rules` that match no error.

A taskset can raise an `EpisodeError` of any name, at any time, so no name is refused.
"""

import builtins
from collections.abc import Iterator

from evalstream.errors import nearest
from evalstream.results.tally import SourceTally
from orchestrator.source import Source

_OURS = (
    "AgentDidNotStart",
    "CheckerError", "ContentFiltered", "EndpointBlocked", "EpisodeError", "GaveUp", "GoldError", "JudgeError",
    "PhaseTimeout", "PromptChanged", "ProviderError", "SandboxError", "ScoreError", "SeatLimit", "TasksetError",
    "TooLarge", "UnknownTask", "UnsupportedRequest", "VerifierError", "VerifiersError", "WorkerCrash",
)  # fmt: skip


def warnings_before(source: Source) -> Iterator[str]:
    """Warn of the names of Python's own exceptions, which are never an error's type."""
    for key, name in _listed(source):
        if isinstance(kind := getattr(builtins, name, None), type) and issubclass(kind, BaseException):
            yield f"{key} names {name!r}, but an exception that is no EpisodeError has the type 'TasksetError'"


def warnings_after(source: Source, tally: SourceTally) -> Iterator[str]:
    """Warn of unknown names that match no remaining error, if errors remain that no name matches."""
    listed = list(_listed(source))
    rows = tally.episodes.values() if listed and tally.errors else ()
    remaining = {episode.error for row in rows for episode in row if episode and episode.error}
    unmatched = remaining - {name for _, name in listed}
    for key, name in listed if unmatched else ():
        if name not in remaining and name not in _OURS:
            yield f"{key} names {name!r}, which is not the type of any error left; {nearest(name, unmatched)}"


def _listed(source: Source) -> Iterator[tuple[str, str]]:
    for seat in source.seats.values():
        key = f"{source.name}: env.{seat.name}.retries"
        yield from ((f"{key}.include", name) for name in seat.config.retries.include)
        yield from ((f"{key}.rules", rule.type) for rule in seat.config.retries.rules if rule.type)
