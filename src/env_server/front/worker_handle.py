"""The front process's handle on one worker: its process, its pipe and its shared status."""

import asyncio
from collections.abc import Callable

import msgspec

from env_server.front import hang_detection
from env_server.front.autoscale import BYTES_PER_MESSAGE, WorkerLoad
from env_server.front.worker_process import start_worker
from env_server.ipc.pipe import Pipe
from env_server.ipc.worker_status import StatusSnapshot
from evalstream.system import running_time
from evalstream.wire import messages as wire

_QUIET_SECONDS = 0.5  # a running worker's heartbeat changes its status more often


class WorkerHandle:
    def __init__(
        self,
        spec: wire.ServerSpec,
        on_message: Callable[["WorkerHandle", wire.ToClient], None],
        on_closed: Callable[["WorkerHandle"], None],
    ) -> None:
        self.assigned: set[int] = set()
        """The ids of the dispatches and surveys that it has not finished."""
        self.load = WorkerLoad()
        self.ready = False
        self.idle_since = running_time.now()
        self.clock = hang_detection.WorkerClock()
        self.stopped_seconds = 0.0
        """For how long a signal has kept it stopped while the front process ran."""
        self._observed_at = self.idle_since
        process = start_worker()
        self.child, self.status = process.child, process.status
        self.child.send(msgspec.json.encode(msgspec.structs.replace(spec, secret="")))

        def receive(frame: bytes) -> None:
            self.load.messages += len(frame) // BYTES_PER_MESSAGE
            for message in wire.read_to_client(frame):
                self.load.messages += 1
                on_message(self, message)

        self._pipe = Pipe(receive, lambda: on_closed(self))
        self.send = self._pipe.outbox.put
        loop = asyncio.get_running_loop()
        self._connecting = loop.create_task(loop.create_connection(lambda: self._pipe, sock=process.socket))

    def observe(self, now: float) -> None:
        """Read its status, and move its clock on unless it is stopped."""
        seconds, self._observed_at = now - self._observed_at, now
        is_stopped = self.clock.unchanged_seconds > _QUIET_SECONDS and self._is_stopped()
        self.stopped_seconds = self.stopped_seconds + seconds if is_stopped else 0.0
        self.clock.feed(self.status.read(), 0.0 if is_stopped else seconds)

    def hangs(self) -> bool:
        return hang_detection.hangs(self.clock.snapshot, self.clock.now)

    def _is_stopped(self) -> bool:
        import psutil

        return psutil.Process(self.child.process.pid).status() == psutil.STATUS_STOPPED

    def end(self, wait: float = 0.0) -> tuple[int | None, StatusSnapshot]:
        """Kill it and all that it started. Returns its exit status, if it exits within `wait`, and its last status."""
        exit_status = self.child.wait(wait)
        self.child.kill()
        self._connecting.cancel()
        self._pipe.close()
        snapshot = self.status.read()
        self.status.close()
        return exit_status, snapshot
