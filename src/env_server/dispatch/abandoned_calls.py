"""Decides who is at fault when a taskset or its agent stops waiting for a reply, as with `asyncio.wait_for`.

The model call still finishes and is recorded. If the policy's model was itself too slow, the score stands. If our
queueing or retries, a judge or an opponent made the reply late, the episode is the error `GaveUp`.
"""

import asyncio
from collections.abc import Callable, Iterable

from evalstream.errors import EpisodeError

_SLACK_SECONDS = 1.0  # a shorter wait is a busy machine, or code that raced two requests and dropped the loser


class GaveUp(EpisodeError):
    """The wait for a reply was given up, and not because the policy was slow."""


class ReplyWait:
    """One caller's wait for the reply to a model request, which began at `began` on the clock `now`."""

    def __init__(self, seat: str, role: str, now: Callable[[], float], began: float) -> None:
        self._seat = seat
        self._role = role
        self._now = now
        self._began = began
        self._finished = asyncio.Event()
        self._model_seconds: float | None = None
        self._total_seconds = 0.0
        self.gave_up_after = 0.0
        """Seconds for which the caller waited in vain. 0 while it waits, and once it has the reply."""

    def give_up(self) -> None:
        self.gave_up_after = self._now() - self._began

    def finish(self, model_seconds: float | None) -> None:
        """Note that the reply has come, and took the model this long. None if there will be no reply."""
        self._model_seconds, self._total_seconds = model_seconds, self._now() - self._began
        self._finished.set()

    async def error(self) -> GaveUp | None:
        """If the caller gave up, wait for the reply, and return an error unless the policy was at fault."""
        if (waited := self.gave_up_after) <= _SLACK_SECONDS:
            return None
        await self._finished.wait()
        if (seconds := self._model_seconds) is None:
            return None
        if self._role != "policy":
            cause = "a slow judge or opponent is not held against the policy"
        elif seconds < waited and self._total_seconds - seconds > _SLACK_SECONDS:
            cause = f"the model needed {seconds:.1f} s, and the rest was queueing and retries"
        else:
            return None
        return GaveUp(
            f"the caller of seat {self._seat} stopped waiting for a reply after {waited:.1f} s; {cause}. "
            "A retry or a resume replays the reply at once."
        )


async def check_abandoned(waits: Iterable[ReplyWait]) -> GaveUp | None:
    """Let every abandoned call finish, so that a replay has its reply, and return the first error among them."""
    errors = [await wait.error() for wait in list(waits)]  # a copy, since a task that still runs may add more
    return next(filter(None, errors), None)
