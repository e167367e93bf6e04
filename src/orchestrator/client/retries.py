"""Decides how long a failed call waits, and when it gives up.

A call that keeps failing may have a prompt that the server cannot handle, or the endpoint may be down. A probe tells
which. In an outage the call keeps its place for `client.outage_timeout`, so that no episode is spent on it.
"""

import time
from collections.abc import Awaitable, Callable

from evalstream.config.client import ClientConfig
from orchestrator.client.faults import Fault
from orchestrator.client.health import EndpointHealth
from orchestrator.client.pacing import backoff

_LONGEST_RETRY_AFTER = 900.0  # beyond this and client.outage_timeout it is better to stop, and be resumed


class CallRetries:
    """The retries of one call."""

    def __init__(
        self, endpoint: EndpointHealth, config: ClientConfig, successes: int, probe: Callable[[], Awaitable[bool]]
    ) -> None:
        """`successes` is the endpoint's count when the call began. `probe` finds out whether it answers at all."""
        self._endpoint = endpoint
        self._config = config
        self._successes = successes
        self._probe = probe
        self._first_failure_at = time.monotonic()
        self._failures = 0
        self._was_up = False

    async def wait(self, fault: Fault) -> None:
        """Wait for the next try. Raises Fault if there is to be none."""
        endpoint, config, asked = self._endpoint, self._config, fault.retry_after
        if asked and asked > max(_LONGEST_RETRY_AFTER, config.outage_seconds):
            raise Fault("fatal", f"{fault.message}. It asks for a wait of {asked:.0f} s, over client.outage_timeout.")
        # A 429 does not use up a retry if other calls have succeeded meanwhile: this one is only queueing.
        self._failures += fault.cause != "rate_limit" or self._successes == endpoint.successes
        self._successes = endpoint.successes
        delay = asked or backoff(max(1, self._failures))
        if holds_all := bool(asked) or fault.cause == "rate_limit":
            endpoint.pacer.hold(delay)
        patience = config.outage_seconds if endpoint.successes else 0.0
        left = max(endpoint.note_failing(), self._first_failure_at) + patience - time.monotonic()
        gives_up, is_up = self._failures > config.max_retries, False
        if patience and (gives_up or left <= 0):
            is_up = not (asked and fault.cause == "rate_limit") and await self._probe()
            if is_up:
                endpoint.is_back()
            elif left <= 0:
                raise Fault("fatal", f"no call has worked for client.outage_timeout ({patience:g} s) at {fault}")
            # The endpoint may only just have come back, so the call is blamed only for a try between two good probes.
            gives_up = gives_up and is_up and self._was_up
        self._was_up = is_up
        if gives_up:
            raise Fault("fatal", f"calls keep failing at {fault}") if endpoint.gave_up() else fault
        if not is_up:
            endpoint.report_wait(fault, delay, patience)
        if not holds_all:
            await endpoint.sleep(min(delay, left) if patience and left > 0 else delay)
