"""The current episode, for the hooks that are called from inside verifiers' code."""

import asyncio
import contextvars
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evalstream import Endpoint, Episode, EpisodeError
from evalstream.episode import PhaseName

E = TypeVar("E", bound=Exception)


class VerifiersError(EpisodeError):
    """The verifiers environment failed, or asked for what cannot be given."""


@dataclass
class EpisodeContext:
    episode: Episode | None
    """None for what all episodes share, such as tool servers."""
    seat: str
    """Whose sandbox is used."""
    on_host: bool
    """The config has accepted that the model's code runs unconfined."""
    sandbox_due: PhaseName | None = None
    """The phase before which the sandbox must be up."""
    in_container: bool = False
    """The task has a container to itself, and its commands start in that container's working folder."""
    judge: Endpoint | None = None
    programs: set[asyncio.Task[Any]] = field(default_factory=set)
    runtimes: int = 0
    """How many have been started."""
    failure: Exception | None = None

    def fail(self, error: E) -> E:
        """Record an error, and return it. The episode raises it at its end, even if a reward function caught it."""
        self.failure = self.failure or error
        return error


current: contextvars.ContextVar[EpisodeContext | None] = contextvars.ContextVar("episode_context", default=None)
