"""Where the policy is served: by the embedded server, by a command of the user's, or by a server already running."""

import asyncio
import contextlib
import logging
import random
import socket
import time
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from evalstream.config.sft import PORT, InferenceConfig
from evalstream.errors import ConfigError
from evalstream.system.child import Child
from evalstream.system.processes import describe_exit
from launcher.processes.child_log import ChildLog
from launcher.sft import spawning
from orchestrator.client.secrets import public_url
from orchestrator.models.seats import Seat
from orchestrator.online.weight_reload import IN_PLACE, ReloadError, Server
from orchestrator.source import Source

log = logging.getLogger("evalstream")

_RETRY_SECONDS = 0.2
# Below those that the OS hands out, or any new socket could take the port while the server is still loading.
_PORTS = range(20_000, 30_000)
_THIS_HOST = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "::")


class ExternalServer:
    """A server that `sft` does not start."""

    def __init__(self, servers: list[Server], timeout: float, *, untouched: bool) -> None:
        self.servers = servers
        self.untouched = untouched
        self._timeout = timeout
        self._down_since: float | None = None

    async def ensure_up(self) -> None:
        """Wait for the server. The timeout counts from the start of an outage, however many epochs meet it."""
        for server in self.servers:
            while True:
                try:
                    await server.ping()
                    break
                except ReloadError as error:
                    if self._down_since is None:
                        self._down_since = time.monotonic()
                        log.warning("Waiting up to %g s for %s", self._timeout, server.name)
                    if time.monotonic() - self._down_since > self._timeout:
                        raise ReloadError(f"the server is down: {error}") from None
                await asyncio.sleep(_RETRY_SECONDS)
        self._down_since = None


class CommandServer:
    """`inference.command`, started again whenever it is found dead."""

    def __init__(
        self, config: InferenceConfig, url: str, server: Server, child_log: ChildLog, environment: Mapping[str, str]
    ) -> None:
        self.servers = [server]
        self.untouched = True
        self._config = config
        self._url = url
        self._log = child_log
        self._environment = environment
        self._child: Child | None = None

    async def ensure_up(self) -> None:
        deadline, started = time.monotonic() + self._config.timeout, False
        while True:
            if self._child is None or not self._child.is_alive:
                death = await self._reap()
                if started:
                    raise ReloadError(f"inference.command {death} before it was ready\n{self._log.tail()}".strip())
                if death:
                    log.warning("The inference server %s; starting it again", death)
                await self._start()
                started = True
            try:
                return await self.servers[0].ping()
            except ReloadError as error:
                if time.monotonic() > deadline:
                    await self._reap()
                    late = f"inference.command was not ready within inference.timeout ({self._config.timeout:g} s)"
                    raise ReloadError(f"{late}: {error}\n{self._log.tail()}".strip()) from None
            await asyncio.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            spawning.end(child)

    async def _reap(self) -> str | None:
        child = self._child
        await asyncio.to_thread(self.close)
        return describe_exit(child.process.returncode) if child else None

    async def _start(self) -> None:
        port = _host_and_port(self._url)[1]
        try:
            connection = await asyncio.to_thread(socket.create_connection, (urlsplit(self._url).hostname, port), 3)
        except OSError:
            command = [word.replace(PORT, str(port)) for word in self._config.command or ()]
            self._child = spawning.start(command, self._config.cwd, self._log, self._environment)
            self.untouched = True
            return
        connection.close()
        raise ReloadError(f"something already listens at {self.servers[0].name}; to use it, drop inference.command")


def free_url() -> str:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}/v1"
    raise ConfigError("found no free port for inference.command; choose one with eval.client.base_url")


def divide_seats(sources: Sequence[Source], inference: InferenceConfig) -> tuple[list[Seat], list[Seat]]:
    """Split the seats into those that follow the checkpoints and those that must not. Raises ConfigError."""
    first = sources[0].primary
    places = set(map(_host_and_port, first.client.urls))
    following, fixed = [], []
    for source in sources:
        for seat in source.seats.values():
            key = f"{source.name}: env.{seat.name}"
            if seat.role == "policy":
                following.append(seat)
                if seat.config.client.urls or seat.model != first.model:
                    raise ConfigError(
                        f"{key} is a policy seat, so it follows the checkpoints, and cannot have a model or a "
                        "base_url of its own; set eval.model and eval.client.base_url"
                    )
                continue
            fixed.append(seat)
            shared = [url for url in seat.client.urls if _host_and_port(url) in places]
            if shared and inference.reload in IN_PLACE:
                raise ConfigError(
                    f"{key} is the {seat.role}, and must keep its weights, but each checkpoint replaces those at "
                    f"{public_url(shared[0])}. Give it a client.base_url of its own, or a local/ model."
                )
    return following, fixed


def _host_and_port(url: str) -> tuple[str | None, int]:
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in _THIS_HOST else parts.hostname
    return host, parts.port or (443 if parts.scheme == "https" else 80)
