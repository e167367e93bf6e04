"""`plan.json`: the episodes that a run is meant to have."""

import itertools
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError
from evalstream.store.records import FORMAT_VERSION
from evalstream.system.files import write_atomic


class PlannedTask(msgspec.Struct, omit_defaults=True, gc=False):
    key: str
    digest: str
    chain: str | None = None
    """The key of its chain's first link. The links of a chain are listed together, in order."""
    tags: tuple[str, ...] = ()
    example: str | None = None
    """A hash of the example that it was made from, where the taskset says. It is no part of the digest."""


class PlannedSeat(msgspec.Struct, omit_defaults=True):
    role: str
    model: str
    demo: bool = False
    """Whether the model is the embedded demo model, used because none was chosen."""


class SourcePlan(msgspec.Struct, omit_defaults=True):
    taskset: str
    group_size: int
    reward_range: tuple[float, float]
    seats: dict[str, PlannedSeat]
    tasks: list[PlannedTask]
    group: str | None = None
    """The sources that `table` averages it with."""

    @property
    def episodes(self) -> int:
        return len(self.tasks) * self.group_size

    @property
    def is_graded(self) -> bool:
        """False for a taskset whose worst and best rewards are the same, which is how it says that it gives none."""
        return self.reward_range[0] != self.reward_range[1]

    @property
    def policy_seats(self) -> dict[str, PlannedSeat]:
        return {name: seat for name, seat in self.seats.items() if seat.role == "policy"}

    def examples(self) -> list[list[PlannedTask]]:
        """The tasks in the units that `-n` counts: a whole chain, or a single task."""
        return [list(group) for _, group in itertools.groupby(self.tasks, lambda task: task.chain or task.key)]


class Plan(msgspec.Struct):
    sources: dict[str, SourcePlan]
    online: bool = False
    """Whether this is an `sft` run, which evaluates the sources again at each epoch."""
    version: int = FORMAT_VERSION

    def save(self, path: Path) -> None:
        write_atomic(path, msgspec.json.encode(self) + b"\n")

    @classmethod
    def load(cls, path: Path) -> "Plan":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read {path} ({error}); resuming the run writes it again") from None
