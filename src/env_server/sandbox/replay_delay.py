"""On a replay, gives a sandbox's background jobs the time that they had while the model was thinking."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from env_server.dispatch.clock import Clock
from evalstream.system import running_time

_POLL_SECONDS = 1.0
_SLACK_SECONDS = 0.05


class ReplayDelay:
    """A replayed turn is instant but charged its recorded time, which puts the episode's clock ahead."""

    def __init__(self, clock: Clock, is_busy: Callable[[], Awaitable[bool]]) -> None:
        self._clock = clock
        self._is_busy = is_busy
        self.note()

    def note(self) -> None:
        """Note the time on both clocks. Call it when a command ends."""
        self._phase, self._spent = self._clock.phase, self._clock.limit - self._clock.left()
        self._at = running_time.now()

    async def catch_up(self) -> None:
        """Wait until real time has caught up with the episode's clock, or the sandbox is idle."""
        clock = self._clock
        if clock.phase != self._phase:
            return
        seconds = clock.limit - clock.left() - self._spent - (running_time.now() - self._at)
        if seconds > _SLACK_SECONDS:
            with clock.paused(), contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while await self._is_busy():
                        await asyncio.sleep(_POLL_SECONDS)
