"""Stopping a run early, for a signal, a budget or a fault, without losing what has been paid for."""

import math
import time
from collections.abc import Callable

from evalstream.config.eval import Budget
from evalstream.results.tally import Tally

GRACE_SECONDS = 5.0


class Stopped(Exception):
    """No more calls are being made."""


class StopController:
    def __init__(self, budget: Budget, tally: Tally) -> None:
        self.reason: str | None = None
        self.deadline = math.inf
        """When to stop waiting for the calls that are in flight."""
        self.on_requested: Callable[[], None] = lambda: None
        self._budget = budget
        self._tally = tally

    def request_stop(self, reason: str, grace: float = math.inf) -> None:
        self.reason = self.reason or reason
        self.deadline = min(self.deadline, time.monotonic() + grace)
        self.on_requested()

    def admit(self) -> None:
        """Raises Stopped unless another call may be made."""
        if self.reason is None and (reason := self._overspent()):
            self.request_stop(reason)
        if self.reason is not None:
            raise Stopped

    def _overspent(self) -> str | None:
        budget = self._budget
        if budget.max_tokens is None and budget.max_cost is None:
            return None
        spend = self._tally.spend
        if budget.max_tokens is not None:
            if spend.tokens >= budget.max_tokens:
                return f"the run has used {spend.tokens:,} tokens; raise --budget.max_tokens to go on"
            if spend.calls and spend.unmetered == spend.calls:
                return "the server reports no usage, so budget.max_tokens cannot be kept; unset it with None"
        if budget.max_cost is not None and (spend.total.cost or 0) >= budget.max_cost:
            return f"the run has cost {spend.total.cost:.4g}; raise --budget.max_cost to go on"
        return None
