"""The policy's server: which weights it holds, and putting a checkpoint's in their place."""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from evalstream.config.sft import Route
from orchestrator.client.model import ModelClient
from orchestrator.models.seats import Seat
from orchestrator.online.checkpoints import Checkpoint
from orchestrator.online.restart_detector import RestartDetector
from orchestrator.online.weight_reload import IN_PLACE, SALTED, ReloadError, Server


class Hosting(Protocol):
    """The policy's server, whether `sft` starts it or not."""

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
        clients: Mapping[Seat, ModelClient],
        start: str | None,
        *,
        reloaded_before: bool,
        checks_names: bool = False,
    ) -> None:
        """`start` is where the first weights lie, if that is known.

        `checks_names` says that the server refuses a model name that it does not have, so that need not be tested.
        """
        self._hosting = hosting
        self._route = route
        self._clients = clients
        self._start = start
        self._reloaded = reloaded_before
        self._first_name = next(iter(clients.values())).model
        self._checks_names = checks_names

    @contextlib.asynccontextmanager
    async def holding(
        self, checkpoint: Checkpoint, on_restart: Callable[[str], None]
    ) -> AsyncIterator[tuple[dict[Seat, ModelClient], RestartDetector]]:
        """Load a checkpoint, and give clients whose every reply is from its weights. Raises ReloadError."""
        await self._hosting.ensure_up()
        detector = RestartDetector(self._hosting.servers, self._route, on_restart)
        async with contextlib.AsyncExitStack() as stack:
            name = self._first_name
            if self._route in IN_PLACE:
                await detector.note_start_times()
                await detector.note_paths(await self._replace(checkpoint))
            elif checkpoint.path is not None:
                name = f"step_{checkpoint.step}-{checkpoint.weights}"
                if self._route == "model-path":
                    name = stack.enter_context(_alias(checkpoint.path, checkpoint.weights))
                await self._add(checkpoint.path, name)
            if not checkpoint.is_intact():
                raise ReloadError(f"{checkpoint.path} changed while it was being loaded")
            # vLLM shares a cached prefix only among requests with the same salt, so each load gets a new one.
            salt = {"cache_salt": os.urandom(16).hex()} if self._route in SALTED else None
            clients = {
                seat: client.derive(model=name, extra_body=salt, verify_weights=detector.verify_weights)
                for seat, client in self._clients.items()
            }
            for endpoint in {client.endpoint for client in clients.values()}:
                endpoint.observers.append(detector.observe)
                stack.callback(endpoint.observers.remove, detector.observe)
            async with detector.watching():
                yield clients, detector
        for server in self._hosting.servers if self._route == "lora" and checkpoint.path else ():
            await server.unload_adapter(name)

    async def _replace(self, checkpoint: Checkpoint) -> str | None:
        """Reload in place, and return the path loaded: None if the server has the first weights already."""
        if checkpoint.path is None and self._hosting.untouched:
            return None
        if checkpoint.is_adapter():  # a server may find no tensor that it knows, load none, and report success
            raise ReloadError(
                f"{checkpoint.path} holds an adapter, and not a model's weights. "
                'Merge it before publishing, or serve it from vLLM with inference.reload = "lora"'
            )
        if path := str(checkpoint.path or self._start or ""):
            self._reloaded, self._hosting.untouched = True, False
            await self._reload(path, self._first_name)
            return path
        held = [await server.model_path() for server in self._hosting.servers]
        if any(self._reloaded if path is None else re.search(r"/step_\d+/?$", path) for path in held):
            raise ReloadError(
                "the server may still hold a checkpoint, and not the weights that training starts from. "
                "Name those with `model`, so that they can be loaded again, or set eval.skip_first_step"
            )
        return None

    async def _add(self, path: Path, name: str) -> None:
        await self._reload(str(path), name)
        for server in () if self._checks_names else self._hosting.servers:
            if await server.answers_to(f"{name}-absent-{os.urandom(4).hex()}"):
                raise ReloadError(
                    f"{server.name} answers to any model name, so inference.reload = {self._route!r} may be scoring "
                    "its first weights. Choose another route, or go ahead with --eval.client.skip_model_check"
                )
        self._checks_names = True

    async def _reload(self, path: str, name: str) -> None:
        # Every replica is waited for, so that no reload can land in the middle of the next epoch.
        reloads = (server.reload(self._route, path, name) for server in self._hosting.servers)
        for error in await asyncio.gather(*reloads, return_exceptions=True):
            if error is not None:
                raise error


@contextlib.contextmanager
def _alias(folder: Path, weights: str) -> Iterator[str]:
    """Link to the folder under a path that no other weights have had, since a server caches models by path."""
    links = folder.parent.with_name("served")
    link = links / weights / folder.name
    shutil.rmtree(links, ignore_errors=True)
    try:
        link.parent.mkdir(parents=True)
        link.symlink_to(os.path.relpath(folder, link.parent))
    except OSError as error:
        raise ReloadError(f"cannot make the link {link}: {error.strerror}") from None
    try:
        yield str(link)
    finally:
        shutil.rmtree(links, ignore_errors=True)
