"""Stopping a run early, for a signal, a budget or a fault, without losing a call that has been paid for."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from evalstream.config.eval import Budget
from evalstream.results.tally import Spend, Tally
from orchestrator.recording.writer import StreamError

log = logging.getLogger("evalstream")

GRACE_SECONDS = 5.0
"""How long an interrupted run waits for the calls in flight."""


class StopReason(NamedTuple):
    """Code branches on `cause`. Only `text` is shown and recorded."""

    cause: Literal["interrupt", "budget", "provider", "env_server", "training", "internal"]
    text: str
    """For an interrupt it starts with "interrupted" or "cancelled", which is how readers of a run know one."""


CANCELLED = StopReason("interrupt", "cancelled")


class Stopped(Exception):
    """No more model calls are being made, so the episode stays owed."""


class StopController:
    def __init__(self, budget: Budget, tally: Tally, spend: Callable[[], Spend] | None = None) -> None:
        """`spend` gives what counts against the budget, where that is more than this run's calls."""
        self.reason: StopReason | None = None
        """The first one that was given."""
        self.deadline = math.inf
        """When to stop waiting for the calls that are in flight."""
        self._requested = asyncio.Event()
        self._budget = budget
        self._tally = tally
        self._spend = spend

    def request(self, reason: StopReason, grace: float = math.inf) -> None:
        self.reason = self.reason or reason
        self.deadline = min(self.deadline, time.monotonic() + grace)
        self._requested.set()

    def request_for_error(self, error: Exception, where: str) -> None:
        """Stop at once for an error of our own, which in a callback or a task that nobody awaits would go unseen."""
        if isinstance(error, StreamError):
            self.request(StopReason("internal", str(error)), grace=0)
        else:
            log.error("Internal error %s", where, exc_info=error)
            self.request(StopReason("internal", f"internal error: {error!r}"), grace=0)

    async def wait_for(self, event: asyncio.Event, timeout: float | None = None) -> None:
        """Wait until the event is set, a stop is requested, or the time is up."""
        with contextlib.ExitStack() as stack:
            waits = [asyncio.create_task(one.wait()) for one in (event, self._requested)]
            for wait in waits:
                stack.callback(wait.cancel)
            await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    def admit(self) -> None:
        """Check the budget before a model call. Raises Stopped unless the call may be made."""
        if self.reason is None and (text := self._overspent()):
            self.request(StopReason("budget", text))
        if self.reason is not None:
            raise Stopped

    def _overspent(self) -> str | None:
        budget = self._budget
        if budget.max_tokens is None and budget.max_cost is None:
            return None
        own = self._tally.spend
        spend, spender = (self._spend(), "the sweep") if self._spend else (own, "the run")
        if budget.max_tokens is not None:
            if spend.tokens >= budget.max_tokens:
                return f"{spender} has used {spend.tokens:,} tokens; raise --budget.max_tokens to go on"
            if own.calls and own.unmetered == own.calls:
                return "the server reports no usage, so budget.max_tokens cannot be kept; unset it with None"
        if budget.max_cost is not None and (spend.total.cost or 0) >= budget.max_cost:
            return f"{spender} has cost {spend.total.cost:.4g}; raise --budget.max_cost to go on"
        return None
