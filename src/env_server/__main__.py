"""An env-server as the launcher spawns it: a spec on stdin, the bound address on stdout, the log on stderr."""

import asyncio
import contextlib
import gc
import sys

import msgspec

from env_server.front.server import Server, run_server
from evalstream.errors import ConfigError
from evalstream.system.processes import on_orphaned
from evalstream.wire.messages import ServerSpec


def main() -> int:
    spec = msgspec.json.decode(sys.stdin.buffer.readline(), type=ServerSpec)

    def announce(server: Server, stop: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()

        def end() -> None:
            with contextlib.suppress(RuntimeError):  # it has ended already
                loop.call_soon_threadsafe(stop.set)

        on_orphaned(end)
        print(f"Serving {spec.taskset.id} on {server.address}", file=sys.stderr)
        print(server.address, flush=True)

    try:
        run_server(spec, announce)
    except ConfigError as error:
        print(error, flush=True)
        return 2
    gc.freeze()  # spares the exit, which the launcher waits for, a last walk over every object
    return 0


if __name__ == "__main__":
    sys.exit(main())
