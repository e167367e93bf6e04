"""The policy's server: which weights it holds, and putting a checkpoint's in their place."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol

from evalstream.config.sft import Route
from orchestrator.client.model import ModelClient
from orchestrator.online.checkpoints import Checkpoint
from orchestrator.online.routes import IN_PLACE, ReloadError, Server
from orchestrator.online.watch import Watch


class Hosting(Protocol):
    """Whoever can tell where the server is."""

    servers: list[Server]
    untouched: bool
    """The server was started by us, and has had no reload since."""

    async def ensure_up(self) -> None:
        """Wait for the server, or start it again if it is ours. Raises ReloadError."""


class Policy:
    def __init__(
        self,
        hosting: Hosting,
        route: Route,
        callers: Sequence[ModelClient],
        start: str | None,
        *,
        reloaded_before: bool,
        heeds_names: bool = False,
    ) -> None:
        """`start` is where the first weights lie, if that is known. `heeds_names` skips the any-name check."""
        self._hosting = hosting
        self._route = route
        self._callers = callers
        self._start = start
        self._reloaded = reloaded_before
        self._first_name = callers[0].model
        self._heeds_names = heeds_names

    @contextlib.asynccontextmanager
    async def holding(self, checkpoint: Checkpoint, on_doubt: Callable[[str], None]) -> AsyncIterator[Watch]:
        """Inside, every reply that a policy seat gets is from these weights. Raises ReloadError."""
        await self._hosting.ensure_up()
        servers, in_place = self._hosting.servers, self._route in IN_PLACE
        name = await (self._replace(checkpoint) if in_place else self._add(checkpoint))
        watch = Watch(servers, self._route)
        await watch.take_note()
        if not checkpoint.is_intact():
            raise ReloadError(f"{checkpoint.path} changed while it was being loaded")
        endpoints = {caller.endpoint for caller in self._callers}
        for caller in self._callers:
            caller.model, caller.vouch = name, watch.vouch
        for endpoint in endpoints:
            endpoint.observers.append(watch.observe)
        try:
            async with watch.kept(on_doubt):
                yield watch
        finally:
            for endpoint in endpoints:
                endpoint.observers.remove(watch.observe)
        for server in servers if self._route == "lora" and checkpoint.path else ():
            await server.unload_adapter(name)

    async def _replace(self, checkpoint: Checkpoint) -> str:
        if checkpoint.path is None and self._hosting.untouched:
            return self._first_name
        if path := str(checkpoint.path or self._start or ""):
            self._reloaded, self._hosting.untouched = True, False
            await self._reload(path, self._first_name)
            return self._first_name
        held = [await server.model_path() for server in self._hosting.servers]
        if any(self._reloaded if path is None else re.search(r"/step_\d+/?$", path) for path in held):
            raise ReloadError(
                "the server may still hold a checkpoint, and not the weights that training starts from. "
                "Name those with `model`, so that they can be loaded again, or set eval.skip_first_step"
            )
        return self._first_name

    async def _add(self, checkpoint: Checkpoint) -> str:
        if checkpoint.path is None:
            return self._first_name
        path = str(checkpoint.path)
        name = path if self._route == "model-path" else f"step_{checkpoint.step}-{checkpoint.weights}"
        await self._reload(path, name)
        for server in () if self._heeds_names else self._hosting.servers:
            if await server.answers_to(f"{name}-absent-{os.urandom(4).hex()}"):
                raise ReloadError(
                    f"{server.name} answers to any model name, so inference.reload = {self._route!r} may be scoring "
                    "its first weights. Choose another route, or go ahead with --eval.client.skip_model_check"
                )
        self._heeds_names = True
        return name

    async def _reload(self, path: str, name: str) -> None:
        # Every replica is waited for, so that no reload can land in the middle of the next epoch.
        reloads = (server.reload(self._route, path, name) for server in self._hosting.servers)
        for error in await asyncio.gather(*reloads, return_exceptions=True):
            if error is not None:
                raise error
