"""The env-server's handle on one worker."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable

import msgspec

from env_server.front.autoscale import Assignment, WorkerLoad
from env_server.front.crash_blame import hangs
from env_server.ipc.pipe import Pipe
from env_server.ipc.worker_status import SharedStatus, StatusSnapshot
from evalstream.system.processes import kill_group, kill_marked, new_mark, python_command
from evalstream.wire import messages as wire


class WorkerHandle:
    def __init__(
        self,
        spec: wire.ServerSpec,
        on_message: Callable[["WorkerHandle", wire.ToClient], None],
        on_closed: Callable[["WorkerHandle"], None],
    ) -> None:
        self.jobs: dict[int, Assignment] = {}
        self.gauge = WorkerLoad()
        self._messages = 0
        self.ready = False
        self.idle_since = time.monotonic()
        self.shared_status = SharedStatus.create()
        self._mark = new_mark()
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [*python_command("env_server.worker"), str(theirs.fileno()), str(self.shared_status.fd), self._mark],
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                pass_fds=(theirs.fileno(), self.shared_status.fd),
                # A fixed hash seed keeps the order of sets, and so of prompts, the same on a replay.
                env={"PYTHONHASHSEED": "0", **os.environ, self._mark: "1", "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(msgspec.json.encode(msgspec.structs.replace(spec, secret="")) + b"\n")
            self.process.stdin.flush()

        def receive(frame: bytes) -> None:
            for message in wire.read_to_client(frame):
                self._messages += 1
                on_message(self, message)

        self._pipe = Pipe(receive, lambda: on_closed(self))
        self.send = self._pipe.outbox.put
        loop = asyncio.get_running_loop()
        self._connecting = loop.create_task(loop.create_connection(lambda: self._pipe, sock=ours))

    def forward(self, message: wire.ToServer) -> None:
        """Send a message about a job that it has."""
        job = self.jobs[message.id]
        job.handed = time.monotonic()
        job.awaited -= isinstance(message, wire.Answer | wire.Denial)
        self.send(message)

    def hangs(self) -> bool:
        reading = self.shared_status.read()
        return hangs(reading, time.monotonic()) and reading == self.shared_status.read()  # in case it was being written

    def measure(self, now: float, seconds: float) -> None:
        """Take a sample that stands for the last so many seconds."""
        self.gauge.feed(now, self.shared_status.read(), self._messages)
        for job in self.jobs.values():
            if job.is_underway(self.shared_status.last_step(job.id)):
                job.redo += seconds

    def waiting(self) -> list[Assignment]:
        return [job for job in self.jobs.values() if not job.is_underway(self.shared_status.last_step(job.id))]

    def end(self, wait: float = 0.0) -> tuple[int | None, StatusSnapshot]:
        """Kill it and all that it started. Returns its own exit status, if it had one, and its last sign."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(wait)
        status = self.process.returncode
        kill_group(self.process.pid)
        self.process.wait()
        kill_marked(self._mark)
        reading = self.shared_status.read()
        self.shared_status.close()
        self._connecting.cancel()
        self._pipe.close()
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        return status, reading
