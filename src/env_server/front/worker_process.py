"""Starting a worker's process. The first ones are forks of the front; any later one is a new interpreter."""

import os
import socket

from env_server.ipc.worker_status import SharedStatus
from evalstream.system.child import Child
from evalstream.system.forking import ForkedChild, can_fork
from evalstream.system.processes import new_mark, python_command, worker_environment

_MODULE = "env_server.worker"


class WorkerProcess:
    """It waits for its spec, which is the first line that `child` is sent."""

    def __init__(self, forked: bool = False) -> None:
        self.status = SharedStatus.create()
        self.socket, theirs = socket.socketpair()
        mark, fds = new_mark(), (theirs.fileno(), self.status.fd)
        arguments = [*map(str, fds), mark]
        self.child: Child
        with theirs:
            if forked:
                self.child = ForkedChild(_MODULE, arguments, pass_fds=fds, mark=mark)
            else:
                command, environment = [*python_command(_MODULE), *arguments], worker_environment(os.environ)
                self.child = Child(command, None, environment, None, pass_fds=fds, mark=mark)
        os.close(self.status.fd)


_forked: list[WorkerProcess] = []


def fork_workers(count: int) -> None:
    """Start workers ahead of the pool. Call it before this process holds the server's key, a socket or a loop."""
    while len(_forked) < count and can_fork():
        _forked.append(WorkerProcess(forked=True))


def start_worker() -> WorkerProcess:
    return _forked.pop(0) if _forked else WorkerProcess()
