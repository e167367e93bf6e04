"""The policy's server: which weights it holds, and putting a checkpoint's in their place."""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from evalstream.config.sft import Route
from orchestrator.client.model import ModelClient
from orchestrator.client.secrets import Redactor
from orchestrator.models.seats import Seat
from orchestrator.online.checkpoints import Checkpoint
from orchestrator.online.restart_detector import RestartDetector
from orchestrator.online.weight_reload import IN_PLACE, SALTED, ReloadError, Server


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
        seats: Sequence[Seat],
        start: str | None,
        redact: Redactor,
        *,
        reloaded_before: bool,
        heeds_names: bool = False,
    ) -> None:
        """`start` is where the first weights lie, if that is known. `heeds_names` skips the any-name check."""
        self._hosting = hosting
        self._route = route
        self._seats = seats
        self._start = start
        self._redact = redact
        self._reloaded = reloaded_before
        self._first_name = seats[0].model
        self._heeds_names = heeds_names

    @contextlib.asynccontextmanager
    async def holding(self, checkpoint: Checkpoint, on_doubt: Callable[[str], None]) -> AsyncIterator[RestartDetector]:
        """Inside, every reply that a policy seat gets is from these weights. Raises ReloadError."""
        await self._hosting.ensure_up()
        watch = RestartDetector(self._hosting.servers, self._route)
        async with contextlib.AsyncExitStack() as stack:
            name = self._first_name
            if self._route in IN_PLACE:
                await watch.note_start_times()
                await watch.note_paths(await self._replace(checkpoint))
            elif checkpoint.path is not None:
                name = f"step_{checkpoint.step}-{checkpoint.weights}"
                if self._route == "model-path":
                    name = stack.enter_context(_alias(checkpoint.path, checkpoint.weights))
                await self._add(checkpoint.path, name)
            if not checkpoint.is_intact():
                raise ReloadError(f"{checkpoint.path} changed while it was being loaded")
            callers = self._callers()
            for caller in callers:
                caller.model, caller.verify_weights = name, watch.verify_weights
            for endpoint in {caller.endpoint for caller in callers}:
                endpoint.observers.append(watch.observe)
                stack.callback(endpoint.observers.remove, watch.observe)
            async with watch.kept(on_doubt):
                yield watch
        for server in self._hosting.servers if self._route == "lora" and checkpoint.path else ():
            await server.unload_adapter(name)

    def _callers(self) -> list[ModelClient]:
        """vLLM shares a cached prefix only among requests with the same salt, so each load gets a new one."""
        salt = {"cache_salt": os.urandom(16).hex()}
        for seat in self._seats if self._route in SALTED else ():
            if old := seat.caller:
                sampling = seat.sampling.model_copy(update={"extra_body": seat.sampling.extra_body | salt})
                seat.caller = ModelClient(old.model, old.config, sampling, old.hosts, old.endpoint, self._redact)
        return [seat.caller for seat in self._seats if seat.caller]

    async def _replace(self, checkpoint: Checkpoint) -> str | None:
        """Returns what it has loaded, which is nothing if the server has the first weights already."""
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
        for server in () if self._heeds_names else self._hosting.servers:
            if await server.answers_to(f"{name}-absent-{os.urandom(4).hex()}"):
                raise ReloadError(
                    f"{server.name} answers to any model name, so inference.reload = {self._route!r} may be scoring "
                    "its first weights. Choose another route, or go ahead with --eval.client.skip_model_check"
                )
        self._heeds_names = True

    async def _reload(self, path: str, name: str) -> None:
        # Every replica is waited for, so that no reload can land in the middle of the next epoch.
        reloads = (server.reload(self._route, path, name) for server in self._hosting.servers)
        for error in await asyncio.gather(*reloads, return_exceptions=True):
            if error is not None:
                raise error


@contextlib.contextmanager
def _alias(folder: Path, weights: str) -> Iterator[str]:
    """A path to the folder that no other weights have had: a server keeps what it has loaded, by its name."""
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
