"""Tasksets whose tasks are drawn from a seed."""

import hashlib
import random
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from evalstream import ConfigError, Operational, Taskset

_MAX_DRAWS_PER_TASK = 50_000


class Generated(Taskset):
    size: Operational[Annotated[int, Field(ge=1)]] = 100
    """How many tasks. A larger set starts with the smaller one."""
    seed: int = 0
    """Chooses the tasks."""
    split: Literal["test", "train"] = "test"
    """The two splits share no task, whatever their seeds and other options."""

    @abstractmethod
    def draw(self, rng: random.Random) -> dict[str, Any]:
        """Generate one task, which must have a `question`."""

    def tasks(self) -> Iterator[dict[str, Any]]:
        rng, seen = random.Random(self.seed), set[str]()
        while len(seen) < self.size:
            for task in (self.draw(rng) for _ in range(_MAX_DRAWS_PER_TASK)):
                # Hashing the sorted characters puts 3 + 4 and 4 + 3, or a text and its reverse, in the same split.
                is_test = hashlib.sha256("".join(sorted(task["question"])).encode()).digest()[0] < 128
                if is_test == (self.split == "test") and task["question"] not in seen:
                    break
            else:
                message = f"these options give only {len(seen)} different tasks; ask for fewer, or for harder ones"
                raise ConfigError(message, "env.taskset.size")
            seen.add(task["question"])
            yield task
