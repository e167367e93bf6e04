"""Admission under a cap for each endpoint: feeds the controllers, and reports what they decide."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from orchestrator.client.faults import Fault
from orchestrator.client.health import EndpointHealth
from orchestrator.client.http import Host
from orchestrator.client.model import ModelClient
from orchestrator.concurrency.controller import Controller, Reason
from orchestrator.concurrency.gauges import Fleet, Page, read_page
from orchestrator.models.seats import Seat
from orchestrator.scheduling.admission import Admission
from orchestrator.source import Source

log = logging.getLogger("evalstream")

_POLL_SECONDS = 1.0  # a page costs an engine some milliseconds, and its gauges may move no faster than this
_OPENING_POLL_SECONDS = 0.25  # each doubling waits for a reading
_PAGE_SECONDS = 5.0  # an older reading would describe another load
# A hosted API will never have the page, but an engine may publish its gauges only once it has had work.
_LONGEST_POLL_SECONDS = 300.0


class AdaptiveAdmission(Admission):
    """An episode counts against every endpoint that its source's seats use, for as long as it runs."""

    def __init__(
        self,
        least: int,
        most: int,
        sources: Sequence[Source],
        clients: Mapping[Seat, ModelClient],
        report: Callable[[str, int, str], None],
    ) -> None:
        """`report` is given an endpoint's name, its new cap and the reason."""
        super().__init__(most)
        self._report = report
        self._controllers: dict[EndpointHealth, Controller] = {}
        self._of_source: dict[str, list[Controller]] = {}
        self._polls: list[asyncio.Task[None]] = []
        for source in sources:
            used = {clients[seat].endpoint: clients[seat].hosts for seat in source.seats.values() if seat in clients}
            for endpoint, hosts in used.items():
                if endpoint not in self._controllers:
                    self._controllers[endpoint] = Controller(least, most, time.monotonic())
                    endpoint.observers.append(functools.partial(self._observe, endpoint))
                    self._polls.append(asyncio.create_task(self._poll(endpoint, hosts)))
                    report(endpoint.name, least, "start")
            self._of_source[source.name] = [self._controllers[endpoint] for endpoint in used]

    def allows(self, source: Source) -> bool:
        return super().allows(source) and all(controller.has_room for controller in self._of_source[source.name])

    def enter(self, source: Source) -> None:
        super().enter(source)
        for controller in self._of_source[source.name]:
            controller.enter()

    def leave(self, source: Source) -> None:
        super().leave(source)
        for controller in self._of_source[source.name]:
            controller.leave()

    async def close(self) -> None:
        for poll in self._polls:
            poll.cancel()
        for outcome in await asyncio.gather(*self._polls, return_exceptions=True):
            if isinstance(outcome, Exception):
                log.error("Internal error while reading /metrics", exc_info=outcome)

    def _observe(self, endpoint: EndpointHealth, fault: Fault | None) -> None:
        controller, now = self._controllers[endpoint], time.monotonic()
        if fault is None:
            self._act(endpoint, controller.replied(now))
        elif fault.cause == "rate_limit":
            self._act(endpoint, controller.rate_limited(now, fault.retry_after))
        elif fault.cause == "timeout":
            self._act(endpoint, controller.timed_out(now))

    async def _poll(self, endpoint: EndpointHealth, hosts: Sequence[Host]) -> None:
        controller, fleet, delay, had_data = self._controllers[endpoint], Fleet(), _OPENING_POLL_SECONDS, False
        while True:
            pages = await asyncio.gather(*map(_fetch, hosts))
            now = time.monotonic()
            load = fleet.load(now, {replica: page for replica, page in enumerate(pages) if page})
            if had_data and load is None:
                log.info("%s has stopped reporting its load, so its cap will not rise until it does", endpoint.name)
            had_data = load is not None
            self._act(endpoint, controller.read(now, load))
            if fleet.has_reported:
                delay = _OPENING_POLL_SECONDS if controller.opening else _POLL_SECONDS
            else:
                delay = min(_LONGEST_POLL_SECONDS, delay * 2)
            await asyncio.sleep(delay)

    def _act(self, endpoint: EndpointHealth, reason: Reason | None) -> None:
        controller = self._controllers[endpoint]
        endpoint.pacer.adaptive_spacing = controller.spacing
        if reason:
            self._report(endpoint.name, controller.cap, reason)
        if controller.has_room:
            self.has_room.set()


async def _fetch(host: Host) -> Page | None:
    # A server behind a path prefix has its page under that prefix; one at the root would be another server's.
    path = unquote(urlsplit(host.name).path).rstrip("/").removesuffix("/v1") + "/metrics"
    try:
        async with asyncio.timeout(_PAGE_SECONDS):
            response = await host.request(path)
    except (Fault, TimeoutError):
        return None
    return read_page(response.body) if response.status == 200 else None
