"""A monotonic clock that stands still while this process is suspended. Every deadline that bears on a score uses it.

SIGSTOP, a cgroup freezer and a paused virtual machine give no notice. So a thread reads the clock ten times a second,
and a long gap between two readings is left out, but for the CPU time that the process used in it.
"""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 0.1
_GAP_SECONDS = 0.3  # a shorter gap is ordinary scheduling


class RunningClock:
    def __init__(self, read_wall: Callable[[], float], read_cpu: Callable[[], float]) -> None:
        self._read_wall = read_wall
        self._read_cpu = read_cpu
        self._reading = -math.inf, 0.0
        """When the clock was last checked for a gap, and the seconds left out until then. One tuple, for threads."""
        self._cpu = 0.0
        self._lock = threading.Lock()

    def forget_thread(self) -> None:
        """Have the next reading start a thread. A forked child does not inherit its parent's."""
        self._reading, self._lock = (-math.inf, self._reading[1]), threading.Lock()

    def now(self) -> float:
        read_at, suspended = self._reading
        if (now := self._read_wall()) - read_at < _TICK_SECONDS:
            return now - suspended
        with self._lock:
            (read_at, suspended), now, cpu = self._reading, self._read_wall(), self._read_cpu()
            if read_at == -math.inf:
                threading.Thread(target=self._tick, name="running-time", daemon=True).start()
            elif (gap := now - read_at) > _GAP_SECONDS:
                suspended += max(0.0, gap - _TICK_SECONDS - (cpu - self._cpu))
            self._reading, self._cpu = (now, suspended), cpu
            return now - suspended

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self.now()


_clock = RunningClock(time.monotonic, time.process_time)
os.register_at_fork(after_in_child=_clock.forget_thread)
now = _clock.now


class EventLoop(asyncio.SelectorEventLoop):
    """asyncio's own loop on this clock, so that no timeout on it expires because the process was suspended."""

    def time(self) -> float:
        return now()
