"""The pacing, failure counts and outage that all calls to one model at one base URL share."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable

from evalstream.store.records import Outage, now
from orchestrator.client.faults import Fault
from orchestrator.client.pacing import Pacer

log = logging.getLogger("evalstream")

# The endpoint is down once this many calls in a row have run out of retries. Fewer could be due to their prompts.
_DOWN_AFTER = 16
_WORTH_REPORTING = 3.0  # seconds; a shorter wait is an ordinary retry
_WARNING_INTERVAL = 60.0  # an endpoint that limits its rate may make us wait every few seconds


class EndpointHealth:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pacer = Pacer()
        self.successes = 0
        self.observers: list[Callable[[Fault | None], None]] = []
        """Each is called after every try, with its fault or with None for a reply."""
        self.record_outage: Callable[[Outage], None] = lambda outage: None
        self.failing_since: float | None = None
        """When the first of the tries failed that no reply has followed, on the monotonic clock."""
        self._exhausted = 0
        self._outage: Outage | None = None
        self._outage_ended = asyncio.Event()
        self._warned_at = -math.inf

    def succeeded(self) -> None:
        self.successes += 1
        self._exhausted = 0
        if self.failing_since or self._outage:
            self.is_back()
        for observer in self.observers:
            observer(None)

    def failed(self, fault: Fault) -> None:
        for observer in self.observers:
            observer(fault)

    def gave_up(self) -> bool:
        """Count a call that has run out of retries, and return whether the endpoint now counts as down."""
        self._exhausted += 1
        return self._exhausted >= _DOWN_AFTER

    def note_failing(self) -> float:
        """Note a try that failed for a passing reason, and return `failing_since`."""
        self.failing_since = self.failing_since or time.monotonic()
        return self.failing_since

    def report_wait(self, fault: Fault, seconds: float, patience: float) -> None:
        """Record and log an outage, if one has begun now that a call is to wait this long."""
        waited = time.monotonic() - self.note_failing()
        if self._outage is not None or waited + seconds < _WORTH_REPORTING:
            return
        reason = fault.message[:300] + (f" (Retry-After: {fault.retry_after:g} s)" if fault.retry_after else "")
        since = round(now() - waited, 3)
        self._outage = Outage(now(), self.name, since, reason, since + patience if patience else None)
        self._outage_ended.clear()
        self.record_outage(self._outage)
        if is_news := time.monotonic() - self._warned_at > _WARNING_INTERVAL:
            self._warned_at = time.monotonic()
        log.log(logging.WARNING if is_news else logging.INFO, "%s", self._outage.describe())

    def is_back(self) -> None:
        self.failing_since = None
        if self.pacer.is_held:  # the reply is to a call from before a Retry-After, which still has to be waited out
            return
        outage, self._outage = self._outage, None
        if outage is not None:
            self._outage_ended.set()
            self.record_outage(Outage(now(), self.name, outage.since, outage.reason, ended=True))
            log.info("%s answers again, after %.0f s", self.name, now() - outage.since)

    async def sleep(self, seconds: float) -> None:
        """Wait before a retry, but no longer than the present outage lasts."""
        if self._outage is None:
            await asyncio.sleep(seconds)
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._outage_ended.wait(), seconds)
