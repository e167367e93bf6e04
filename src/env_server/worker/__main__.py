"""The process in which a taskset's code runs. The front process starts it as `python -m env_server.worker`."""

import asyncio
import os
import signal
import socket
import sys

import msgspec

from env_server.ipc.worker_status import SharedStatus
from env_server.worker.worker import refusal, refuse, serve
from evalstream.loading.options import build_taskset, describe
from evalstream.system import running_time
from evalstream.system.processes import collect_less_often, kill_group, kill_marked, on_orphaned, raise_file_limit
from evalstream.wire import messages as wire


def main() -> None:
    collect_less_often()
    # A script that runs in the background ignores SIGINT, and every command that a taskset starts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    channel_fd, status_fd, mark = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    del sys.argv[1:]
    for fd in (channel_fd, status_fd):
        os.set_inheritable(fd, False)
    if not (line := sys.stdin.buffer.readline()):  # the front has ended before it needed us
        return
    spec = msgspec.json.decode(line, type=wire.ServerSpec)

    def end() -> None:
        kill_marked(mark)
        kill_group(os.getpid())

    on_orphaned(end)
    raise_file_limit()
    channel = socket.socket(fileno=channel_fd)
    try:
        taskset = build_taskset(spec.taskset)
        greeting = wire.Welcome(0, describe(taskset, spec.taskset))
    except BaseException as error:
        asyncio.run(refuse(refusal(0, error, "on import"), channel))
    else:
        with asyncio.Runner(loop_factory=running_time.EventLoop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            runner.run(serve(taskset, greeting, channel, SharedStatus(status_fd), spec.unconfined))


if __name__ == "__main__":
    main()
