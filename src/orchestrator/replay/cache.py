"""What can be replayed for one episode, from that episode's records, old or new. No I/O."""

from collections import Counter

from evalstream.errors import Limit
from evalstream.store.records import LimitHit, OfEpisode, Rejection, Result, Start, Turn

RequestKey = tuple[str, int]
"""A request's hash, and how many equal requests the episode made before it."""


class ReplayCache:
    def __init__(self, digest: str, weights: str | None) -> None:
        self.turns: dict[RequestKey, Turn] = {}
        self.limits: dict[RequestKey, Limit] = {}
        self.results: dict[str, bytes] = {}
        self.outdated_results: dict[str, bytes] = {}
        """Tool results for another version of the task. A resume runs the tools again, as they may be fixed."""
        self.expected: set[RequestKey] = set()
        """The turns that a faithful replay uses: those that were recorded for this version of the task."""
        self._rejections: Counter[RequestKey] | None = None
        self._digest = digest
        self._weights = weights
        self._same_task = self._same_weights = True

    def feed(self, record: OfEpisode) -> None:
        if type(record) is Start:
            self._same_task = record.digest == self._digest
            self._same_weights = record.weights == self._weights
        elif not self._same_weights:
            return
        elif type(record) is Turn:
            self.turns[record.request, record.occurrence] = record
            if self._same_task:
                self.expected.add((record.request, record.occurrence))
        elif type(record) is Result and not record.images:  # one that has lost an image is made again
            holds = self._same_task or record.name.startswith("once:")  # a `once` result is keyed by its arguments
            (self.results if holds else self.outdated_results)[record.name] = bytes(record.value)
        elif type(record) is LimitHit:
            self.limits[record.request, record.occurrence] = record.stop
        elif type(record) is Rejection:
            if record.redo:  # it was the discarded replies that used up the time and tokens
                self.limits.clear()
            for request in [request for request, turn in self.turns.items() if turn.id == record.turn]:
                del self.turns[request]
                self.expected.discard(request)
                self._rejections = (self._rejections or Counter()) + Counter([request])

    def rejections(self, request: RequestKey) -> int:
        """How many replies to this request were rejected."""
        return self._rejections[request] if self._rejections else 0
