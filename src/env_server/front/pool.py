"""An env-server's workers: which one gets an episode, and what happens when one is busy, dies or hangs."""

import asyncio
import math
import sys
from collections import deque
from collections.abc import Callable

from env_server.front import autoscale, crash_blame
from env_server.front.worker_handle import WorkerHandle
from evalstream.system import running_time
from evalstream.system.processes import describe_exit
from evalstream.wire import messages as wire

_ISOLATED_WORKERS = 8
_ISOLATED_IDLE_SECONDS = 5.0
_SHARED_IDLE_SECONDS = 60.0
_STOPPED_SECONDS = 30.0  # a worker that is stopped alone for longer may never be continued
_FAILED_STARTS = 5  # in a row; one may be a kill that had nothing to do with the taskset
_SLOW_START_SECONDS = 300.0  # beyond five times what the first worker took


class Pool:
    """Shared workers run many episodes each. An isolated worker runs one that is suspected of crashing others."""

    def __init__(self, spec: wire.ServerSpec, emit: Callable[[wire.ToClient], None]) -> None:
        self._spec = spec
        self._emit = emit
        self._least, self._most = spec.workers
        self._shared: list[WorkerHandle] = []
        self._isolated: list[WorkerHandle] = []
        self._awaiting_isolation: deque[wire.Dispatch] = deque()
        self._holders: dict[int, WorkerHandle] = {}
        self._failed_starts = 0
        self._load_seconds = math.inf
        """How long the first worker took to be ready."""
        self.greeting: asyncio.Future[wire.Welcome | wire.Refusal] = asyncio.get_running_loop().create_future()
        """The first worker's description of the taskset, or why it could not load it."""
        self.failure: asyncio.Future[wire.Refusal] = asyncio.get_running_loop().create_future()
        """Set once no worker can be started any more."""
        for _ in range(self._least):
            self._start(self._shared)

    def submit(self, message: wire.ToServer) -> None:
        """Give a new dispatch or survey to a worker, or pass a message on to the worker that has its id."""
        if worker := self._holders.get(message.id):
            if not isinstance(message, wire.Opening):
                worker.send(message)
        elif isinstance(message, wire.Dispatch) and message.isolated:
            self._awaiting_isolation.append(message)
            self._assign_isolated()
        elif isinstance(message, wire.Opening):
            if self._shared:
                self._assign(min(self._shared, key=self._rank), message)
        elif isinstance(message, wire.Cancel):
            self._awaiting_isolation = deque(each for each in self._awaiting_isolation if each.id != message.id)

    def broadcast(self, message: wire.ToServer) -> None:
        for worker in [*self._shared, *self._isolated]:
            worker.send(message)

    def watch(self) -> None:
        """Replace dead and hung workers, end idle ones, and grow the pool. Call it several times a second."""
        now, start_seconds = running_time.now(), 5 * self._load_seconds + _SLOW_START_SECONDS
        for worker in [*self._shared, *self._isolated]:
            if self._group_of(worker) is None:  # the pool failed a moment ago
                continue
            if not worker.child.is_alive:  # a child of its own may be holding its socket open
                self._replace(worker)
                continue
            if worker.ready:
                worker.observe(now)
            if worker.stopped_seconds > _STOPPED_SECONDS:
                _log(f"Worker {worker.child.process.pid} has been stopped for {_STOPPED_SECONDS:g} s; killing it")
                worker.child.kill()
            elif worker.hangs() if worker.ready else now > worker.idle_since + start_seconds:
                self._replace(worker, hung=True)
            elif worker.ready and not worker.assigned:
                self._retire_if_idle(worker, now - worker.idle_since)
        if self._most > 1:
            self._grow_if_overloaded()

    def close(self) -> None:
        workers, self._shared, self._isolated = [*self._shared, *self._isolated], [], []
        for worker in workers:
            worker.end()

    def _rank(self, worker: WorkerHandle) -> tuple[bool, int]:
        """Order the workers for a new dispatch: the lowest gets it."""
        # In a fixed pool, one that is still starting takes its share, or the first to be ready would get all.
        starting = not worker.ready and self._least < self._most
        return starting or worker.load.blocked, len(worker.assigned)

    def _group_of(self, worker: WorkerHandle) -> list[WorkerHandle] | None:
        return next((group for group in (self._shared, self._isolated) if worker in group), None)

    def _start(self, group: list[WorkerHandle]) -> WorkerHandle:
        group.append(WorkerHandle(self._spec, self._receive, self._replace))
        return group[-1]

    def _assign(self, worker: WorkerHandle, message: wire.Opening) -> None:
        self._holders[message.id] = worker
        worker.assigned.add(message.id)
        worker.send(message)

    def _release(self, worker: WorkerHandle, number: int) -> None:
        del self._holders[number]
        worker.assigned.remove(number)
        if not worker.assigned:
            worker.idle_since = running_time.now()

    def _assign_isolated(self) -> None:
        while self._awaiting_isolation and not self.failure.done():
            worker = next((worker for worker in self._isolated if not worker.assigned), None)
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
            _log(f"Ended an idle worker; {len(self._shared)} left")

    def _grow_if_overloaded(self) -> None:
        for worker in self._shared:
            if worker.ready:
                worker.load.feed(worker.clock.now, worker.clock.snapshot)
        assigned = sum(len(worker.assigned) for worker in self._shared)
        wanted = autoscale.wanted_workers([worker.load for worker in self._shared], assigned, self._most)
        if wanted > len(self._shared):
            _log(f"Episodes are queueing behind one another's code; growing to {wanted} workers")
        while len(self._shared) < wanted:
            self._start(self._shared)

    def _receive(self, worker: WorkerHandle, message: wire.ToClient) -> None:
        if message.id in worker.assigned:
            self._emit(message)
            if isinstance(message, (wire.Done, wire.Tasks, wire.Refusal)):
                self._release(worker, message.id)
                if self._awaiting_isolation:
                    self._assign_isolated()
        elif message.id == 0 and isinstance(message, wire.Welcome | wire.Refusal):
            self._greet(worker, message)

    def _greet(self, worker: WorkerHandle, greeting: wire.Welcome | wire.Refusal) -> None:
        if isinstance(greeting, wire.Welcome) and not self.greeting.done():
            self._load_seconds = running_time.now() - worker.idle_since
            self.greeting.set_result(greeting)
        if isinstance(greeting, wire.Refusal):
            self._replace(worker, refusal=greeting)
        elif greeting != self.greeting.result():
            self._replace(worker, refusal=wire.Refusal(0, "the taskset's code changed while it was being served"))
        else:
            worker.ready, worker.idle_since, self._failed_starts = True, running_time.now(), 0

    def _replace(self, worker: WorkerHandle, hung: bool = False, refusal: wire.Refusal | None = None) -> None:
        """End a worker, report its dispatches, and start another. If none can start, shrink or fail the pool."""
        if (group := self._group_of(worker)) is None:
            return
        group.remove(worker)
        status, snapshot = worker.end(wait=0 if hung or refusal else 0.5)
        cause = "hung" if hung else "could not load the taskset" if refusal else describe_exit(status)
        if refusal is None:  # a refusal is shown below, or by whoever is told of the failure
            unfinished = f", with {len(worker.assigned)} in hand" if worker.assigned else ""
            _log(f"Worker {worker.child.process.pid} {cause}{unfinished}")
        notices: list[wire.ToClient]
        if not worker.ready:
            notices = [wire.Lost(number, cause, "other") for number in worker.assigned]
            self._failed_starts += 1
            if hung or self._failed_starts >= _FAILED_STARTS or (not self.greeting.done() and (status or 0) > 0):
                trace = f"Its process {cause}."
                refusal = refusal or wire.Refusal(0, "the taskset failed on import", traceback=trace)
        elif hung:
            notices = crash_blame.after_hang(snapshot, worker.assigned, worker.clock.now)
        else:
            notices = crash_blame.after_death(snapshot, worker.assigned, cause)
        for notice in notices:
            self._release(worker, notice.id)
            self._emit(notice)
        if refusal is None:
            if group is self._shared:
                self._start(group)
            self._assign_isolated()
        elif group is self._shared and self.greeting.done() and group:
            # Editing the taskset's file during a run must not stop the workers that have the right code.
            self._most = len(group)
            self._least = min(self._least, self._most)
            _log(f"Staying at {len(group)} workers, as {refusal.message}")
        else:
            for future in (self.greeting, self.failure):
                if not future.done():
                    future.set_result(refusal)
            self.close()


def _log(text: str) -> None:
    print(text, file=sys.stderr)
