"""Where a source's env-server is: spawned here, or already running somewhere."""

import ipaddress
import logging
import socket
from collections.abc import Callable, Mapping

import msgspec

from evalstream.system.child import Child
from evalstream.system.forking import forkable
from evalstream.system.processes import describe_exit, python_command, worker_environment
from evalstream.wire.messages import ServerSpec
from launcher.processes.child_log import ChildLog
from launcher.processes.fork_server import ForkServer
from orchestrator.servers.connection import Died, EnvServerError

log = logging.getLogger("evalstream")


class EnvServer:
    """One that someone else started, and the base of those that we start."""

    is_ours = False

    def __init__(self, address: str = "") -> None:
        self.address = address
        self.on_moved: Callable[[], None] = lambda: None

    async def locate(self) -> str:
        return self.address

    def ask_to_end(self) -> None:
        pass

    def end(self) -> None:
        pass


class Spawned(EnvServer):
    """Starts at once, so that all sources load in parallel, and again whenever it is found dead.

    With a `fork_server`, its first process is a fork of that.
    """

    is_ours = True

    def __init__(
        self, spec: ServerSpec, environment: Mapping[str, str], log: ChildLog, fork_server: ForkServer | None = None
    ) -> None:
        super().__init__()
        self._log = log
        self._spec = spec
        self._environment = environment
        self._child = self._spawn(fork_server)
        self._used = False

    async def locate(self) -> str:
        if self._used:  # the connection was lost, so the server is dead or no use
            log.info("Restarting the env-server at %s, which %s", self.address, self._fate())
            self._child.end(patience=0)
            self._child = self._spawn()
        self._used = True
        line = await self._child.first_line()
        if not line.startswith("tcp://"):
            self._child.end()
            if line:
                raise EnvServerError(line)
            kind = Died if (self._child.process.returncode or 0) < 0 else EnvServerError
            raise kind(f"its env-server {self._fate()}\n{self._log.tail()}".rstrip())
        self.address = line
        self.on_moved()
        return line

    def ask_to_end(self) -> None:
        self._child.ask_to_end()

    def end(self) -> None:
        self._child.end()

    def _fate(self) -> str:
        return describe_exit(self._child.process.poll())

    def _spawn(self, fork_server: ForkServer | None = None) -> Child:
        arguments = [str(self._spec.workers[0])]
        if fork_server:
            child = fork_server.fork(arguments, self._spec.taskset, self._log)
        else:
            command = [*python_command("env_server"), *arguments]
            command, environment = forkable(command, worker_environment(self._environment))
            child = Child(command, self._log, environment, None)
        child.send(msgspec.json.encode(self._spec))
        return child


def is_free_loopback(address: str) -> bool:
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    host = "127.0.0.1" if host == "localhost" else host.strip("[]")
    try:
        if not ipaddress.ip_address(host).is_loopback:
            return False
        with socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET):
            return True
    except (ValueError, OSError):
        return False
