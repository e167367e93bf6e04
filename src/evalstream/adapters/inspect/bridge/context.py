"""The current episode, for code that is called from inside Inspect's."""

import contextvars
import random
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evalstream import Episode, EpisodeError, Message

E = TypeVar("E", bound=Exception)


class InspectError(EpisodeError):
    """The Inspect task failed to give a score, or asked for what cannot be given."""


@dataclass
class SampleContext:
    episode: Episode
    has_judge: bool
    nonces: random.Random
    """Apart from the solver's draws, so that a grader's prompt does not depend on how many those were."""
    container: str = "default"
    """The name by which the task asks for its sandbox."""
    stands_in_for_host: bool = False
    """The task asked for Inspect's `local` sandbox."""
    replies: dict[str, tuple[dict[str, Any], Message]] = field(default_factory=dict)
    """By message id: how a reply reads after Inspect has parsed it, and the reply itself."""
    tool_results: dict[tuple[str, str], str] = field(default_factory=dict)
    """By message id and present text: the text on record."""
    failure: Exception | None = None

    def fail(self, error: E) -> E:
        """Note an error, and return it. The episode raises it at its end, even if a solver or scorer caught it."""
        self.failure = self.failure or error
        return error


current: contextvars.ContextVar[SampleContext] = contextvars.ContextVar("inspect_sample")
grading: contextvars.ContextVar[bool] = contextvars.ContextVar("inspect_grading", default=False)
"""A scorer is running, also where a solver has called it."""
draws: contextvars.ContextVar[random.Random | None] = contextvars.ContextVar("inspect_draws", default=None)
"""Where unseeded random draws come from: the episode, or a fixed seed while the task is built."""
