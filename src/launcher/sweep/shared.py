"""What the variants of a sweep have in common while they run: env-servers, caps, pacing and spending."""

import contextlib
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from evalstream.errors import ConfigError
from evalstream.results.tally import Spend, Tally
from evalstream.store.folder import RunFolder
from evalstream.store.plan import Plan
from launcher.attempt.run_folder import read_tally
from launcher.config.sweep import Sweep
from launcher.processes.shared_servers import SharedServer
from orchestrator.client.pacing import Pacer
from orchestrator.models.seats import Seat
from orchestrator.scheduling.shared_caps import SharedCaps

if TYPE_CHECKING:
    from orchestrator.client.model import ModelClient


class Shared:
    def __init__(self, sweep: Sweep) -> None:
        self.configs = [launch.config for launch in sweep.launches.values()]
        """No variant's keys may reach any env-server or log."""
        self.servers: dict[Hashable, SharedServer] = {}
        self.caps = SharedCaps()
        self._pacers: dict[tuple[str, ...], Pacer] = {}
        self._live: dict[str, Tally] = {}
        self._spent: dict[str, Spend] = {}
        """By variant, for those that are not running."""
        config = sweep.first.config
        if (config.budget.max_tokens or config.budget.max_cost) and not config.clean:
            for name in sweep.saved:
                folder = RunFolder(sweep.folder / name)
                with contextlib.suppress(ConfigError):  # it has not begun
                    self._spent[name] = read_tally(folder, Plan({})).spend

    def join(self, name: str, tally: Tally, clients: Mapping[Seat, "ModelClient"]) -> None:
        """Count a run's spending from now on, and pace its calls with the others' to the same endpoints."""
        self._spent.pop(name, None)
        self._live[name] = tally
        for seat, client in clients.items():
            pacer = self._pacers.setdefault((*seat.client.urls, seat.model), client.endpoint.pacer)
            pacer.spacing = max(pacer.spacing, client.endpoint.pacer.spacing)
            client.endpoint.pacer = pacer

    def leave(self, name: str) -> None:
        if tally := self._live.pop(name, None):
            self._spent[name] = tally.spend

    def spend(self) -> Spend:
        return Spend.sum([*self._spent.values(), *(tally.spend for tally in self._live.values())])
