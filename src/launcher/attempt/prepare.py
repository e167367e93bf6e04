"""The first step of a launch: start the env-servers and learn their tasks. Nothing is written to a run folder."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from evalstream.config.eval import EvalConfig
from evalstream.monitor import Monitor
from evalstream.results.stopping import StopRule
from evalstream.store.plan import Plan
from launcher.attempt.log_file import claim_log_records
from launcher.attempt.sources import Sources
from launcher.config.checked_config import Launch
from orchestrator.models.seats import Seat
from orchestrator.monitors.loading import load_monitors
from orchestrator.source import Source, plan_of, seats_of

if TYPE_CHECKING:
    from launcher.sweep.shared import Shared
    from orchestrator.models.discovery import Models


@dataclass(frozen=True)
class Prepared:
    launch: Launch
    servers: Sources
    sources: Sequence[Source]
    models: "Models"
    monitors: Mapping[str, Monitor]
    notify: Callable[[str], None]
    """Tells the user a line."""
    stack: AsyncExitStack
    """Unwound when the launch ends. The later steps put their clean-ups on it."""
    shared: "Shared | None" = None
    """What it has in common with the other variants, in a sweep."""
    stop_rules: Mapping[str, StopRule] = field(default_factory=dict)
    """By source, for those that `[until]` applies to."""

    @property
    def config(self) -> EvalConfig:
        return self.launch.config

    @property
    def seats(self) -> list[Seat]:
        return seats_of(self.sources)

    def plan(self, *, online: bool = False) -> Plan:
        plan = plan_of(self.sources, online)
        for name, rule in self.stop_rules.items():
            plan.sources[name].until = rule.id
        return plan


@contextlib.asynccontextmanager
async def prepare(
    launch: Launch,
    notify: Callable[[str], None],
    monitors: Mapping[str, Monitor] | None = None,
    shared: "Shared | None" = None,
) -> AsyncIterator[Prepared]:
    """`monitors` are added to those of the config. Raises ConfigError or Unavailable."""
    claim_log_records()
    async with AsyncExitStack() as stack:
        servers = Sources(launch, shared)
        stack.callback(servers.close)
        servers.start()
        models = open_models(stack, servers)  # slow to import, so it loads while the env-servers do
        monitors = load_monitors(launch.config.monitors) | dict(monitors or {})
        yield Prepared(launch, servers, await servers.survey(), models, monitors, notify, stack, shared)


def open_models(stack: AsyncExitStack, servers: Sources) -> "Models":
    from orchestrator.models.discovery import Models

    def serve_embedded(model: str, log_path: Path) -> AbstractAsyncContextManager[str]:
        from launcher.inference import embedded

        return embedded.serve_embedded(model, log_path, servers.environment)

    return Models(stack, servers.redact, serve_embedded)
