"""Reading the file in which a task's tests give their reward, and joining the rewards of its steps. Pure."""

import json
import math
import statistics
from collections.abc import Mapping
from typing import Any

from evalstream import EpisodeError, Score


class VerifierError(EpisodeError):
    """The task's tests gave no reward."""


def read_reward(name: str, text: str) -> tuple[float, dict[str, float]]:
    """The reward and the metrics in a reward file."""
    try:
        found = json.loads(text) if name.endswith(".json") else float(text)
    except (ValueError, RecursionError):
        found = None
    values: dict[str, Any] = found if isinstance(found, dict) else {"reward": found}
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values.values()):
        raise VerifierError(f"{name} should hold finite numbers, but holds {text!r:.200}")
    if "reward" in values:
        return float(values.pop("reward")), values
    if len(values) != 1:
        raise VerifierError(f"{name} has no key 'reward': {text!r:.200}")
    return float(*values.values()), values


def falls_short(score: Score, min_reward: float | dict[str, float] | None) -> bool:
    """Whether a step's score ends its task. A figure that is asked for and missing does."""
    wanted = {} if min_reward is None else min_reward if isinstance(min_reward, dict) else {"reward": min_reward}
    found = {"reward": score.reward, **score.metrics}
    return any(found.get(name, -math.inf) < least for name, least in wanted.items())


def join_steps(scores: Mapping[str, Score], strategy: str, declared: int) -> Score:
    """The task's score, from those of the steps that ran, by name. A metric that a step lacks counts as 0 there."""
    *_, (last_name, last) = scores.items()
    counted = [last] if strategy == "final" else list(scores.values())
    names = dict.fromkeys(name for score in counted for name in score.metrics)
    how = f"step {last_name}: {last.reason}" if strategy == "final" else "the mean of the steps' rewards"
    return Score(
        statistics.fmean(score.reward for score in counted),
        metrics={name: statistics.fmean(score.metrics.get(name, 0) for score in counted) for name in names},
        info={
            "steps": {
                name: {"reward": score.reward, "reason": score.reason, **score.info} for name, score in scores.items()
            }
        },
        reason=f"{how} ({len(scores)} of {declared} steps ran)",
    )
