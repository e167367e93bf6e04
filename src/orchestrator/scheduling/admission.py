"""Whether another episode may start."""

import asyncio
from collections import Counter

from orchestrator.source import Source


class Admission:
    def __init__(self, most: int) -> None:
        self.most = most
        self.in_flight: Counter[str] = Counter()
        """Episodes by source."""
        self.has_room = asyncio.Event()
        """Set when a cap has risen, for the dispatcher to clear."""
        self._total = 0

    def allows(self, source: Source) -> bool:
        own = source.config.max_inflight
        return self._total < self.most and (own is None or self.in_flight[source.name] < own)

    def enter(self, source: Source) -> None:
        self._total += 1
        self.in_flight[source.name] += 1

    def leave(self, source: Source) -> None:
        self._total -= 1
        self.in_flight[source.name] -= 1
