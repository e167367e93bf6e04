"""The parent of a run's env-servers, if it has several. It imports their code once, and they share it as forks.

It reads requests from the socket that its first argument names. Each brings the descriptors of one env-server's
stdin, stdout and stderr, and of a pipe for its exit status. It is told no key, and it ends with its last child.
"""

import contextlib
import importlib
import os
import socket
import sys

import msgspec

from evalstream.errors import ConfigError
from evalstream.loading.options import check_options
from evalstream.loading.tasksets import load_taskset, taskset_replacement
from evalstream.system.forking import can_fork, fork
from evalstream.system.processes import collect_less_often
from evalstream.tasksets import BUILT_IN
from evalstream.wire.messages import TasksetSpec

_SHARED_MODULES = ("env_server.__main__", "env_server.front.server", "env_server.worker.__main__")
_REQUEST_BYTES = 1 << 16

_read_request = msgspec.json.Decoder(tuple[list[str], str, TasksetSpec]).decode


def main() -> None:
    collect_less_often()
    for module in _SHARED_MODULES:
        importlib.import_module(module)
    status_pipes, prepared = {}, set()
    with socket.socket(fileno=int(sys.argv[1])) as launcher:
        while (received := socket.recv_fds(launcher, _REQUEST_BYTES, 4))[0]:
            (arguments, mark, taskset), (*streams, status_pipe) = _read_request(received[0]), received[1]
            if (kind := (taskset.id, *taskset.options)) not in prepared:
                prepared.add(kind)
                _import_for(taskset)
            if can_fork():
                status_pipes[fork("env_server", arguments, mark, streams)] = status_pipe
            else:
                os.close(status_pipe)  # the launcher takes the env-server for dead, and starts it afresh
            for fd in streams:
                os.close(fd)
    while status_pipes:
        pid, status = os.wait()
        if pid in status_pipes:
            with contextlib.suppress(BrokenPipeError), open(status_pipes.pop(pid), "w") as pipe:
                pipe.write(str(os.waitstatus_to_exitcode(status)))


def _import_for(taskset: TasksetSpec) -> None:
    """Import a built-in taskset, and whatever finding it and checking its options import on first use.

    Other frameworks and the user's own code are imported by workers alone.
    """
    if BUILT_IN.get(taskset.id, "").startswith("evalstream.tasksets.") and not taskset_replacement(taskset.id):
        with contextlib.suppress(ConfigError):  # the worker reports it
            check_options(load_taskset(taskset.id), taskset.options, "", "", from_flags=taskset.typed)
    if sys.version_info < (3, 12):  # a fork that evicts a name from this cache would copy the page that the name is on
        sys._clear_type_cache()


if __name__ == "__main__":
    main()
    os._exit(0)  # the launcher waits for this, and there is nothing to clean up
