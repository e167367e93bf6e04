"""Chooses the replica that takes a call. An episode stays with one, whose prefix cache holds its history."""

import itertools
import time

from orchestrator.client.pacing import backoff

_COOLDOWN_FACTOR = 8  # a failed replica is avoided for longer than a retry waits: 4 s at first, 4 min at most


class Replicas:
    def __init__(self, count: int) -> None:
        self.in_flight = [0] * count
        """How many calls each replica has now."""
        self._count = count
        self._turns = itertools.cycle(range(count))
        self._failures = [0] * count
        self._avoid_until = [0.0] * count

    def choose(self, previous: int | None) -> int:
        if self._count == 1:
            return 0
        if previous is not None and self._is_up(previous):
            return previous
        # Take the least busy. With plain round robin, episodes would pile up at the slowest replica.
        first = next(self._turns)
        in_turn = ((first + offset) % self._count for offset in range(self._count))
        return min(filter(self._is_up, in_turn), key=self.in_flight.__getitem__, default=first)

    def succeeded(self, index: int) -> None:
        self._failures[index], self._avoid_until[index] = 0, 0.0

    def failed(self, index: int) -> bool:
        """Avoid a replica for a while, and return whether another can take the call at once."""
        if self._is_up(index):  # calls that fail together count once
            self._failures[index] += 1
            self._avoid_until[index] = time.monotonic() + _COOLDOWN_FACTOR * backoff(self._failures[index])
        return any(map(self._is_up, range(self._count)))

    def _is_up(self, index: int) -> bool:
        return self._avoid_until[index] <= time.monotonic()
