"""Retry delays, and the spacing of calls and probes to an endpoint."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0


def backoff(failures: int) -> float:
    """Seconds to wait before a retry. It doubles, with jitter so that calls which failed together spread out."""
    return float(min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(failures - 1, 16)) * random.uniform(0.5, 1.0))


class SharedCheck:
    """Runs a check for many calls at once: those that ask while it runs get the same answer."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._runs = 0
        self._answer = False

    async def run(self, check: Callable[[], Awaitable[bool]]) -> bool:
        runs = self._runs
        async with self._lock:
            if self._runs == runs:
                self._answer = await check()
                self._runs += 1
            return self._answer


class Pacer:
    """Makes calls wait their turn. All calls to an endpoint share one."""

    def __init__(self) -> None:
        self.spacing = 0.0
        """Seconds between calls, as configured."""
        self.adaptive_spacing = 0.0
        """Seconds between calls, as adaptive concurrency asks for now. The larger of the two applies."""
        self._held_until = 0.0
        self._next_call = 0.0
        self._queue = asyncio.Lock()

    @property
    def is_held(self) -> bool:
        return self._held_until > time.monotonic()

    def hold(self, seconds: float) -> None:
        """Let no call start for this long."""
        self._held_until = max(self._held_until, time.monotonic() + seconds)

    async def wait(self) -> None:
        if not (self.spacing or self.adaptive_spacing) and self._held_until <= time.monotonic():
            return
        async with self._queue:
            while (delay := max(self._held_until, self._next_call) - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            # Up to 5 ms of lateness is made up for, or late timers would keep a high rate from being reached.
            self._next_call = max(self._next_call, time.monotonic() - 0.005) + max(self.spacing, self.adaptive_spacing)
