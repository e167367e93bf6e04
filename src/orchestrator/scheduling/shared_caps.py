"""Caps on episodes in flight that hold over several runs in one process."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.scheduling.admission import Admission
from orchestrator.source import Source

_Key = tuple[str, ...]


class SharedCaps:
    def __init__(self) -> None:
        self.in_flight: Counter[_Key] = Counter()
        """Episodes by server address, and by source."""
        self.waiting: dict[SharedAdmission, None] = {}
        """The runs that were refused for want of room, the earliest first."""
        self.users: dict[Admission, set[_Key]] = {}
        """The caps that each run is under. Whoever ends a run removes it."""


class SharedAdmission(Admission):
    """A run's own admission, and besides its caps counted over all runs: at each server, and for each source.

    An episode counts at every server that its seats use, so runs that have only a judge in common share its cap.
    """

    def __init__(self, own: Admission, sources: Sequence[Source], shared: SharedCaps) -> None:
        super().__init__(own.most)
        self.in_flight, self.has_room = own.in_flight, own.has_room
        self._own = own
        self._shared = shared
        self._caps: dict[str, dict[_Key, int]] = {}
        for source in sources:
            caps = {("server", *seat.client.urls): own.most for seat in source.seats.values()}
            if source.config.max_inflight:
                caps["source", source.name] = source.config.max_inflight
            self._caps[source.name] = caps
        shared.users[self] = {key for caps in self._caps.values() for key in caps}
        self._own_in_flight: Counter[_Key] | None = Counter()
        """Counted only until its first episode ends."""

    def allows(self, source: Source) -> bool:
        if self.has_room.is_set():  # `leave` has woken several runs, and this one's turn is yet to come
            return False
        if any(self._shared.in_flight[key] >= cap for key, cap in self._caps[source.name].items()):
            self._shared.waiting[self] = None
            return False
        return self._own.allows(source) and (self._own_in_flight is None or self._is_under_share(source))

    def enter(self, source: Source) -> None:
        self._own.enter(source)
        self._shared.in_flight.update(self._caps[source.name].keys())
        if self._own_in_flight is not None:
            self._own_in_flight.update(self._caps[source.name].keys())

    def leave(self, source: Source) -> None:
        """Offer the room first to the run with the fewest episodes, or this one would always take it again."""
        self._own.leave(source)
        self._own_in_flight = None
        self._shared.in_flight.subtract(self._caps[source.name].keys())
        waiting = self._shared.waiting
        waiting.pop(self, None)
        if waiting:
            for run in sorted([*waiting, self], key=lambda run: run.in_flight.total()):
                run.has_room.set()
            waiting.clear()

    def _is_under_share(self, source: Source) -> bool:
        """A run starts with an equal share. If its model never answers, it must not be holding all the room."""
        held, users = self._own_in_flight or Counter(), self._shared.users.values()
        caps = self._caps[source.name]
        return all(held[key] < max(1, cap // sum(key in keys for keys in users)) for key, cap in caps.items())
