"""Every private name of Inspect that the bridge uses or replaces. Check this file when the pinned version moves.

Inspect allows one `eval` at a time in a process, so the bridge drives each sample itself, as `_eval/task/run.py` does.
"""

import contextlib
import types
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import anyio
from inspect_ai._eval.context import init_task_context
from inspect_ai._eval.loader import load_tasks, resolve_task_sandbox
from inspect_ai._eval.task.generate import task_generate
from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai._eval.task.results import eval_results
from inspect_ai._eval.task.run import resolve_plan
from inspect_ai._eval.task.sandbox import sandboxenv_context
from inspect_ai._eval.task.util import sample_messages, task_run_dir
from inspect_ai._util import registry
from inspect_ai._util.exception import TerminateSampleError
from inspect_ai._util.registry import registry_unqualified_name
from inspect_ai.hooks import _startup
from inspect_ai.log._samples import active_sample
from inspect_ai.log._transcript import Transcript, init_transcript
from inspect_ai.model import _model
from inspect_ai.model._assistant_internal import init_sample_assistant_internal
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.model._model_output import as_stop_reason
from inspect_ai.scorer import _model as model_graded
from inspect_ai.scorer._score import init_scoring_context
from inspect_ai.scorer._scorer import unique_scorer_name
from inspect_ai.solver._fork import set_task_generate
from inspect_ai.solver._task_state import Choices, sample_state, set_sample_state
from inspect_ai.tool._sandbox_tools_utils import sandbox as tool_server
from inspect_ai.util import turn_limit
from inspect_ai.util._json import json_schema_dump
from inspect_ai.util._limit import check_sample_limits_at_exit, reset_sample_limit_data
from inspect_ai.util._sandbox import SandboxTimeoutError
from inspect_ai.util._store import init_subtask_store

from evalstream.adapters.inspect.bridge.context import current

__all__ = [
    "SandboxTimeoutError", "TerminateSampleError", "as_stop_reason", "eval_results", "init_task_context",
    "json_schema_dump", "load_tasks", "parse_tool_call", "registry_unqualified_name", "resolve_plan",
    "resolve_task_sandbox", "sample_messages", "sample_state", "sandboxenv_context", "set_sample_state",
    "task_run_dir", "unique_scorer_name",
]  # fmt: skip

# The orchestrator times, retries and limits calls. Inspect must not give up on one that waits in our queue.
_TRANSPORT = {"attempt_timeout": None, "batch": None, "max_connections": 1 << 20, "max_retries": 0, "timeout": None}


def install(named_model: Callable[..., Any]) -> None:
    """Replace the parts of Inspect that would go around the episode. `named_model` stands in for every provider."""
    _model.registry_find = lambda predicate: [named_model]
    # Its cache on disk knows a model by name, and here every model has the same.
    _model.cache_fetch = lambda entry: None
    _model.cache_store = lambda entry, output: False
    resolve = _model.Model._resolve_config
    _model.Model._resolve_config = lambda self, config: resolve(self, config).model_copy(update=_TRANSPORT)
    # Looking for hooks would import every installed extension, and so all of inspect_evals.
    load = registry.ensure_entry_points
    _startup.ensure_entry_points = registry.ensure_entry_points = lambda package=None: package and load(package)
    # Only its tool server needs to know of root, and asking fails in an image that has no user of that name.
    tool_server.resolve_root_access = lambda environment: anyio.sleep(0)
    model_graded.secrets = types.SimpleNamespace(token_hex=lambda size: current.get().nonces.randbytes(size).hex())
    # `multiple_choice` shares one generator among samples, so even a seeded order depends on which ran first.
    shuffle = Choices.shuffle
    Choices.shuffle = lambda self, rand=None: shuffle(self, current.get().episode.rng)


async def with_media_inline(sample: Any) -> Any:
    return await materialize_sample_input(sample, capture_task_input_media([sample]))


@contextlib.asynccontextmanager
async def running(task: Any, sample: Any, state: Any, scorers: list[Any]) -> AsyncIterator[Any]:
    """Set up what `store()`, `transcript()`, `score()` and the like read. Yields Inspect's record of the sample."""
    transcript = Transcript(log_model_api=False)
    reset_sample_limit_data()
    _model.init_sample_model_data()
    set_sample_state(state)
    init_transcript(transcript)
    init_subtask_store(state.store)
    init_scoring_context(scorers, state.target)
    init_sample_assistant_internal()
    async with active_sample(
        task=task.name, log_location="", model=str(state.model), sample=sample, epoch=state.epoch,
        message_limit=state.message_limit, token_limit=state.token_limit, cost_limit=None, time_limit=None,
        working_limit=None, fails_on_error=True, transcript=transcript, eval_id="", sample_uuid=state.uuid,
    ) as active:  # fmt: skip
        yield active


async def solve(task: Any, plan: Any, model: Any, state: Any, active: Any) -> Any:
    """Run the solvers within the task's message, token and turn limits. What they raise comes in a group."""

    async def generate(state: Any, tool_calls: str = "loop", **settings: Mapping[str, Any]) -> Any:
        return await task_generate(model, state, tool_calls, False, task.config.merge(settings))

    set_task_generate(generate)
    with state._token_limit, state._cost_limit, state._message_limit, turn_limit(task.turn_limit):
        async with anyio.create_task_group() as background:
            active.start(background)
            state = await plan(state, generate)
            background.cancel_scope.cancel()
        if active.limit_exceeded_error:
            raise active.limit_exceeded_error
        check_sample_limits_at_exit()
    return state
