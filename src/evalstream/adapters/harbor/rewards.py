"""Reading the file in which a task's tests give their reward. Pure."""

import json
import math
from typing import Any

from evalstream import EpisodeError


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
