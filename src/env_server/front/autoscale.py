"""Decides when a pool needs more workers. Pure."""

from collections import deque
from typing import NamedTuple

from env_server.ipc.worker_status import StatusSnapshot

_WINDOW_SECONDS = 1.0  # a few times what a worker costs to start
_SATURATED = 0.7  # the share of the window that is spent in episodes' code
# CPU for each message. Our own handling takes a tenth of this; below it the orchestrator is the bottleneck.
_HEAVY_CPU_SECONDS = 0.001
_HEAVY_BLOCK_SECONDS = 0.05  # more than a crowded machine keeps a light step waiting, on average
_GROWTH = 4
BYTES_PER_MESSAGE = 1 << 14  # so many bytes, as of an image, cost every process about as much as one more message


class _Sample(NamedTuple):
    at: float
    held: float
    cpu: float
    messages: int


class WorkerLoad:
    """Tells from samples of a worker's status whether its episodes queue behind one another's code."""

    def __init__(self) -> None:
        self.overloaded = False
        self.blocked = False
        """One step has held the event loop for the whole window."""
        self.messages = 0
        """How many it has sent so far, with large ones counted by their size."""
        self._samples: deque[_Sample] = deque()

    def feed(self, now: float, snapshot: StatusSnapshot) -> None:
        step = now - snapshot.since if snapshot.dispatch else 0.0
        samples, last = self._samples, _Sample(now, snapshot.held + step, snapshot.cpu, self.messages)
        samples.append(last)
        while len(samples) > 1 and now - samples[1].at >= _WINDOW_SECONDS:
            samples.popleft()
        seconds, held, cpu, count = (new - old for new, old in zip(last, samples[0], strict=True))
        # CPU outside steps and episodes' threads is the loading of tasks, which every new worker would repeat.
        saturated = max(held, cpu if snapshot.threaded else 0.0) >= _SATURATED * seconds
        heavy = cpu >= _HEAVY_CPU_SECONDS * count or held >= _HEAVY_BLOCK_SECONDS * count
        self.overloaded = seconds >= _WINDOW_SECONDS and saturated and heavy
        self.blocked = step >= _WINDOW_SECONDS


def wanted_workers(loads: list[WorkerLoad], assigned: int, most: int) -> int:
    """Return the size that a pool should have. It grows only when every worker is overloaded."""
    if not all(load.overloaded for load in loads):
        return len(loads)
    return max(len(loads), min(len(loads) * _GROWTH, assigned, most))
