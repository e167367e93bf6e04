"""`plan.json`: the episodes that a run is meant to have."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError
from evalstream.store.records import FILE_VERSION
from evalstream.system.compact import CompactList
from evalstream.system.files import open_atomic

# A quote inside a JSON string is escaped, so neither of these can be part of one.
_NO_TASKS, _BETWEEN_TASKS = b'"tasks":[]', re.compile(rb',(?=\{"key":)')
_PIECE_TASKS, _PIECE_BYTES = 10_000, 1 << 20  # a large plan is written and read in pieces, to keep memory low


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
    tasks: Sequence[PlannedTask]
    group: str | None = None
    """The sources that `table` averages it with."""
    until: str | None = None
    """A hash of its stop rule. Only a decision that was made under this rule counts."""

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

    def examples(self) -> Iterator[list[PlannedTask]]:
        """The tasks in the units that `-n` counts: a whole chain, or a single task."""
        return (list(group) for _, group in itertools.groupby(self.tasks, lambda task: task.chain or task.key))


class Plan(msgspec.Struct):
    sources: dict[str, SourcePlan]
    online: bool = False
    """Whether this is an `sft` run, which evaluates the sources again at each epoch."""
    version: int = FILE_VERSION

    @property
    def policies(self) -> dict[str, PlannedSeat]:
        """By the name of each model under test, a seat that it fills."""
        return {seat.model: seat for source in self.sources.values() for seat in source.policy_seats.values()}

    def save(self, path: Path) -> None:
        outlines = {name: msgspec.structs.replace(source, tasks=[]) for name, source in self.sources.items()}
        *openings, end = msgspec.json.encode(msgspec.structs.replace(self, sources=outlines)).split(_NO_TASKS)
        with open_atomic(path) as file:
            for opening, source in zip(openings, self.sources.values(), strict=True):
                file.write(opening + b'"tasks":[')
                tasks, comma = iter(source.tasks), b""
                while piece := list(itertools.islice(tasks, _PIECE_TASKS)):
                    file.write(comma + msgspec.json.encode(piece)[1:-1])
                    comma = b","
                file.write(b"]")
            file.write(end + b"\n")

    @classmethod
    def load(cls, path: Path) -> "Plan":
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=_SavedPlan)
            plan = cls(*msgspec.structs.astuple(saved))
            for name, listed in saved.sources.items():
                source = plan.sources[name] = SourcePlan(*msgspec.structs.astuple(listed))
                source.tasks = _read_tasks(listed.tasks)
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read {path} ({error}); resuming the run writes it again") from None
        return plan


class _SavedSource(SourcePlan):
    """A source whose tasks are not decoded yet."""

    tasks: msgspec.Raw  # type: ignore[assignment]


class _SavedPlan(Plan):
    sources: dict[str, _SavedSource]  # type: ignore[assignment]


def _read_tasks(listed: msgspec.Raw) -> CompactList[PlannedTask]:
    tasks = CompactList[PlannedTask](PlannedTask)
    text, opening = memoryview(listed), b""
    while between := _BETWEEN_TASKS.search(text, _PIECE_BYTES):
        tasks.extend(_decode_tasks(opening + text[: between.start()] + b"]"))
        text, opening = text[between.end() :], b"["
    tasks.extend(_decode_tasks(opening + text))
    return tasks


_decode_tasks = msgspec.json.Decoder(list[PlannedTask]).decode
