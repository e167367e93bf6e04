"""What the episodes of one source share while it is being evaluated."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from evalstream.system.json_values import canonical
from orchestrator.client.model import ModelClient
from orchestrator.episodes.open_thoughts import OpenThoughts
from orchestrator.models.seats import Seat, encode_rules
from orchestrator.recording.recorder import Recorder
from orchestrator.scheduling.stop import StopController
from orchestrator.source import Source


@dataclass
class SourceContext:
    source: Source
    step: int | None
    weights: str | None
    seed: int
    clients: Mapping[Seat, ModelClient]
    """A seat that has none can only replay."""
    recorder: Recorder
    stop: StopController
    turn_ids: Iterator[str]
    needs_cost: bool
    """There is a cost budget, which a reply without a cost would slip past."""
    redo_errors: bool = False
    """An error that recurs on replay is played again with new replies."""
    last_dispatched: str | None = field(init=False, default=None)
    """The digest of the latest task sent out. Its other rollouts need not ask for its contents, which may be large."""
    admit: Callable[[], None] = field(init=False)
    """Called before each model call. Raises Stopped unless it may be made."""
    rules: bytes = field(init=False)
    """The seats' settings that the env-server acts on."""
    seat_hashes: dict[str, bytes] = field(init=False)
    """The part of a request's hash that comes from its seat. These bytes are part of the run format."""
    open_thoughts: dict[str, OpenThoughts] = field(init=False)
    loop: asyncio.AbstractEventLoop = field(init=False, default_factory=asyncio.get_running_loop)
    """Kept, since looking it up is a system call."""

    def __post_init__(self) -> None:
        self.admit = self.stop.admit
        self.open_thoughts = {name: OpenThoughts() for name in self.source.seats}
        self.rules = encode_rules(self.source.seats)
        self.seat_hashes = {}
        for name, seat in self.source.seats.items():
            # Only what is set, so that a sampling key added by a later release leaves old hashes as they are.
            sampling = seat.sampling.model_dump(exclude_defaults=True)
            weights = self.weights if seat.role == "policy" else None
            api = [] if seat.client.api == "chat" else [seat.client.api]
            self.seat_hashes[name] = hashlib.blake2b(canonical([name, seat.model, weights, sampling, *api])).digest()
