"""Where a source's env-server is: spawned here, or already running somewhere."""

import ipaddress
import logging
import socket
from collections.abc import Mapping
from pathlib import Path

import msgspec

from evalstream.files import write_atomic
from evalstream.processes import describe_exit, python_command
from evalstream.wire.messages import ServerSpec
from launcher.children import Child, ChildLog
from orchestrator.link import LinkError

log = logging.getLogger("evalstream")


class External:
    def __init__(self, address: str) -> None:
        self.address = address
        self.log = ChildLog()

    async def locate(self) -> str:
        return self.address

    def publish(self, address_file: Path, log_file: Path) -> None:
        write_atomic(address_file, self.address.encode())

    def ask_to_end(self) -> None:
        pass

    def end(self) -> None:
        pass


class Spawned:
    """Starts at once, so that all sources load in parallel, and again whenever it is found dead."""

    def __init__(self, spec: ServerSpec, environment: Mapping[str, str], log: ChildLog) -> None:
        self.address = ""
        self.log = log
        self._brief = msgspec.json.encode(spec)
        self._environment = environment
        self._address_file: Path | None = None
        self._child = self._spawn()

    async def locate(self) -> str:
        if self.address:  # the connection was lost, so the server is dead or no use
            log.info(
                "Restarting the env-server at %s, which %s",
                self.address,
                describe_exit(self._child.process.poll()),
            )
            self._child.end(patience=0)
            self._child, self.address = self._spawn(), ""
        line = await self._child.first_line()
        self.address = line or "none"
        if not line.startswith("tcp://"):
            self._child.end()
            raise LinkError(line or f"its env-server {describe_exit(self._child.process.poll())}\n{self.log.tail()}")
        if self._address_file:
            write_atomic(self._address_file, line.encode())
        return line

    def publish(self, address_file: Path, log_file: Path) -> None:
        self._address_file = address_file
        write_atomic(address_file, self.address.encode())
        self.log.save_to(log_file)

    def ask_to_end(self) -> None:
        self._child.ask_to_end()

    def end(self) -> None:
        self._child.end()

    def _spawn(self) -> Child:
        return Child(python_command("env_server"), self.log, self._environment, self._brief)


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
