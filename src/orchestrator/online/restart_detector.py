"""Notices a server that restarts during an epoch, as it comes back with the weights that it started on."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from evalstream.config.sft import Route
from orchestrator.client.faults import Fault
from orchestrator.online.weight_reload import IN_PLACE, ReloadError, Server, ServerTimeout
from orchestrator.scheduling.stop import Stopped

_CHECK_SECONDS = 1.0  # far less than any real server takes to restart
_SLOW_CHECK_SECONDS = 5.0  # where names keep the weights apart, it only has to find a dead server
_SPACING_SECONDS = 0.05  # replies that arrive within this share one check
_TIMEOUTS = 6  # checks in a row that may time out while replies wait for one


class RestartDetector:
    """A marker is something that a restart changes: the server's start time, or the path that it says it has loaded.

    Where a server has one, no reply is recorded until a check that began after the reply has passed. Where it has
    none, a failed check or a broken call is taken for a restart.
    """

    def __init__(self, servers: Sequence[Server], route: Route, on_restart: Callable[[str], None]) -> None:
        self.restart_sign: str | None = None
        """Why the server may have lost the weights, once there is a reason to think so."""
        self._servers = servers
        self._route = route
        self._markers: dict[Server, tuple[Callable[[], Awaitable[str | None]], str | None]] = {}
        self._waiting: list[asyncio.Future[None]] = []
        self._wanted = asyncio.Event()
        self._on_restart = on_restart

    async def note_start_times(self) -> None:
        """Call it before the reload, or a restart just after that would be taken for the start. Raises ReloadError."""
        for server in self._servers:
            if (started := await server.start_time()) is not None:
                self._markers[server] = server.start_time, started

    async def note_paths(self, loaded: str | None) -> None:
        """Call it after the reload, if there is one. Raises ReloadError."""
        for server in self._servers if self._route == "sglang" else ():
            if (held := await server.model_path()) is None:
                continue
            if loaded is not None and os.path.normpath(held) != os.path.normpath(loaded):
                raise ReloadError(f"{server.name} took the reload, but says that it holds {held}")
            self._markers[server] = server.model_path, held

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        checking = asyncio.create_task(self._check_repeatedly())
        try:
            yield
        finally:
            checking.cancel()
            await asyncio.gather(checking, return_exceptions=True)

    async def verify_weights(self) -> None:
        """Check that the reply just received is from the right weights. Raises Stopped, so the episode stays owed."""
        if self._markers and self.restart_sign is None:
            self._waiting.append(checked := asyncio.get_running_loop().create_future())
            self._wanted.set()
            await checked
        if self.restart_sign is not None:
            raise Stopped

    def observe(self, fault: Fault | None) -> None:
        if fault is None or len(self._markers) == len(self._servers):
            return
        if self._route in IN_PLACE:
            suspicious = fault.cause == "network" or fault.status in (502, 503, 504)
        else:  # the name keeps other weights out, but an adapter is forgotten
            suspicious = self._route == "lora" and fault.status == 404
        if suspicious:
            self._report_restart(f"a call failed as it would if the server had restarted ({fault})")

    async def _check_repeatedly(self) -> None:
        timeouts = 0
        while self.restart_sign is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS if self._route in IN_PLACE else _SLOW_CHECK_SECONDS):
                    await self._wanted.wait()
            self._wanted.clear()
            covered = len(self._waiting)
            try:
                for server in self._servers:
                    await self._check(server)
            except ServerTimeout as error:
                timeouts += bool(covered)
                if timeouts >= _TIMEOUTS:
                    self._report_restart(str(error))
            except ReloadError as error:
                self._report_restart(str(error))
            else:
                timeouts = 0
                self._release(covered)
                await asyncio.sleep(_SPACING_SECONDS)

    async def _check(self, server: Server) -> None:
        if server not in self._markers:
            await server.ping()
            return
        read_marker, noted = self._markers[server]
        if (said := await read_marker()) != noted:
            raise ReloadError(f"{server.name} has restarted, or been reloaded by another: {noted} is now {said}")

    def _report_restart(self, reason: str) -> None:
        if self.restart_sign is None:
            self.restart_sign = reason
            self._on_restart(reason)
            self._release(len(self._waiting))

    def _release(self, count: int) -> None:
        released, self._waiting = self._waiting[:count], self._waiting[count:]
        for checked in released:
            if not checked.done():
                checked.set_result(None)
