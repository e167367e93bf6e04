"""The pacing and failure counts that all calls to one model at one base URL share."""

from collections.abc import Callable

from orchestrator.client.faults import Fault
from orchestrator.client.pacing import Pacer

# The endpoint is down once this many calls in a row have run out of retries. Fewer could be due to their prompts.
_DOWN_AFTER = 16


class EndpointHealth:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pacer = Pacer()
        self.successes = 0
        self.observers: list[Callable[[Fault | None], None]] = []
        """Each is called after every try, with its fault or with None for a reply."""
        self._exhausted = 0

    def succeeded(self) -> None:
        self.successes += 1
        self._exhausted = 0
        for observer in self.observers:
            observer(None)

    def failed(self, fault: Fault) -> None:
        for observer in self.observers:
            observer(fault)

    def gave_up(self) -> bool:
        """Count a call that has run out of retries, and return whether the endpoint now counts as down."""
        self._exhausted += 1
        return self._exhausted >= _DOWN_AFTER
