"""The dashboard that an interactive run starts. It outlives that run, and ends once it is idle."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from evalstream.dashboard.address import Address, Claim, listen
from evalstream.errors import ConfigError
from evalstream.system.processes import python_command

IDLE_SECONDS = 3600.0

# A key may be in a variable of any name, so the child gets only what Python needs in order to start.
_INHERITED = (
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE",
    "PYTHONUTF8", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE",
)  # fmt: skip


def run_link(run: Path, idle_seconds: float = IDLE_SECONDS) -> str:
    """The URL of a run, on a dashboard that is started if need be. Raises OSError or ConfigError.

    It does not wait for the child: the socket is opened here, and holds a browser's request until the child answers.
    """
    directory = run.absolute().parent.resolve()
    claim = Claim(directory)
    with claim.file:
        for _ in range(50):
            if claim.take():
                return _start(claim, directory, idle_seconds).link(run)
            if address := claim.published():
                return address.link(run)
            time.sleep(0.005)
    raise ConfigError("another dashboard is starting, and has not said where it listens")


def _start(claim: Claim, directory: Path, idle_seconds: float) -> Address:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if paths := os.environ.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    with listen() as listener:
        address = Address(listener.getsockname()[1])
        claim.publish(address)
        child = subprocess.Popen(
            [*python_command(__name__), str(directory), str(listener.fileno()), str(idle_seconds)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment,
            pass_fds=(listener.fileno(), claim.file.fileno()),  # the lock goes with its descriptor
            start_new_session=True,  # neither Ctrl-C nor a closed terminal ends it
        )
    threading.Thread(target=child.wait, name="dashboard", daemon=True).start()
    return address


def _serve(directory: Path, listener: socket.socket, idle_seconds: float) -> None:
    from evalstream.dashboard.idle import IdleTimer

    idle = IdleTimer([directory], idle_seconds)
    # The server is loaded only for the first visitor, so that it takes no CPU from a run that is starting.
    while not _has_visitor(listener, idle.interval):
        if idle.is_up():
            return
    import asyncio

    from evalstream.dashboard.server import serve

    idle.touch()
    asyncio.run(serve(listener, [directory], idle))


def _has_visitor(listener: socket.socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), float(sys.argv[3]))
