"""The parent of a run's env-servers, if it has several. It imports their code once, and they share it as forks.

It reads requests from the socket that its first argument names. Each brings the descriptors of one env-server's
stdin, stdout and stderr, and of a pipe for its exit status. It is told no key, and it ends with its last child.
"""

import contextlib
import gc
import importlib
import json
import os
import socket
import sys

from evalstream.system.forking import can_fork, fork

_SHARED_MODULES = ("env_server.front.server", "env_server.front.worker_process", "env_server.worker.worker")


def main() -> None:
    gc.disable()
    for module in _SHARED_MODULES:
        importlib.import_module(module)
    status_pipes = {}
    with socket.socket(fileno=int(sys.argv[1])) as launcher:
        while (received := socket.recv_fds(launcher, 4096, 4))[0]:
            request, (*streams, status_pipe) = json.loads(received[0]), received[1]
            for module in request["imports"]:
                importlib.import_module(module)
            gc.enable()
            if can_fork():
                status_pipes[fork("env_server", request["arguments"], request["mark"], streams)] = status_pipe
            else:
                os.close(status_pipe)  # the launcher takes the env-server for dead, and starts it afresh
            for fd in streams:
                os.close(fd)
    while status_pipes:
        pid, status = os.wait()
        if pid in status_pipes:
            with contextlib.suppress(BrokenPipeError), open(status_pipes.pop(pid), "w") as pipe:
                pipe.write(str(os.waitstatus_to_exitcode(status)))


if __name__ == "__main__":
    main()
    os._exit(0)  # the launcher waits for this, and there is nothing to clean up
