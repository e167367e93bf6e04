"""The launcher's side of `env_server.fork_server`, which starts a run's env-servers as forks of one process."""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Mapping, Sequence

import msgspec

from evalstream.system.child import Child, Log
from evalstream.system.forking import forkable
from evalstream.system.processes import kill_marked, new_mark, python_command, worker_environment
from evalstream.wire.messages import TasksetSpec

_REQUEST_BYTES = 1 << 16
_REPORT_SECONDS = 1.0  # for the fork server to report the death of a child that we have killed


class ForkServer:
    """Call `fork` for each env-server, and then `close`. Its process ends with the last of them."""

    def __init__(self, environment: Mapping[str, str], log: Log) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [*python_command("env_server.fork_server"), str(theirs.fileno())]
        command, environment = forkable(command, worker_environment(environment))
        with theirs:
            self._child = Child(command, log, environment, pass_fds=[theirs.fileno()])
        self._users: set[object] = {self}

    def fork(self, arguments: Sequence[str], taskset: TasksetSpec, log: Log) -> Child:
        """Start `python -m env_server` with these arguments. `taskset` tells the fork server what to import."""
        mark, (stdin, stdout, stderr, status) = new_mark(), (os.pipe() for _ in range(4))
        theirs = [stdin[0], stdout[1], stderr[1], status[1]]
        request = msgspec.json.encode((arguments, mark, taskset))
        if len(request) > _REQUEST_BYTES:
            request = msgspec.json.encode((arguments, mark, TasksetSpec("")))
        with contextlib.suppress(ConnectionError):  # it has died, which the closed pipes will show
            socket.send_fds(self._requests, [request], theirs)
        for fd in theirs:
            os.close(fd)
        child = _Grandchild(_Process(stdin[1], stdout[0], stderr[0], status[0]), mark, log, self)
        self._users.add(child)
        return child

    def close(self) -> None:
        self._requests.close()
        self.release(self)

    def release(self, user: object) -> None:
        if self._users == {user}:
            self._child.end()
        self._users.discard(user)


class _Process:
    """The part of `subprocess.Popen` that `Child` uses, for a child of the fork server."""

    pid = 0  # only the fork server knows it

    def __init__(self, stdin: int, stdout: int, stderr: int, status: int) -> None:
        self.stdin, self.stdout, self.stderr = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb"), os.fdopen(stderr, "rb")
        self.returncode: int | None = None
        self._status = status
        self._reported = select.poll()
        self._reported.register(status, select.POLLIN)

    def poll(self) -> int | None:
        return self.wait(0) if self._reported.poll(0) else self.returncode

    def wait(self, seconds: float = _REPORT_SECONDS) -> int:
        """With no report, as when the fork server has itself been killed, the process counts as killed."""
        if self.returncode is None:
            report = os.read(self._status, 16) if self._reported.poll(seconds * 1000) else b""
            self.returncode = int(report or -signal.SIGKILL)
            self._reported.unregister(self._status)
            os.close(self._status)
        return self.returncode


class _Grandchild(Child):
    def __init__(self, process: _Process, mark: str, log: Log, parent: ForkServer) -> None:
        self._adopt(process, mark, log)
        self._parent = parent

    def kill(self) -> None:
        kill_marked(self._mark)  # which it carries itself
        self.process.wait()
        self._close_pipes()

    def _close_pipes(self) -> None:
        super()._close_pipes()
        self._parent.release(self)
