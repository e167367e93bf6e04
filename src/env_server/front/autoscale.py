"""When a source needs more workers, and which episodes may move to one. Pure."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from env_server.ipc.worker_status import StatusSnapshot

_WINDOW_SECONDS = 1.0  # a few times what a worker costs to start
_SATURATED = 0.7
# Our own handling of a message takes a tenth of this. Below it, a busy worker means a busy orchestrator too.
_HEAVY_CPU_SECONDS = 0.001
_HEAVY_BLOCK_SECONDS = 0.05  # more than a crowded machine keeps a light step waiting, on average
_GROWTH = 4
_CHEAP_REDO_SECONDS = 0.5
_MOST_MOVES = 3  # enough to follow a pool from 1 worker to 64


class _Sample(NamedTuple):
    at: float
    held: float
    cpu: float
    messages: int


class WorkerLoad:
    """Whether a worker's episodes have been queueing behind one another's code."""

    def __init__(self) -> None:
        self.strained = False
        self.blocked = False
        """One step has held it for the whole window."""
        self._samples: deque[_Sample] = deque()

    def feed(self, now: float, reading: StatusSnapshot, messages: int) -> None:
        step = now - reading.since if reading.dispatch else 0.0
        samples, last = self._samples, _Sample(now, reading.held + step, reading.cpu, messages)
        samples.append(last)
        while len(samples) > 1 and now - samples[1].at >= _WINDOW_SECONDS:
            samples.popleft()
        seconds, held, cpu, count = (new - old for new, old in zip(last, samples[0], strict=True))
        # CPU outside steps and episodes' threads is the loading of tasks, which every new worker would repeat.
        saturated = max(held, cpu if reading.threaded else 0.0) >= _SATURATED * seconds
        heavy = cpu >= _HEAVY_CPU_SECONDS * count or held >= _HEAVY_BLOCK_SECONDS * count
        self.strained = seconds >= _WINDOW_SECONDS and saturated and heavy
        self.blocked = step >= _WINDOW_SECONDS

    def reset(self) -> None:
        self.strained = False
        self._samples.clear()


@dataclass(slots=True)
class Assignment:
    """A dispatch or a survey that a worker has in hand."""

    id: int
    episode: str | None
    """The same in each of its dispatches. A survey has none."""
    handed: float
    """When it was last sent something to act on."""
    moves: int = 0
    awaited: int = 0
    """Model calls that have no answer yet."""
    redo: float = 0.0
    """Seconds of its own work, which a replay would repeat."""

    def is_underway(self, last_step: float) -> bool:
        """Otherwise it waits for the model, or for its turn on the worker."""
        return not self.awaited and last_step >= self.handed


def wanted_workers(gauges: list[WorkerLoad], jobs: int, most: int) -> int:
    if not all(gauge.strained for gauge in gauges):
        return len(gauges)
    return max(len(gauges), min(len(gauges) * _GROWTH, jobs, most))


def surplus(own: int, loads: list[int], lightest: int) -> int:
    """How many of its jobs a strained worker should give up. Only a wide gap is worth a replay."""
    return own - -(-sum(loads) // len(loads)) if own > 2 * lightest + 1 else 0


def choose_moves(waiting: Iterable[Assignment], count: int) -> list[Assignment]:
    cheap = (job for job in waiting if job.episode and job.redo < _CHEAP_REDO_SECONDS and job.moves < _MOST_MOVES)
    return sorted(cheap, key=lambda job: (job.moves, -job.handed))[: max(0, count)]
