"""An env-server's workers: which one gets an episode, and what happens when one is busy, dies or hangs."""

import asyncio
import math
import sys
import time
from collections import deque
from collections.abc import Callable

from env_server.front import autoscale, crash_blame
from env_server.front.worker_handle import WorkerHandle
from evalstream.system.processes import describe_exit
from evalstream.wire import messages as wire

_ISOLATED_WORKERS = 8
_ISOLATED_IDLE_SECONDS = 5.0
_SHARED_IDLE_SECONDS = 60.0
_FAILED_STARTS = 5  # in a row; one may be a kill that had nothing to do with the taskset
_SLOW_START_SECONDS = 300.0  # beyond five times what the first worker took


class Pool:
    def __init__(self, spec: wire.ServerSpec, emit: Callable[[wire.ToClient], None]) -> None:
        self._spec = spec
        self._emit = emit
        self._least, self._most = spec.workers
        self._shared: list[WorkerHandle] = []
        self._isolated: list[WorkerHandle] = []
        self._awaiting_isolation: deque[wire.Dispatch] = deque()
        self._holders: dict[int, WorkerHandle] = {}
        self._moves: dict[str, int] = {}
        self._failed_starts = 0
        self._load_seconds = math.inf
        """What the first worker took to be ready."""
        self._watched = time.monotonic()
        self.greeting: asyncio.Future[wire.Welcome | wire.Refusal] = asyncio.get_running_loop().create_future()
        self.failure: asyncio.Future[wire.Refusal] = asyncio.get_running_loop().create_future()
        """Set once no worker can be had any more."""
        for _ in range(self._least):
            self._start(self._shared)

    def submit(self, message: wire.ToServer) -> None:
        if worker := self._holders.get(message.id):
            if not isinstance(message, wire.Dispatch | wire.Survey):
                worker.forward(message)
        elif isinstance(message, wire.Dispatch) and message.isolated:
            self._awaiting_isolation.append(message)
            self._isolate()
        elif isinstance(message, wire.Dispatch | wire.Survey):
            if self._shared:
                self._assign(min(self._shared, key=self._rank), message)
        elif isinstance(message, wire.Cancel):
            self._awaiting_isolation = deque(job for job in self._awaiting_isolation if job.id != message.id)

    def watch(self) -> None:
        """Called several times a second."""
        now, start_seconds = time.monotonic(), 5 * self._load_seconds + _SLOW_START_SECONDS
        for worker in [*self._shared, *self._isolated]:
            if self._group_of(worker) is None:  # the pool failed a moment ago
                continue
            if worker.process.poll() is not None:  # a child of its own may be holding its socket open
                self._replace(worker)
            elif worker.hangs() if worker.ready else now > worker.idle_since + start_seconds:
                self._replace(worker, hung=True)
            elif worker.ready and not worker.jobs:
                self._retire_if_idle(worker, now - worker.idle_since)
        if self._most > 1:
            self._balance(now, now - self._watched)
        self._watched = now

    def close(self) -> None:
        workers, self._shared, self._isolated = [*self._shared, *self._isolated], [], []
        for worker in workers:
            worker.end()

    def _rank(self, worker: WorkerHandle) -> tuple[bool, int]:
        # In a fixed pool, one that is still starting takes its share, or the first to be ready would get all.
        starting = not worker.ready and self._least < self._most
        return starting or worker.gauge.blocked, len(worker.jobs)

    def _group_of(self, worker: WorkerHandle) -> list[WorkerHandle] | None:
        return next((group for group in (self._shared, self._isolated) if worker in group), None)

    def _start(self, group: list[WorkerHandle]) -> WorkerHandle:
        group.append(WorkerHandle(self._spec, self._receive, self._replace))
        return group[-1]

    def _assign(self, worker: WorkerHandle, job: wire.Dispatch | wire.Survey) -> None:
        episode = job.seed if isinstance(job, wire.Dispatch) else None
        self._holders[job.id] = worker
        worker.jobs[job.id] = autoscale.Assignment(job.id, episode, time.monotonic(), self._moves.get(episode or "", 0))
        worker.send(job)

    def _release(self, worker: WorkerHandle, number: int) -> autoscale.Assignment:
        del self._holders[number]
        if len(worker.jobs) == 1:
            worker.idle_since = time.monotonic()
        return worker.jobs.pop(number)

    def _isolate(self) -> None:
        while self._awaiting_isolation and not self.failure.done():
            worker = next((worker for worker in self._isolated if not worker.jobs), None)
            if worker is None and len(self._isolated) >= _ISOLATED_WORKERS:
                return
            self._assign(worker or self._start(self._isolated), self._awaiting_isolation.popleft())

    def _retire_if_idle(self, worker: WorkerHandle, seconds: float) -> None:
        if worker in self._isolated and seconds > _ISOLATED_IDLE_SECONDS:
            self._isolated.remove(worker)
            worker.end()
        elif worker in self._shared[self._least :] and seconds > _SHARED_IDLE_SECONDS:
            self._shared.remove(worker)
            worker.end()
            _say(f"Ended an idle worker; {len(self._shared)} left")

    def _balance(self, now: float, seconds: float) -> None:
        ready = [worker for worker in self._shared if worker.ready]
        for worker in ready:
            worker.measure(now, seconds)
        loads = [len(worker.jobs) for worker in ready]
        if takers := [len(worker.jobs) for worker in ready if not worker.gauge.strained]:
            # While others are starting, the first to be ready would take their shares too.
            if all(worker.ready or now > worker.idle_since + 2 * self._load_seconds for worker in self._shared):
                for worker in ready:
                    if worker.gauge.strained:
                        self._move_from(worker, autoscale.surplus(len(worker.jobs), loads, min(takers)))
        elif ready and len(ready) == len(self._shared):
            wanted = autoscale.wanted_workers([worker.gauge for worker in ready], sum(loads), self._most)
            if wanted > len(ready):
                _say(f"Episodes are queueing behind one another's code; growing to {wanted} workers")
            for _ in range(wanted - len(ready)):
                self._start(self._shared)

    def _move_from(self, worker: WorkerHandle, count: int) -> None:
        """An episode moves by being lost: its client dispatches it again, and its replies are replayed."""
        if count <= 0 or not (jobs := autoscale.choose_moves(worker.waiting(), count)):
            return
        _say(f"Moving {len(jobs)} episodes off worker {worker.process.pid}")
        worker.gauge.reset()
        for job in jobs:
            self._release(worker, job.id)
            self._moves[job.episode or ""] = job.moves + 1
            worker.send(wire.Cancel(job.id))
            self._emit(wire.Lost(job.id, "was too busy for it", "other"))

    def _receive(self, worker: WorkerHandle, message: wire.ToClient) -> None:
        if job := worker.jobs.get(message.id):
            self._emit(message)
            if isinstance(message, wire.Ask):
                job.awaited += 1
            elif isinstance(message, wire.Done | wire.Tasks | wire.Refusal):
                self._moves.pop(self._release(worker, message.id).episode or "", None)
                self._isolate()
        elif message.id == 0 and isinstance(message, wire.Welcome | wire.Refusal):
            self._greet(worker, message)

    def _greet(self, worker: WorkerHandle, greeting: wire.Welcome | wire.Refusal) -> None:
        if isinstance(greeting, wire.Welcome) and not self.greeting.done():
            self._load_seconds = time.monotonic() - worker.idle_since
            self.greeting.set_result(greeting)
        if isinstance(greeting, wire.Refusal):
            self._replace(worker, refusal=greeting)
        elif greeting != self.greeting.result():
            self._replace(worker, refusal=wire.Refusal(0, "the taskset's code changed while it was being served"))
        else:
            worker.ready, worker.idle_since, self._failed_starts = True, time.monotonic(), 0

    def _replace(self, worker: WorkerHandle, hung: bool = False, refusal: wire.Refusal | None = None) -> None:
        if (group := self._group_of(worker)) is None:
            return
        group.remove(worker)
        status, reading = worker.end(wait=0 if hung or refusal else 0.5)
        cause = "hung" if hung else "could not load the taskset" if refusal else describe_exit(status)
        if refusal is None:  # a refusal is shown below, or by whoever is told of the failure
            _say(f"Worker {worker.process.pid} {cause}" + (f", with {len(worker.jobs)} in hand" if worker.jobs else ""))
        notices: list[wire.ToClient]
        if not worker.ready:
            notices = [wire.Lost(job, cause, "other") for job in worker.jobs]
            self._failed_starts += 1
            if hung or self._failed_starts >= _FAILED_STARTS or (not self.greeting.done() and (status or 0) > 0):
                trace = f"Its process {cause}."
                refusal = refusal or wire.Refusal(0, "the taskset failed on import", traceback=trace)
        elif hung:
            notices = crash_blame.after_hang(reading, worker.jobs, time.monotonic())
        else:
            notices = crash_blame.after_death(reading, worker.jobs, cause)
        for notice in notices:
            self._release(worker, notice.id)
            self._emit(notice)
        if refusal is None:
            if group is self._shared:
                self._start(group)
            self._isolate()
        elif group is self._shared and self.greeting.done() and group:
            # Editing the taskset's file during a run must not stop the workers that have the right code.
            self._most = len(group)
            self._least = min(self._least, self._most)
            _say(f"Staying at {len(group)} workers, as {refusal.message}")
        else:
            for future in (self.greeting, self.failure):
                if not future.done():
                    future.set_result(refusal)
            self.close()


def _say(text: str) -> None:
    print(text, file=sys.stderr)
