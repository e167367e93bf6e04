"""From a finished verifiers episode to a score or an error. Pure."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from statistics import fmean
from typing import Any

from evalstream import Score
from evalstream.adapters.verifiers.episode_context import VerifiersError

# verifiers counts these as finished, with whatever rewards had been worked out by then.
_INFRASTRUCTURE_TIMEOUTS = ("setup_timeout", "finalize_timeout", "scoring_timeout")


def score(played: Any, complete: bool, policies: Collection[str]) -> Score:
    """Score an episode with the mean reward of the agents under test, as vf-eval does, or raise VerifiersError."""
    traces = [trace for trace in played.traces if trace.agent.name in policies]
    if not complete or not all(trace.ok for trace in traces):
        errors = [*(error for trace in played.traces if not trace.ok for error in trace.errors[-1:]), *played.errors]
        if not errors:
            raise VerifiersError("the environment says that the episode is not complete")
        failure = VerifiersError(f"{errors[0].type}: {errors[0].message}")
        failure.add_note(errors[0].traceback or "")
        raise failure
    for trace in played.traces:
        if trace.stop_condition in _INFRASTRUCTURE_TIMEOUTS:
            raise VerifiersError(f"the run of {trace.agent.name} ended in {trace.stop_condition}")
    if missing := [name for trace in traces for name, reward in trace.rewards.items() if reward is None]:
        raise VerifiersError(f"the reward {missing[0]} was never worked out")
    if not any(trace.rewards for trace in traces):
        raise VerifiersError("the taskset gave no reward to the model under test")
    parts = [(f"reward/{name}", reward.score) for trace in traces for name, reward in trace.rewards.items()]
    seats = _means((trace.agent.name, trace.reward) for trace in played.traces if trace.rewards)
    return Score(
        fmean(trace.reward for trace in traces),
        seats=seats if len(seats) > 1 else {},
        metrics=_means([*parts, *(pair for trace in traces for pair in trace.metrics.items())]),
        info={"stops": [trace.stop_condition for trace in traces]},
        reason="its rewards are "
        + ", ".join(f"{name.removeprefix('reward/')} {mean:.3g}" for name, mean in _means(parts).items()),
    )


def _means(pairs: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    groups = defaultdict(list)
    for name, value in pairs:
        if value is not None and math.isfinite(value):  # under verifiers, NaN is a metric that does not apply
            groups[name].append(value)
    return {name: fmean(values) for name, values in groups.items()}
