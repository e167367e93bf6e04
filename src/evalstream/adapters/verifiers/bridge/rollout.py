"""Plays one verifiers episode, with each of its agents and judges behind an endpoint of ours."""

import asyncio
import contextlib
import contextvars
import copy
import functools
import os
import secrets
from collections.abc import Iterator
from typing import Any

from verifiers.v1.configs.client import EvalClientConfig

from evalstream import Endpoint, Episode, LimitReached, Score
from evalstream.adapters.verifiers.bridge.package import JUDGE, NO_MODEL, Package, needs_container
from evalstream.adapters.verifiers.episode_context import EpisodeContext, current
from evalstream.adapters.verifiers.network_guard import GuardedExecutor
from evalstream.adapters.verifiers.scoring import score
from evalstream.episode import PhaseName

# verifiers' rollout timeout would count time spent queueing and retrying, so the episode's deadline replaces it.
_NO_TIMEOUT = 1e9


async def play(package: Package, task: Any, episode: Episode) -> Score:
    episode.phase("setup")
    context = EpisodeContext(episode, package.policies[0], bool(package.on_host), package.sandbox_due(task))
    if not task.data.network_allow:
        task = _without_network_policy(package, task)
    if needs_container(task):
        context.in_container, task = True, _without_container(task)
    if context.on_host:
        await episode.sandbox(context.seat)  # refused unless the config and the env-server allow unconfined code
    await asyncio.shield(_start_shared_servers(package))
    current.set(context)
    # With no shared interception server each rollout has its own, whose time is this episode's.
    env = copy.copy(package.env)
    env._interception = None
    timeouts = [env._agent_specs[seat].timeout.rollout or task.data.timeout.agent for seat in package.policies]
    traces = _Traces(package, context, episode, max(filter(None, timeouts), default=None))

    async def connect(stack: contextlib.AsyncExitStack, seat: str) -> None:
        endpoint = await stack.enter_async_context(episode.endpoint(seat))
        if seat == JUDGE and package.has_judge:
            context.judge = endpoint
        if (agent := env._agent_specs.get(seat)) is not None:
            client = stack.enter_context(_client(endpoint))
            timeout = agent.timeout.model_copy(update={"rollout": _NO_TIMEOUT})
            agent = agent.model_copy(update={"model": seat, "client": client, "timeout": timeout})
            env.config = env.config.model_copy(update={seat: agent})

    async with contextlib.AsyncExitStack() as others:
        for seat in package.seats:
            if seat not in package.policies:
                await connect(others, seat)
        try:
            async with contextlib.AsyncExitStack() as policies:
                for seat in package.policies:
                    await connect(policies, seat)
                playing = asyncio.create_task(env.run_slot(env.slots(task)[0], NO_MODEL, on_trace=traces.add))
                others.push_async_callback(_cancel_and_wait, playing)
                await asyncio.wait([playing])
        except LimitReached as limit:  # as at a limit of verifiers' own, what was done until then is scored
            traces.stop(limit.stop)
        played = await playing
        if context.failure is not None:
            raise context.failure
        return score(played, env.complete(played), package.policies)


def _without_container(task: Any) -> Any:
    """Our sandbox is this task's container, but verifiers takes it for a subprocess and would refuse the task."""
    task = task.with_data(image=None)
    task.__class__ = _needing_no_container(task.__class__)
    return task


@functools.cache
def _needing_no_container(kind: type) -> type:
    return type(kind.__name__, (kind,), {"NEEDS_CONTAINER": False, "__module__": kind.__module__})


def _without_network_policy(package: Package, task: Any) -> Any:
    """Our sandbox denies this task the network, but verifiers takes it for a subprocess and would refuse the policy.

    The model is still told, in the words that it would read under verifiers.
    """
    system_prompt = task.data.system_prompt
    if all(package.env._agent_specs[seat].network_notice for seat in package.policies):
        system_prompt = "\n\n".join(filter(None, [system_prompt, "External network access is disabled."]))
    return task.with_data(network_allow=["*"], network_block=[], system_prompt=system_prompt)


class _Traces:
    """Follows an episode's agent runs, to keep our phase in step with them and to stop them at our limits."""

    def __init__(self, package: Package, context: EpisodeContext, episode: Episode, timeout: float | None) -> None:
        self._policies = package.policies
        self._roles = package.agents
        self._context = context
        self._episode = episode
        self._timeout = timeout
        self._all: list[Any] = []
        self._limit: str | None = None

    def add(self, trace: Any) -> None:
        self._all.append(trace)
        trace.watch(self._follow)
        if self._limit and trace.agent.name in self._policies:
            trace.stop(self._limit)

    def stop(self, limit: str) -> None:
        self._limit = limit
        for trace in self._all:
            if not trace.timing.agent.end:
                trace.stop(limit)
        for program in self._context.programs:
            program.cancel()

    def _follow(self, trace: Any) -> None:
        begun = [(self._roles.get(run.agent.name), run.timing.agent) for run in self._all if run.timing.agent.start]
        playing = {role for role, span in begun if not span.end}
        if playing - {"judge"}:  # the time that a judge's commands take is not the policy's
            runs = max(1, sum(role == "policy" for role, _ in begun))  # verifiers' timeout is per agent run
            self._episode.phase("rollout", timeout=self._timeout and self._timeout * runs)
        else:
            phase: PhaseName = "scoring" if playing or trace.timing.agent.end else "setup"
            self._episode.phase(phase)


@functools.cache
def _start_shared_servers(package: Package) -> asyncio.Task[contextlib.AsyncExitStack]:
    """Start the servers that all episodes share, outside any episode's context. They stop with the worker."""

    async def start() -> contextlib.AsyncExitStack:
        asyncio.get_running_loop().set_default_executor(GuardedExecutor())
        current.set(EpisodeContext(None, package.policies[0], bool(package.on_host)))
        stack = contextlib.AsyncExitStack()
        await stack.enter_async_context(package.env.serving())
        return stack

    return asyncio.get_running_loop().create_task(start(), context=contextvars.Context())


@contextlib.contextmanager
def _client(endpoint: Endpoint) -> Iterator[Any]:
    # verifiers reads a key only from a variable, and hides variables named *API_KEY* from its subprocesses.
    variable = f"EPISODE_{secrets.token_hex(8)}_API_KEY"
    os.environ[variable] = endpoint.api_key
    try:
        yield EvalClientConfig(base_url=endpoint.base_url, api_key_var=variable)
    finally:
        del os.environ[variable]


async def _cancel_and_wait(playing: asyncio.Task[Any]) -> None:
    playing.cancel()
    await asyncio.wait([playing])
