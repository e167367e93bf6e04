"""Env-servers that the variants of a sweep use together, so that more models need no more processes."""

import asyncio
from collections.abc import Callable, Hashable

from launcher.config.checked_config import Launch
from launcher.processes.child_log import ChildLog
from launcher.processes.env_servers import EnvServer, Spawned


def server_key(launch: Launch, index: int) -> Hashable:
    """Equal for the sources, of several variants, that one env-server can play. Seats travel with each episode."""
    source = launch.config.source[index]
    return source.name, repr(launch.spec(index)), repr(source.serve), source.serve.ray and id(launch)


class _CopiedLog(ChildLog):
    """Passes each line on to the log of every run that uses the server."""

    def __init__(self, copies: list[ChildLog], redact: Callable[[str], str]) -> None:
        super().__init__(redact)
        self._copies = copies

    def write(self, line: str) -> None:
        super().write(line)
        for copy in tuple(self._copies):
            copy.write(line)


class SharedServer:
    """Starts at once, and ends when the last run that uses it does."""

    def __init__(self, spawn: Callable[[ChildLog], Spawned], redact: Callable[[str], str]) -> None:
        self.users: list[ChildLog] = []
        """The log of each run that uses it."""
        self.spawned = spawn(_CopiedLog(self.users, redact))
        self.locating: asyncio.Future[str] | None = None
        """Gives the address of its latest process."""


class ServerUse(EnvServer):
    """One run's use of a shared server."""

    is_ours = True

    def __init__(self, server: SharedServer, log: ChildLog) -> None:
        super().__init__()
        self._server = server
        self._log = log
        self._located: asyncio.Future[str] | None = None
        server.users.append(log)

    async def locate(self) -> str:
        server = self._server
        if server.locating is self._located:  # otherwise another run has started it, or restarted it, since
            server.locating = asyncio.ensure_future(server.spawned.locate())
            server.locating.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._located = server.locating
        assert self._located is not None
        self.address = await asyncio.shield(self._located)
        self.on_moved()
        return self.address

    def ask_to_end(self) -> None:
        if self._server.users == [self._log]:
            self._server.spawned.ask_to_end()

    def end(self) -> None:
        server = self._server
        if server.users == [self._log]:
            if server.locating:
                server.locating.cancel()
            server.spawned.end()
        if self._log in server.users:
            server.users.remove(self._log)
