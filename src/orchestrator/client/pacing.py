"""When an endpoint may next be called. All calls to it share one of these."""

import asyncio
import random
import time

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 30.0


def backoff(failures: int) -> float:
    """The one retry policy: doubling, with jitter so that calls which failed together do not return together."""
    return float(min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(failures - 1, 16)) * random.uniform(0.5, 1.0))


class Pacer:
    def __init__(self) -> None:
        self.spacing = 0.0
        """Seconds between calls, as configured."""
        self.adaptive_spacing = 0.0
        """The same, as the adaptive cap asks for now. The wider counts."""
        self._held_until = 0.0
        self._next_call = 0.0
        self._queue = asyncio.Lock()

    def hold(self, seconds: float) -> None:
        self._held_until = max(self._held_until, time.monotonic() + seconds)

    async def wait(self) -> None:
        if not (self.spacing or self.adaptive_spacing) and self._held_until <= time.monotonic():
            return
        async with self._queue:
            while (delay := max(self._held_until, self._next_call) - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            # A little credit, so that timer lateness does not eat into a high rate.
            self._next_call = max(self._next_call, time.monotonic() - 0.005) + max(self.spacing, self.adaptive_spacing)
