"""A source that is ready to be played."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from evalstream.config.eval import SourceConfig
from evalstream.store.plan import Plan, PlannedSeat, PlannedTask, SourcePlan
from evalstream.wire.messages import Description
from orchestrator.models.providers import DEMO_MODEL
from orchestrator.models.seats import Seat
from orchestrator.servers.group import EnvServerGroup


@dataclass(frozen=True)
class Source:
    config: SourceConfig
    servers: EnvServerGroup
    description: Description
    seats: dict[str, Seat]
    tasks: Sequence[PlannedTask]
    group_size: int
    warnings: tuple[str, ...] = ()
    """What the user should know of its config before it is played."""
    earlier_tasks: list[PlannedTask] = field(default_factory=list)
    """Its tasks before a correction to the taskset, if they differ."""

    @cached_property
    def name(self) -> str:
        return self.config.name

    @cached_property
    def primary(self) -> Seat:
        """The first policy seat."""
        return next(seat for seat in self.seats.values() if seat.role == "policy")

    def with_models(self, models: Mapping[Seat, str]) -> "Source":
        """A copy in which these seats have these models."""
        seats = {
            name: replace(seat, model=models[seat]) if seat in models else seat for name, seat in self.seats.items()
        }
        return replace(self, seats=seats)

    def plan(self) -> SourcePlan:
        seats = {
            name: PlannedSeat(seat.role, seat.model, seat.model == DEMO_MODEL) for name, seat in self.seats.items()
        }
        taskset, rewards = self.config.env.taskset.id, self.description.reward_range
        return SourcePlan(taskset, self.group_size, rewards, seats, self.tasks, group=self.config.group)


def seats_of(sources: Iterable[Source]) -> list[Seat]:
    return [seat for source in sources for seat in source.seats.values()]


def plan_of(sources: Iterable[Source], online: bool = False) -> Plan:
    return Plan({source.name: source.plan() for source in sources}, online)
