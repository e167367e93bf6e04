"""Which replica of an endpoint takes a call. An episode stays with one, whose prefix cache holds its history."""

import itertools
import time

from orchestrator.client.pacing import backoff

_REST_FACTOR = 8  # a failed replica sits out for longer than a retry would wait: 4 s at first, 4 min at most


class Replicas:
    def __init__(self, count: int) -> None:
        self.calls = [0] * count
        """Those that are at each replica now."""
        self._count = count
        self._turns = itertools.cycle(range(count))
        self._failures = [0] * count
        self._resting_until = [0.0] * count

    def choose(self, previous: int | None) -> int:
        if self._count == 1:
            return 0
        if previous is not None and self._is_up(previous):
            return previous
        # Dealt out evenly, episodes would gather at the slowest replica, and the others would stand idle.
        first = next(self._turns)
        in_turn = ((first + offset) % self._count for offset in range(self._count))
        return min(filter(self._is_up, in_turn), key=self.calls.__getitem__, default=first)

    def succeeded(self, index: int) -> None:
        self._failures[index], self._resting_until[index] = 0, 0.0

    def failed(self, index: int) -> bool:
        """Returns whether another replica can take the call at once."""
        if self._is_up(index):  # calls that fail together count once
            self._failures[index] += 1
            self._resting_until[index] = time.monotonic() + _REST_FACTOR * backoff(self._failures[index])
        return any(map(self._is_up, range(self._count)))

    def _is_up(self, index: int) -> bool:
        return self._resting_until[index] <= time.monotonic()
