"""What a runtime needs so that an agent can run inside it: read-only folders, and a socket that listens inside.

A socket belongs to the network namespace in which it was made, whichever process holds it. So the worker can accept
connections on a sandbox's own loopback address, while the sandbox gains no route to anything.
"""

import contextlib
import inspect
import os
import socket
import sys
import tempfile
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from env_server.runtimes import listen_inside
from env_server.runtimes.host_processes import Tail, run_program
from evalstream.sandbox import Runtime, SandboxError

LISTEN_INSIDE = ["-I", "-S", "-c", inspect.getsource(listen_inside)]
"""The arguments with which any Python runs that program."""


class Reachable(Runtime):
    """A runtime whose processes run on this host's kernel."""

    _mounts: Mapping[str, Path] = {}

    def mount(self, mounts: Mapping[str, Path]) -> None:
        """Have `start` show these files and folders of the host, read-only, at these paths."""
        self._mounts = mounts

    def path_inside(self, mount: str) -> str:
        """Where commands find what was to be mounted at this path."""
        return mount

    @abstractmethod
    async def process_id(self) -> int:
        """The host's id of a process in the running sandbox's network namespace."""

    async def listen(self) -> socket.socket:
        """Make a socket that listens on the sandbox's 127.0.0.1, on a free port."""
        complaint = Tail()
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
            _bind(receiver, folder)
            receiver.setblocking(False)
            async for command in self._listen_commands(folder):
                await run_program(command, b"", complaint.feed, complaint.feed)
                with contextlib.suppress(BlockingIOError):
                    [descriptor] = socket.recv_fds(receiver, 1, 1)[1]
                    os.set_inheritable(descriptor, False)
                    return socket.socket(fileno=descriptor)
        raise SandboxError(f"the endpoint cannot be opened in the sandbox, which must run on this kernel: {complaint}")

    async def _listen_commands(self, folder: str) -> AsyncIterator[Sequence[str]]:
        """The ways to run `listen_inside`, which are tried in turn."""
        yield [sys.executable, *LISTEN_INSIDE, folder, str(await self.process_id())]


def _bind(receiver: socket.socket, folder: str) -> None:
    """Bind through a descriptor, since a socket's path may have only about 100 bytes."""
    if sys.platform != "linux":
        raise SandboxError("an agent runs inside a sandbox only on Linux")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        receiver.bind(f"/proc/self/fd/{descriptor}/{listen_inside.RECEIVER}")
    finally:
        os.close(descriptor)
