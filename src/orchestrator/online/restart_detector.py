"""Notices a server that restarts during an epoch, as it comes back with the weights that it started on."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from evalstream.config.sft import Route
from orchestrator.client.faults import Fault
from orchestrator.online.weight_reload import IN_PLACE, ReloadError, Server, Silent
from orchestrator.scheduling.stop import Stopped

_BEAT_SECONDS = 1.0  # far less than any real server takes to restart
_SLOW_BEAT_SECONDS = 5.0  # where names keep the weights apart, it only has to find a dead server
_SPACING_SECONDS = 0.05  # replies that arrive within this share one check
_SILENCES = 6  # checks in a row that may time out while replies wait for one


class RestartDetector:
    """Where a server has a witness, no reply is recorded until a check that began after it has passed.

    Where it has none, a missed heartbeat or a broken call is taken for a restart.
    """

    def __init__(self, servers: Sequence[Server], route: Route) -> None:
        self.doubt: str | None = None
        self._servers = servers
        self._route = route
        self._witnesses: dict[Server, tuple[Callable[[], Awaitable[str | None]], str | None]] = {}
        self._waiting: list[asyncio.Future[None]] = []
        self._wanted = asyncio.Event()
        self._on_doubt: Callable[[str], None] = lambda reason: None

    async def note_start_times(self) -> None:
        """Call it before the reload, or a restart just after that would be taken for the start. Raises ReloadError."""
        for server in self._servers:
            if (started := await server.start_time()) is not None:
                self._witnesses[server] = server.start_time, started

    async def note_paths(self, loaded: str | None) -> None:
        """Call it after the reload, if there is one. Raises ReloadError."""
        for server in self._servers if self._route == "sglang" else ():
            if (held := await server.model_path()) is None:
                continue
            if loaded is not None and os.path.normpath(held) != os.path.normpath(loaded):
                raise ReloadError(f"{server.name} took the reload, but says that it holds {held}")
            self._witnesses[server] = server.model_path, held

    @contextlib.asynccontextmanager
    async def kept(self, on_doubt: Callable[[str], None]) -> AsyncIterator[None]:
        self._on_doubt = on_doubt
        beating = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            beating.cancel()
            await asyncio.gather(beating, return_exceptions=True)

    async def verify_weights(self) -> None:
        """Raises Stopped, which leaves the episode owed, unless the reply just received can be trusted."""
        if self._witnesses and self.doubt is None:
            self._waiting.append(checked := asyncio.get_running_loop().create_future())
            self._wanted.set()
            await checked
        if self.doubt is not None:
            raise Stopped

    def observe(self, fault: Fault | None) -> None:
        if fault is None or len(self._witnesses) == len(self._servers):
            return
        if self._route in IN_PLACE:
            telling = fault.cause == "network" or fault.status in (502, 503, 504)
        else:  # the name keeps other weights out, but an adapter is forgotten
            telling = self._route == "lora" and fault.status == 404
        if telling:
            self._distrust(f"a call failed as it would if the server had restarted ({fault})")

    async def _beat(self) -> None:
        silences = 0
        while self.doubt is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BEAT_SECONDS if self._route in IN_PLACE else _SLOW_BEAT_SECONDS):
                    await self._wanted.wait()
            self._wanted.clear()
            covered = len(self._waiting)
            try:
                for server in self._servers:
                    await self._check(server)
            except Silent as error:
                silences += bool(covered)
                if silences >= _SILENCES:
                    self._distrust(str(error))
            except ReloadError as error:
                self._distrust(str(error))
            else:
                silences = 0
                self._release(covered)
                await asyncio.sleep(_SPACING_SECONDS)

    async def _check(self, server: Server) -> None:
        if server not in self._witnesses:
            await server.ping()
            return
        witness, noted = self._witnesses[server]
        if (said := await witness()) != noted:
            raise ReloadError(f"{server.name} has restarted, or been reloaded by another: {noted} is now {said}")

    def _distrust(self, reason: str) -> None:
        if self.doubt is None:
            self.doubt = reason
            self._on_doubt(reason)
            self._release(len(self._waiting))

    def _release(self, count: int) -> None:
        released, self._waiting = self._waiting[:count], self._waiting[count:]
        for checked in released:
            if not checked.done():
                checked.set_result(None)
