"""Replaces the two places where verifiers reaches out by itself: choosing a runtime, and making a judge's client.

Both can be called from a taskset's code with hosted defaults that no config shows, so setting the config is not enough.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import openai
import verifiers.v1.judge
import verifiers.v1.judges.decision
import verifiers.v1.runtimes
from verifiers.v1.clients.base import build_async_openai
from verifiers.v1.configs.client import BaseClientConfig

from evalstream import Endpoint
from evalstream.adapters.verifiers.bridge.runtimes import HostRuntime, SandboxedRuntime
from evalstream.adapters.verifiers.episode_context import VerifiersError, current
from evalstream.adapters.verifiers.network_guard import block_outside_hosts


@functools.cache
def install() -> None:
    """Install the hooks, once per process. Outside an episode they change nothing."""
    library = verifiers.v1
    library.runtimes._runtime_cls = functools.partial(_runtime_class, library.runtimes._runtime_cls)
    library.judge.build_async_openai = library.judges.decision.build_async_openai = _judge_client
    for client in (openai.OpenAI, openai.AsyncOpenAI):
        setattr(client, "__init__", _recording_failure(client.__init__))  # noqa: B010
    sys.addaudithook(block_outside_hosts)
    direct = Endpoint("", "", "").environ["no_proxy"]
    os.environ.update(no_proxy=direct, NO_PROXY=direct)


def _runtime_class(otherwise: Any, config: Any) -> Any:
    if (context := current.get()) is None:
        return otherwise(config)
    if config.type != "subprocess":
        raise context.fail(VerifiersError(f"the taskset asked for the {config.type} runtime, which is not supported"))
    return HostRuntime if context.on_host else SandboxedRuntime


def _recording_failure(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap an OpenAI client's constructor, which fails for lack of a key before the network guard sees a request."""

    @functools.wraps(init)
    def make(*arguments: Any, **options: Any) -> None:
        try:
            init(*arguments, **options)
        except openai.OpenAIError as error:
            if (context := current.get()) is None:
                raise
            message = "the taskset made an OpenAI client of its own; it can call a model only through an agent or Judge"
            raise context.fail(VerifiersError(message)) from error

    return make


def _judge_client(config: Any) -> Any:
    if (context := current.get()) is None:
        return build_async_openai(config)
    if context.judge is None:
        raise context.fail(VerifiersError("the taskset called a judge; add --env.taskset.judge and --env.judge.model"))
    client = build_async_openai(BaseClientConfig(base_url=context.judge.base_url, api_key_var="NONE"))
    client.api_key = context.judge.api_key
    return client
