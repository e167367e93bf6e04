"""Retry delays, and the spacing of calls to an endpoint."""

import asyncio
import random
import time

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0


def backoff(failures: int) -> float:
    """Seconds to wait before a retry. It doubles, with jitter so that calls which failed together spread out."""
    return float(min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(failures - 1, 16)) * random.uniform(0.5, 1.0))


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
