"""Model servers with limits, as pure state machines: the mock runs them on the clock, the tests in virtual time.

`offer` takes a request or refuses it, `advance` returns the requests that are finished by then, and `metrics` is
the `/metrics` page, if there is one.
"""

import heapq
import itertools
import random
from collections import deque
from dataclasses import dataclass
from typing import Any


class Api:
    """A token bucket in front of replies that take `latency`, give or take a half. It has no `/metrics`."""

    def __init__(self, rate: float, burst: float, latency: float, retry_after: float = 1) -> None:
        self.rate = rate
        self.burst = burst
        self.latency = latency
        self.retry_after = retry_after
        self._tokens = burst
        self._filled_at = 0.0
        self._due: list[tuple[float, int, Any]] = []
        self._order = itertools.count()
        self._random = random.Random(0)

    def offer(self, now: float, request: Any) -> bool:
        self._tokens = min(self.burst, self._tokens + (now - self._filled_at) * self.rate)
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        due = now + self.latency * self._random.uniform(0.5, 1.5)
        heapq.heappush(self._due, (due, next(self._order), request))
        return True

    def advance(self, now: float) -> list[Any]:
        finished = []
        while self._due and self._due[0][0] <= now:
            finished.append(heapq.heappop(self._due)[2])
        return finished

    def metrics(self) -> str | None:
        return None


@dataclass(slots=True)
class _Sequence:
    request: Any
    blocks: int
    final_blocks: int


class Engine:
    """Continuous batching over a KV cache, with vLLM's gauges.

    Each step adds a block to every running sequence, and takes a fixed time plus a little for each. When the cache
    overflows, the newest sequence is preempted, and its blocks must be computed again. So too few requests waste
    the fixed time, and too many waste prefill. After `halve_after` replies, half of the cache is lost.
    """

    PROMPT_BLOCKS = 8
    REPLY_BLOCKS = (10, 50)
    STEP_SECONDS = 0.012
    DECODE_SECONDS = 0.00008
    PREFILL_SECONDS = 0.00025

    def __init__(self, blocks: int, halve_after: int | None = None, slots: int = 1024, slowness: float = 1) -> None:
        self.blocks = blocks
        self.preemptions = 0
        self._halve_after = halve_after
        self._slots = slots
        self._slowness = slowness
        self._running: list[_Sequence] = []
        self._waiting: deque[_Sequence] = deque()
        self._used = 0
        self._replies = 0
        self._step_ends = 0.0
        self._random = random.Random(0)

    def offer(self, now: float, request: Any) -> bool:
        if not self._running and not self._waiting:
            self._step_ends = now
        length = self.PROMPT_BLOCKS + self._random.randint(*self.REPLY_BLOCKS)
        self._waiting.append(_Sequence(request, self.PROMPT_BLOCKS, length))
        return True

    def advance(self, now: float) -> list[Any]:
        finished: list[Any] = []
        while (self._running or self._waiting) and self._step_ends <= now:
            finished += self._finish_step()
            self._step_ends += self._begin_step() * self._slowness
        return finished

    def metrics(self) -> str | None:
        figures = {
            "kv_cache_usage_perc": self._used / self.blocks,
            "num_requests_running": len(self._running),
            "num_requests_waiting": len(self._waiting),
            "num_preemptions_total": self.preemptions,
        }
        return "".join(f'vllm:{name}{{engine="0",model_name="mock"}} {value}\n' for name, value in figures.items())

    def _finish_step(self) -> list[Any]:
        done = [sequence for sequence in self._running if sequence.blocks == sequence.final_blocks]
        self._running = [sequence for sequence in self._running if sequence.blocks < sequence.final_blocks]
        self._used -= sum(sequence.blocks for sequence in done)
        self._replies += len(done)
        if self._halve_after is not None and self._replies >= self._halve_after:
            self.blocks, self._halve_after = self.blocks // 2, None
        return [sequence.request for sequence in done]

    def _begin_step(self) -> float:
        running, waiting, prefill = self._running, self._waiting, 0
        while self._used + len(running) > self.blocks:
            waiting.appendleft(running.pop())
            self._used -= waiting[0].blocks
            self.preemptions += 1
        while waiting and len(running) < self._slots and self._used + waiting[0].blocks + len(running) < self.blocks:
            running.append(waiting.popleft())
            self._used += running[-1].blocks
            prefill += running[-1].blocks
        for sequence in running:
            sequence.blocks += 1
        self._used += len(running)
        return self.STEP_SECONDS + self.DECODE_SECONDS * len(running) + self.PREFILL_SECONDS * prefill
