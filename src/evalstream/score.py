"""What an episode's `run` hands back."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Score:
    reward: float
    """The headline figure. Must be finite."""
    _: KW_ONLY
    passed: bool | None = None
    """What pass@k counts. By default, a reward of at least 1."""
    seats: Mapping[str, float] = field(default_factory=dict)
    """A reward for each seat, where they differ from the headline."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Named numbers, each averaged over the episodes that report it."""
    answer: str | None = None
    """The answer that was read from the reply."""
    unparsed: bool = False
    """No answer could be read from the reply."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """Anything else to keep with the episode, or to hand to the later links of its chain."""
    gold: str | None = field(default=None, compare=False)
    """The answer that was expected."""
    reason: str | None = field(default=None, compare=False)
    """One line on why the episode got this reward."""
    unmarked: bool = field(default=False, compare=False, repr=False)
    """The answer is only what the reply ended on, such as its last number. If the token cap cut the policy's last
    reply off, that is where it happened to stop, and the episode scores 0."""
