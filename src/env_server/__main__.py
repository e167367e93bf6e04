"""An env-server as the launcher spawns it: a spec on stdin, the bound address on stdout, the log on stderr.

Its argument, if any, is the number of workers to fork at once.
"""

import asyncio
import os
import sys

import msgspec

from env_server.front.worker_process import fork_workers
from evalstream.errors import ConfigError
from evalstream.system.processes import collect_less_often
from evalstream.wire.messages import ServerSpec

_read_spec = msgspec.json.Decoder(ServerSpec).decode


def main() -> int:
    collect_less_often()
    fork_workers(int(sys.argv[1]) if sys.argv[1:] else 0)
    from env_server.front.server import Server, run_server  # after the fork, since workers have no use for ZeroMQ

    spec = _read_spec(sys.stdin.buffer.readline())

    def announce(server: Server, stop: asyncio.Event) -> None:
        asyncio.get_running_loop().add_reader(0, stop.set)  # nothing follows the spec but the end, at any death too
        print(f"Serving {spec.taskset.id} on {server.address}", file=sys.stderr)
        print(server.address, flush=True)

    try:
        run_server(spec, announce)
    except ConfigError as error:
        print(error, flush=True)
        return 2
    return 0


if __name__ == "__main__":
    os._exit(main())  # the launcher waits for the exit, and the interpreter has nothing to clean up
