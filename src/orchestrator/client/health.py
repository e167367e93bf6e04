"""What all calls to one model at one base URL share: its pace and its health."""

from collections.abc import Callable

from orchestrator.client.faults import Fault
from orchestrator.client.pacing import Pacer

# Calls in a row that ran out of retries. Fewer could be prompts that the server chokes on.
_DOWN_AFTER = 16


class EndpointHealth:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pacer = Pacer()
        self.successes = 0
        self.observers: list[Callable[[Fault | None], None]] = []
        """Told of each try: its fault, or None for a reply."""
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
        """A call has run out of retries. Returns whether the endpoint should now be taken for down."""
        self._exhausted += 1
        return self._exhausted >= _DOWN_AFTER
