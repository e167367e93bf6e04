"""What can be replayed for one episode. Pure: it is fed that episode's records, old or new."""

from collections import Counter

from evalstream.errors import Limit
from evalstream.store.records import LimitHit, OfEpisode, Rejection, Result, Start, Turn

Request = tuple[str, int]
"""A request's hash, and its occurrence in the episode."""


class ReplayCache:
    def __init__(self, digest: str, weights: str | None) -> None:
        self.turns: dict[Request, Turn] = {}
        self.limits: dict[Request, Limit] = {}
        self.results: dict[str, bytes] = {}
        self.outdated_results: dict[str, bytes] = {}
        """What tools returned for another version of the task, which may be just what was corrected."""
        self.expected: set[Request] = set()
        """The turns that a faithful replay uses: those that were recorded for this version of the task."""
        self._voided: Counter[Request] | None = None
        self._digest = digest
        self._weights = weights
        self._same_task = self._same_weights = True

    def feed(self, record: OfEpisode) -> None:
        if type(record) is Start:
            self._same_task, self._same_weights = (
                record.digest == self._digest,
                record.weights == self._weights,
            )
        elif not self._same_weights:
            return
        elif type(record) is Turn:
            self.turns[record.request, record.occurrence] = record
            if self._same_task:
                self.expected.add((record.request, record.occurrence))
        elif type(record) is Result:
            holds = self._same_task or record.name.startswith("once:")  # those are known by their arguments
            (self.results if holds else self.outdated_results)[record.name] = bytes(record.value)
        elif type(record) is LimitHit:
            self.limits[record.request, record.occurrence] = record.stop
        elif type(record) is Rejection:
            for request in [request for request, turn in self.turns.items() if turn.id == record.turn]:
                del self.turns[request]
                self.expected.discard(request)
                self._voided = (self._voided or Counter()) + Counter([request])

    def voided(self, request: Request) -> int:
        """How many replies to this request were rejected. A new draw needs a new seed."""
        return self._voided[request] if self._voided else 0
