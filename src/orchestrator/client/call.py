"""What an episode hands to the model client for one call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evalstream.config.client import Sampling
from orchestrator.client.dropped_start import EarlierPrompt
from orchestrator.client.faults import Fault


class OutOfTime(Exception):
    """The episode's own deadline passed during the call."""


@dataclass(frozen=True, slots=True)
class CallOptions:
    """What an episode has set for one call, and the config has not."""

    encoded: bytes
    """All of it as JSON, for the request's hash and the turn's record."""
    sampling: Sampling
    tool_choice: str | dict[str, Any] | None
    response_format: dict[str, Any] | None


@dataclass(slots=True)
class CompletionRequest:
    """What an episode asks of a client for one model call."""

    messages: list[bytes]
    tools: bytes
    seed: int | None
    seconds_left: float
    earlier: EarlierPrompt | None
    on_fault: Callable[[Fault], None]
    admit: Callable[[], None]
    """Called just before each try. It raises if no more calls may be made."""
    replicas: dict[str, int]
    """The replica of each endpoint that the episode last used."""
    sending: bool = False
    """Set by the client while the call may already be paid for, so that a stop waits for it."""
    options: CallOptions | None = None
    met_stall: bool = False
    """Set by the client once a try has run out of time while its host answered nobody."""
