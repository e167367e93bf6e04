"""Which checkpoints are evaluated, on which sources, and which may be deleted. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

DROPPED = ("skipped", "cancelled")


@dataclass(frozen=True)
class RecordedEpoch:
    """What the stream says of one step."""

    weights: str
    status: str
    sources: frozenset[str]
    owing: frozenset[str]


@dataclass(frozen=True)
class Due:
    step: int
    weights: str
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Schedule:
    intervals: Mapping[str, int]
    skip_first_step: bool = False

    def pending(self, published: Mapping[int, str], epochs: Mapping[int, RecordedEpoch], last: int | None) -> list[Due]:
        """The epochs that are owed, oldest first.

        `published` gives each step's weights, and `last` is the final step, once the trainer has ended.
        """
        due = []
        previous = 0
        missed: set[str] = set()  # sources that lost their turn to a dropped epoch, and join the next one
        for step in sorted({*published, *epochs}):
            sources = {name for name, every in self.intervals.items() if step // every > previous // every}
            previous = step
            if step == last or (step == 0 and not self.skip_first_step):
                sources = set(self.intervals)
            epoch = epochs.get(step)
            if epoch is not None and step != 0:
                sources |= epoch.sources & self.intervals.keys()
            if not sources:
                continue
            sources, missed = sources | missed, set()
            if epoch is not None and epoch.weights == published.get(step, epoch.weights):
                owed = sources - (epoch.sources - epoch.owing)
                if epoch.status in DROPPED and step != last:
                    missed = owed
                    continue
                if not owed:
                    continue
            if step in published:
                due.append(Due(step, published[step], tuple(name for name in self.intervals if name in sources)))
        return due


def prunable(steps: list[int], pending: list[Due], keep: int) -> list[int]:
    """The steps that may be deleted: those that owe nothing, except the newest `keep` for the trainer's resume."""
    owed = {due.step for due in pending}
    return [] if keep < 0 else [step for step in sorted(steps)[:-keep] if step not in owed]
