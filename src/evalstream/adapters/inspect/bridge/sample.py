"""Plays one sample as one episode: its sandbox, its solvers, then its scorers."""

import contextlib
import logging
import random
from typing import Any, NamedTuple

from inspect_ai.model import ModelName
from inspect_ai.scorer import Target
from inspect_ai.solver import TaskState
from inspect_ai.util import LimitExceededError

from evalstream import Episode, LimitReached
from evalstream.adapters.inspect.bridge import internals
from evalstream.adapters.inspect.bridge.context import SampleContext, current, draws
from evalstream.adapters.inspect.bridge.loaded import LoadedTask, Row
from evalstream.adapters.inspect.bridge.sandbox import OURS

logger = logging.getLogger(__name__)


class Played(NamedTuple):
    state: Any
    """Inspect's `TaskState`, with its scores."""
    metadata: dict[str, Any]
    """The sample's own, which the solvers' changes to the state's leave alone."""
    limit: str | None
    """What stopped the solvers early."""


async def play(loaded: LoadedTask, row: Row, episode: Episode, has_judge: bool) -> Played:
    context = SampleContext(episode, has_judge, random.Random(episode.rng.getrandbits(64)))
    current.set(context)
    draws.set(episode.rng)
    try:
        played = await _play(loaded, row, context)
    except Exception:
        if context.failure is None:
            raise
    if context.failure:
        raise context.failure
    return played


async def _play(loaded: LoadedTask, row: Row, context: SampleContext) -> Played:
    task, episode = loaded.task, context.episode
    episode.phase("setup")
    internals.init_task_context(loaded.policy, loaded.roles, task.config)
    sample = await internals.with_media_inline(row.sample.model_copy(update={"id": row.id, "sandbox": None}, deep=True))
    state = TaskState(
        model=ModelName(loaded.policy),
        sample_id=row.id,
        epoch=episode.rollout + 1,
        input=sample.input,
        messages=internals.sample_messages(sample),
        target=Target(sample.target),
        choices=sample.choices,
        message_limit=task.message_limit,
        token_limit=task.token_limit,
        token_limit_type=task.token_limit_type or "all",
        metadata=sample.metadata or {},
    )
    async with contextlib.AsyncExitStack() as stack:
        active = await stack.enter_async_context(internals.running(task, sample, state, list(loaded.scorers.values())))
        if container := loaded.container(row.sample):
            context.container, context.stands_in_for_host = container[0], loaded.sandbox(row.sample).type == "local"
            await stack.enter_async_context(
                internals.sandboxenv_context(task.name, OURS, None, True, sample, str(loaded.folder))
            )
        try:
            state, limit = await _solve(loaded, state, active, episode)
            episode.phase("scoring")
            if context.failure is None:
                await _score(loaded, state)
        finally:
            if task.cleanup:
                try:
                    await task.cleanup(state)
                except Exception:
                    logger.warning("the task's cleanup failed", exc_info=True)
    return Played(state, row.sample.metadata or {}, limit)


async def _solve(loaded: LoadedTask, state: Any, active: Any, episode: Any) -> tuple[Any, str | None]:
    """Run the solvers. At a limit, Inspect's or ours, the state is scored as it stands."""
    task, limit = loaded.task, None
    # On our clock, which leaves out queueing and outages: those are not the policy's doing.
    episode.phase("rollout", timeout=min(filter(None, (task.time_limit, task.working_limit)), default=None))
    try:
        async with episode.context.interruptible():
            state = await internals.solve(task, loaded.plan, loaded.policy, state, active)
    except* (LimitExceededError, internals.TerminateSampleError, LimitReached) as stopped:
        state, limit = internals.sample_state() or state, str(_first(stopped))
    except* Exception as failed:
        raise _first(failed) from None
    return state, limit


async def _score(loaded: LoadedTask, state: Any) -> None:
    state.completed = True
    state.scores = state.scores or {}
    internals.set_sample_state(state)
    for name, scorer in loaded.scorers.items():
        if (score := await scorer(state, state.target)) is not None:
            state.scores[name] = score


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
