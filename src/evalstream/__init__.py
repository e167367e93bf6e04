"""Evaluate any language model on any environment, and never lose or miscount a model call.

Only the names listed here and in the modules `data`, `graders` and `training` are public. They load on first use,
so that a process pays only for what it touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalstream.corrections import before_correction as before_correction
    from evalstream.endpoint import Endpoint as Endpoint
    from evalstream.episode import Chat as Chat
    from evalstream.episode import Episode as Episode
    from evalstream.errors import ConfigError as ConfigError
    from evalstream.errors import EpisodeError as EpisodeError
    from evalstream.errors import LimitReached as LimitReached
    from evalstream.harness import Harness as Harness
    from evalstream.likelihood import Likelihood as Likelihood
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
    from evalstream.taskset import corpus_metrics as corpus_metrics
    from evalstream.taskset import example_key as example_key
    from launcher.python_api.evaluate import evaluate as evaluate
    from launcher.python_api.evaluate import evaluate_async as evaluate_async

_AUTHORING = {
    "evalstream.corrections": ["before_correction"],
    "evalstream.endpoint": ["Endpoint"],
    "evalstream.episode": ["Chat", "Episode"],
    "evalstream.errors": ["ConfigError", "EpisodeError", "LimitReached"],
    "evalstream.harness": ["Harness"],
    "evalstream.likelihood": ["Likelihood"],
    "evalstream.messages": ["Message", "Reply"],
    "evalstream.sandbox": ["Completed", "Runtime", "Sandbox", "SandboxError", "SandboxSpec", "SandboxWrecked"],
    "evalstream.score": ["Score"],
    "evalstream.taskset": ["Chain", "Operational", "Taskset", "corpus_metrics", "example_key"],
}
_RUNNING = {
    "evalstream.monitor": ["Monitor", "RunInfo"],
    "evalstream.results.episode_result": ["EpisodeResult"],
    "evalstream.results.run": ["Run", "open_run"],
    "launcher.python_api.evaluate": ["evaluate", "evaluate_async"],
}
_HOMES = {name: module for module, names in (_AUTHORING | _RUNNING).items() for name in names}

# A taskset's `from evalstream import *` must not load the launcher into every worker.
__all__ = [name for names in _AUTHORING.values() for name in names]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evalstream' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(_HOMES)
