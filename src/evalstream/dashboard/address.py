"""Where a directory's dashboard listens, and how an eval finds one that is already there.

A dashboard holds the `flock` of one small file for each of its directories. The lock dies with the process, so a
file that can be locked is stale, whatever it says.
"""

import errno
import fcntl
import os
import socket
from pathlib import Path
from urllib.parse import quote

import msgspec

from evalstream.errors import ConfigError
from evalstream.system.files import cache_dir
from evalstream.system.json_values import digest, scrub

USUAL_PORTS = range(7788, 7798)


class Address(msgspec.Struct):
    port: int
    suffix: str = ""
    """What the ids of the directory's runs end in."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/"

    def link(self, run: Path) -> str:
        return f"{self.url}run/{quote(scrub(run.name) + self.suffix, safe='+')}"


def listen(port: int | None = None) -> socket.socket:
    """Open a loopback socket. Without `port`, try the usual ports first, so that bookmarks and tunnels keep working."""
    for candidate in (*USUAL_PORTS, 0) if port is None else (port,):
        try:
            return socket.create_server(("127.0.0.1", candidate))
        except OSError as error:
            failure = error
    reason = "it is in use" if failure.errno == errno.EADDRINUSE else os.strerror(failure.errno or 0)
    raise ConfigError(f"cannot listen on port {candidate}: {reason}; choose another with --port")


class Claim:
    """The lock and address file of one directory's dashboard. Raises OSError if there is no cache."""

    def __init__(self, directory: Path) -> None:
        # Hosts may share a home, and each has its own loopback.
        path = cache_dir() / "dashboards" / f"{digest([socket.gethostname(), directory.resolve()])}.json"
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)  # noqa: SIM115

    def take(self) -> bool:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self.file.truncate(0)
        return True

    def publish(self, address: Address) -> None:
        os.pwrite(self.file.fileno(), msgspec.json.encode(address), 0)

    def published(self) -> Address | None:
        """The holder's address, or None if it has taken the lock and not yet published one."""
        try:
            return msgspec.json.decode(os.pread(self.file.fileno(), 4096, 0), type=Address)
        except msgspec.DecodeError:
            return None
