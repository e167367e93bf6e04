"""Asks the endpoints which models they serve, and makes each seat's client."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalstream.dialects.base import count
from evalstream.errors import ConfigError, first_few
from orchestrator.client.faults import Fault
from orchestrator.client.health import EndpointHealth
from orchestrator.client.http import Host, Session
from orchestrator.client.model import ModelClient
from orchestrator.client.prices import list_pricing
from orchestrator.client.readiness import find_model, list_models, look_up_alias
from orchestrator.client.secrets import Redactor
from orchestrator.models.providers import LOCAL, missing_key, provider_of, request_headers
from orchestrator.models.quirks import dialect_for
from orchestrator.models.seats import Seat

_QUICK_LISTING_SECONDS = 3.0

ServeEmbedded = Callable[[str, Path], AbstractAsyncContextManager[str]]
"""Starts the embedded server on a model, logging to a file, and gives its URL."""


@dataclass
class Served:
    """What is known of the seats' models once their endpoints have been asked."""

    clients: dict[Seat, ModelClient] = field(default_factory=dict)
    roots: dict[Seat, str] = field(default_factory=dict)
    """The weights that the server says lie behind the model's name."""
    precisions: dict[str, str] = field(default_factory=dict)
    """By model name, what our own embedded server computes in."""
    unreachable: str | None = None
    """Why some seat has no client."""


class Models:
    def __init__(self, stack: AsyncExitStack, redact: Redactor, serve_embedded: ServeEmbedded) -> None:
        self._stack = stack
        self._redact = redact
        self._serve_embedded = serve_embedded
        self._session = Session()
        stack.push_async_callback(self._session.aclose)
        self._endpoints: dict[tuple[str, ...], EndpointHealth] = {}
        self._listings: dict[tuple[str, str], list[dict[str, Any]]] = {}
        self._embedded: dict[str, str] = {}

    async def name(self, seats: Iterable[Seat]) -> dict[Seat, str]:
        """Find the model of each seat that names none: the only one that its endpoint lists. Raises Fault."""
        names = {}
        for seat in seats:
            if not seat.model:
                host, listing = (await self._list_replicas(seat, self._hosts(seat, seat.client.urls)))[0]
                listed = [entry["id"] for entry in listing]
                if len(listed) != 1:
                    found = f"lists {first_few(listed, 8)}" if listed else "lists none"
                    flag = "-m" if seat.role == "policy" else f"--env.{seat.name}.model"
                    raise ConfigError(f"which model? {host.name} {found}. Name one with {flag}.")
                names[seat] = listed[0]
        return names

    async def can_name(self, seats: Iterable[Seat]) -> bool:
        """Whether every seat that names no model has an endpoint that lists its models, without waiting for any."""
        try:
            for seat in seats:
                for host in self._hosts(seat, [] if seat.model else seat.client.urls[:1]):
                    await asyncio.wait_for(list_models(host, 0, needed=True), _QUICK_LISTING_SECONDS)
        except (Fault, TimeoutError):
            return False
        return True

    async def connect(self, seats: Iterable[Seat], logs: Path, unlisted: Collection[Seat] = ()) -> Served:
        """Wait for each seat's endpoint, or start the embedded server, and check that it has the model.

        The models of the `unlisted` seats are taken on trust.
        """
        served = Served()
        try:
            for seat in seats:
                if not seat.is_oracle:
                    urls = seat.client.urls or [await self._start_embedded(seat.model, logs)]
                    hosts = self._hosts(seat, urls)
                    entry = await self._check(seat, hosts, seat.client.skip_model_check or seat in unlisted)
                    if root := self._root(entry):
                        served.roots[seat] = root
                    if entry.get("owned_by") == "evalstream" and "precision" in entry:
                        served.precisions[seat.model] = str(entry["precision"])
                    served.clients[seat] = self._client(seat, urls, hosts, entry)
        except Fault as fault:
            served.unreachable = self._redact(fault.message)
        return served

    async def check(self, seats: Iterable[Seat]) -> None:
        """Check the models of the seats that have an endpoint, without starting anything. Raises Fault."""
        for seat in seats:
            if seat.client.urls:
                await self._check(seat, self._hosts(seat, seat.client.urls), seat.client.skip_model_check)

    async def read_roots_if_reachable(self, seats: Iterable[Seat]) -> dict[Seat, str]:
        """For seats that will make no call, and so do not wait for their server."""
        roots = {}
        for seat in seats:
            with contextlib.suppress(Fault, ConfigError, TimeoutError):
                for host in self._hosts(seat, seat.client.urls[:1]):
                    listed = await asyncio.wait_for(list_models(host, 0), _QUICK_LISTING_SECONDS)
                    if root := self._root(find_model(seat.model, listed, host)):
                        roots[seat] = root
        return roots

    def _client(self, seat: Seat, urls: Sequence[str], hosts: Sequence[Host], entry: dict[str, Any]) -> ModelClient:
        name = f"{', '.join(host.name for host in hosts)} ({seat.model})"
        endpoint = self._endpoints.setdefault((*urls, seat.model), EndpointHealth(name))  # providers limit by model
        if rate := seat.client.requests_per_minute:
            endpoint.pacer.spacing = max(endpoint.pacer.spacing, 60 / rate)
        dialect, cap = dialect_for(seat.client), count(entry, "max_tokens")
        return ModelClient(
            seat.model,
            seat.client,
            seat.sampling,
            hosts,
            endpoint,
            self._redact,
            dialect=dialect,
            list_pricing=list_pricing(provider_of(seat.client).price_list, seat.model),
            listed_cap=cap,
        )

    def _root(self, entry: dict[str, Any]) -> str | None:
        return self._redact(root) if isinstance(root := entry.get("root"), str) else None

    async def _check(self, seat: Seat, hosts: Sequence[Host], trusted: bool) -> dict[str, Any]:
        """Return the model's entry in the list. One replica that is up is enough, but none may serve another model."""
        entries = []
        for host, listed in await self._list_replicas(seat, hosts):
            may_be_unlisted = trusted or not provider_of(seat.client).lists_all
            is_listed = any(entry["id"] == seat.model for entry in listed)
            if not is_listed and seat.client.api == "anthropic" and (aliased := await look_up_alias(seat.model, host)):
                entries.append(aliased)
            else:
                entries.append({} if may_be_unlisted and not is_listed else find_model(seat.model, listed, host))
        if len(roots := set(filter(None, map(self._root, entries)))) > 1 and not trusted:
            raise Fault(
                "fatal",
                f"the replicas serve {seat.model!r} from different weights: {' and '.join(sorted(roots))}. "
                "If those are copies of one model, --client.skip_model_check goes ahead.",
            )
        return entries[0]

    async def _list_replicas(self, seat: Seat, hosts: Sequence[Host]) -> list[tuple[Host, list[dict[str, Any]]]]:
        """Return the replicas that are up, with what each lists. Raises Fault if none is."""
        listings = await asyncio.gather(*(self._list(seat, host) for host in hosts), return_exceptions=True)
        found = []
        for host, listed in zip(hosts, listings, strict=True):
            if not isinstance(listed, BaseException):
                found.append((host, listed))
            elif not isinstance(listed, Fault) or all(isinstance(other, Fault) for other in listings):
                raise listed
        return found

    async def _list(self, seat: Seat, host: Host) -> list[dict[str, Any]]:
        if variable := missing_key(seat.client, os.environ):
            raise Fault("fatal", f"${variable} is not set; it should hold the key for {host.name}")
        key = host.name, seat.client.model_dump_json(include={"api", "api_key_var", "headers", "headers_from_env"})
        if key not in self._listings:
            self._listings[key] = await list_models(host, seat.client.wait_for_ready_timeout, needed=not seat.model)
        return self._listings[key]

    def _hosts(self, seat: Seat, urls: Sequence[str]) -> list[Host]:
        if seat.is_embedded:
            return [Host(self._session, url, {}) for url in urls]
        return [Host(self._session, url, request_headers(seat.client, url, os.environ)) for url in urls]

    async def _start_embedded(self, model: str, logs: Path) -> str:
        if model not in self._embedded:
            server = self._serve_embedded(model.removeprefix(LOCAL), logs / "inference.log")
            self._embedded[model] = await self._stack.enter_async_context(server)
        return self._embedded[model]
