"""Evaluate any language model on any environment, and never lose or miscount a model call.

Only the names listed here, in `evalstream.graders` and in `evalstream.training` are public. They load on first use,
so that a process pays only for what it touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalstream.episode import Chat as Chat
    from evalstream.episode import Episode as Episode
    from evalstream.errors import ConfigError as ConfigError
    from evalstream.errors import EpisodeError as EpisodeError
    from evalstream.errors import LimitReached as LimitReached
    from evalstream.messages import Message as Message
    from evalstream.messages import Reply as Reply
    from evalstream.score import Score as Score
    from evalstream.taskset import Chain as Chain
    from evalstream.taskset import Operational as Operational
    from evalstream.taskset import Taskset as Taskset

_HOMES = {
    "Chain": "evalstream.taskset",
    "Chat": "evalstream.episode",
    "ConfigError": "evalstream.errors",
    "Episode": "evalstream.episode",
    "EpisodeError": "evalstream.errors",
    "LimitReached": "evalstream.errors",
    "Message": "evalstream.messages",
    "Operational": "evalstream.taskset",
    "Reply": "evalstream.messages",
    "Score": "evalstream.score",
    "Taskset": "evalstream.taskset",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evalstream' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
