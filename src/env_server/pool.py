"""An env-server's workers: which one gets an episode, and what happens when one dies or hangs."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable

from env_server.verdicts import overran
from env_server.worker_process import WorkerProcess
from evalstream.processes import describe_exit
from evalstream.wire import messages as wire

_ISOLATED_WORKERS = 8
_IDLE_SECONDS = 5.0
_FAILED_STARTS = 5  # in a row; one may be a kill that had nothing to do with the taskset


class Pool:
    def __init__(self, spec: wire.ServerSpec, emit: Callable[[wire.ToClient], None]) -> None:
        self._spec = spec
        self._emit = emit
        self._shared: list[WorkerProcess] = []
        self._isolated: list[WorkerProcess] = []
        self._awaiting_isolation: deque[wire.Dispatch] = deque()
        self._holders: dict[int, WorkerProcess] = {}
        self._failed_starts = 0
        self.greeting: asyncio.Future[wire.Welcome | wire.Refusal] = asyncio.get_running_loop().create_future()
        self.failure: asyncio.Future[wire.Refusal] = asyncio.get_running_loop().create_future()
        """Set once no worker can be had any more."""
        self._start(self._shared)

    def submit(self, message: wire.ToServer) -> None:
        if isinstance(message, wire.Dispatch) and message.isolated:
            self._awaiting_isolation.append(message)
            self._isolate()
        elif isinstance(message, wire.Dispatch | wire.Survey):
            if self._shared:
                self._assign(min(self._shared, key=lambda worker: len(worker.jobs)), message)
        elif worker := self._holders.get(message.id):
            worker.send(message)
        elif isinstance(message, wire.Cancel):
            self._awaiting_isolation = deque(job for job in self._awaiting_isolation if job.id != message.id)

    def watch(self) -> None:
        """Called several times a second."""
        for worker in [*self._shared, *self._isolated]:
            if worker.is_overdue():
                self._replace(worker, overdue=True)
            elif worker.process.poll() is not None:  # a child of its own may be holding its socket open
                self._replace(worker)
            elif worker in self._isolated and not worker.jobs and time.monotonic() > worker.idle_since + _IDLE_SECONDS:
                self._isolated.remove(worker)
                worker.end()

    def close(self) -> None:
        workers, self._shared, self._isolated = [*self._shared, *self._isolated], [], []
        for worker in workers:
            worker.end()

    def _start(self, group: list[WorkerProcess]) -> WorkerProcess:
        group.append(WorkerProcess(self._spec, self._receive, self._replace))
        return group[-1]

    def _assign(self, worker: WorkerProcess, job: wire.Dispatch | wire.Survey) -> None:
        self._holders[job.id] = worker
        worker.jobs.add(job.id)
        worker.send(job)

    def _isolate(self) -> None:
        while self._awaiting_isolation and not self.failure.done():
            worker = next((worker for worker in self._isolated if not worker.jobs), None)
            if worker is None and len(self._isolated) >= _ISOLATED_WORKERS:
                return
            self._assign(worker or self._start(self._isolated), self._awaiting_isolation.popleft())

    def _receive(self, worker: WorkerProcess, message: wire.ToClient) -> None:
        if message.id == 0 and isinstance(message, wire.Welcome | wire.Refusal):
            self._greet(worker, message)
        elif message.id in worker.jobs:
            self._emit(message)
            if isinstance(message, wire.Done | wire.Tasks | wire.Refusal):
                worker.jobs.remove(message.id)
                del self._holders[message.id]
                if not worker.jobs:
                    worker.idle_since = time.monotonic()
                    self._isolate()

    def _greet(self, worker: WorkerProcess, greeting: wire.Welcome | wire.Refusal) -> None:
        worker.ready = True
        self._failed_starts = 0
        if isinstance(greeting, wire.Refusal):
            self._fail(greeting)
        elif not self.greeting.done():
            self.greeting.set_result(greeting)
        elif greeting != self.greeting.result():
            self._fail(wire.Refusal(0, "the taskset's code changed while it was being served"))

    def _fail(self, refusal: wire.Refusal) -> None:
        for future in (self.greeting, self.failure):
            if not future.done():
                future.set_result(refusal)
        self.close()

    def _replace(self, worker: WorkerProcess, overdue: bool = False) -> None:
        group = self._shared if worker in self._shared else self._isolated
        if worker not in group:
            return
        group.remove(worker)
        status, reading = worker.end(wait=0 if overdue else 0.5)
        cause = "was ended, as an episode blocked it beyond its deadline" if overdue else describe_exit(status)
        print(f"Worker {worker.process.pid} {cause}; {len(worker.jobs)} in hand", file=sys.stderr)
        culprit = reading.dispatch or reading.threaded
        for job in worker.jobs:
            del self._holders[job]
            if overdue and job == culprit:
                self._emit(overran(job, reading.phase))
            elif not worker.ready:
                self._emit(wire.Lost(job, cause, "other"))
            else:
                self._emit(wire.Lost(job, cause, "this" if job == culprit else "other" if culprit else "unknown"))
        worker.jobs.clear()
        self._failed_starts += not worker.ready
        if self._failed_starts >= _FAILED_STARTS or (not self.greeting.done() and (status or 0) >= 0):
            self._fail(wire.Refusal(0, "the taskset failed on import", traceback=f"Its process {cause}."))
        elif group is self._shared:
            self._start(self._shared)
        self._isolate()
