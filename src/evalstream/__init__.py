"""Evaluate any language model on any environment, and never lose or miscount a model call.

Only the names listed here and in the modules `data`, `graders` and `training` are public. They load on first use,
so that a process pays only for what it touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalstream.endpoint import Endpoint as Endpoint
    from evalstream.episode import Chat as Chat
    from evalstream.episode import Episode as Episode
    from evalstream.errors import ConfigError as ConfigError
    from evalstream.errors import EpisodeError as EpisodeError
    from evalstream.errors import LimitReached as LimitReached
    from evalstream.harness import Harness as Harness
    from evalstream.messages import Message as Message
    from evalstream.messages import Reply as Reply
    from evalstream.monitor import Monitor as Monitor
    from evalstream.monitor import RunInfo as RunInfo
    from evalstream.results.episode_result import EpisodeResult as EpisodeResult
    from evalstream.results.run import Run as Run
    from evalstream.results.run import open_run as open_run
    from evalstream.sandbox import Completed as Completed
    from evalstream.sandbox import Runtime as Runtime
    from evalstream.sandbox import Sandbox as Sandbox
    from evalstream.sandbox import SandboxError as SandboxError
    from evalstream.sandbox import SandboxSpec as SandboxSpec
    from evalstream.sandbox import SandboxWrecked as SandboxWrecked
    from evalstream.score import Score as Score
    from evalstream.taskset import Chain as Chain
    from evalstream.taskset import Operational as Operational
    from evalstream.taskset import Taskset as Taskset
    from launcher.python_api.evaluate import evaluate as evaluate
    from launcher.python_api.evaluate import evaluate_async as evaluate_async

_AUTHORING = {
    "Chain": "evalstream.taskset",
    "Chat": "evalstream.episode",
    "Completed": "evalstream.sandbox",
    "ConfigError": "evalstream.errors",
    "Endpoint": "evalstream.endpoint",
    "Episode": "evalstream.episode",
    "EpisodeError": "evalstream.errors",
    "Harness": "evalstream.harness",
    "LimitReached": "evalstream.errors",
    "Message": "evalstream.messages",
    "Operational": "evalstream.taskset",
    "Reply": "evalstream.messages",
    "Runtime": "evalstream.sandbox",
    "Sandbox": "evalstream.sandbox",
    "SandboxError": "evalstream.sandbox",
    "SandboxSpec": "evalstream.sandbox",
    "SandboxWrecked": "evalstream.sandbox",
    "Score": "evalstream.score",
    "Taskset": "evalstream.taskset",
}

_RUNNING = {
    "EpisodeResult": "evalstream.results.episode_result",
    "Monitor": "evalstream.monitor",
    "Run": "evalstream.results.run",
    "RunInfo": "evalstream.monitor",
    "evaluate": "launcher.python_api.evaluate",
    "evaluate_async": "launcher.python_api.evaluate",
    "open_run": "evalstream.results.run",
}
_HOMES = _AUTHORING | _RUNNING

# A taskset's `from evalstream import *` must not load the launcher into every worker.
__all__ = list(_AUTHORING)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evalstream' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(_HOMES)
