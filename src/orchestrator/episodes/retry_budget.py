"""Whether an episode that ended in an error is replayed. No I/O."""

import re
from collections import Counter

from evalstream.config.seat import Retries, RetryRule
from evalstream.store.records import Error
from orchestrator.client.blame import CONTENT_FILTERED


class RetryBudget:
    """The retries that one episode has used. Each rule has its own allowance, and all other errors share one."""

    def __init__(self) -> None:
        self._used: Counter[int | None] = Counter()

    def spend(self, retries: Retries, error: Error, status: int | None) -> bool:
        """Use a retry, if one is left. `status` is that of the HTTP response that caused the error."""
        rule = next((rule for rule in retries.rules if _matches(rule, error, status)), None)
        is_included = error.type in retries.include if retries.include else error.type != CONTENT_FILTERED
        allowed = rule.max_retries if rule else retries.max_retries if is_included else 0
        key = id(rule) if rule else None
        if self._used[key] >= allowed:
            return False
        self._used[key] += 1
        return True


def _matches(rule: RetryRule, error: Error, status: int | None) -> bool:
    statuses = {status, f"{status // 100}xx"} if status else set()
    return (
        rule.type in (None, error.type)
        and (rule.status_code is None or not statuses.isdisjoint(rule.status_code))
        and (rule.message is None or re.search(rule.message, error.message) is not None)
    )
