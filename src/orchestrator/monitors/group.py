"""All of an attempt's monitors, as the attempt sees them: it tells them things, and waits only at the ends."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from evalstream.errors import ConfigError
from evalstream.monitor import EndStatus, Monitor, RunInfo
from evalstream.results.tally import Tally
from evalstream.system.json_values import plain
from orchestrator.monitors.monitor_thread import MonitorThread

log = logging.getLogger("evalstream")

_START_SECONDS = 120.0
_PROGRESS_SECONDS = 0.5
_CLOSING_SECONDS = 10.0  # to close the remote run of a monitor that has not caught up
_SILENT_SECONDS = 3.0


class MonitorGroup:
    def __init__(self, monitors: Mapping[str, Monitor], tally: Tally, redact: Callable[[str], str]) -> None:
        self._monitors = monitors
        self._tally = tally
        self._redact = redact
        self._relays: list[MonitorThread] = []
        self._early: list[tuple[str, dict[str, Any]]] | None = []
        """Reports from before the start."""
        self._ticker: asyncio.Task[None] | None = None
        self._in_flight: Mapping[str, int] = {}
        self._told: dict[str, Any] | None = None
        self._step: int | None = None

    async def start(self, run: RunInfo) -> dict[str, str]:
        """Returns the link of each monitor that has one. Raises ConfigError."""
        links = {}
        # Those of the user go first: one that refuses to start then leaves no remote run behind.
        for name, monitor in reversed(list(self._monitors.items())):
            relay = MonitorThread(name, monitor, copy.deepcopy(run), self._tally.plan, self._redact)
            self._relays.append(relay)
            relay.begin()
            try:
                url = await asyncio.wait_for(asyncio.wrap_future(relay.started), _START_SECONDS)
            except Exception as error:
                cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
                cause = cause if relay.started.done() else f"it did not answer within {_START_SECONDS:g} s"
                raise ConfigError(f"the {name} monitor could not start: {self._redact(cause)}") from None
            if url:
                links[name] = self._redact(str(url))
        return links

    def follow(self, in_flight: Mapping[str, int]) -> None:
        """The attempt is on record, and about to play."""
        sources = {
            name: {"taskset": one.taskset, "tasks": len(one.tasks), "group_size": one.group_size}
            | {"planned": one.episodes}
            for name, one in self._tally.plan.sources.items()
        }
        self._send("plan", {"sources": sources})
        early, self._early = self._early or [], None
        for kind, figures in early:
            self.report(kind, figures)
        self._in_flight = in_flight
        self._ticker = asyncio.create_task(self._keep_telling())

    def report(self, kind: str, figures: dict[str, Any]) -> None:
        if self._early is not None:
            self._early.append((kind, figures))
            return
        for relay in self._relays:
            relay.report(kind, plain(figures, lenient=True))

    def summary(self, summary: dict[str, Any]) -> None:
        self._tell_progress()
        self._send("summary", summary)

    async def close(
        self,
        status: EndStatus,
        reason: str | None,
        patience: float,
        notify: Callable[[str], None],
        give_up: Callable[[], bool],
    ) -> None:
        """Waits `patience` seconds for the monitors to catch up, or until `give_up`."""
        if self._ticker is not None:
            self._ticker.cancel()
        relays, self._relays = self._relays, []
        for relay in relays:
            relay.end(status, reason)
        relays = [relay for relay in relays if relay.started.done()]
        if late := await _outwait(relays, min(patience, _SILENT_SECONDS), give_up):
            if patience > _SILENT_SECONDS and not give_up():
                notify(f"Waiting up to {patience:g} s for monitors: {', '.join(relay.name for relay in late)}")
            late = await _outwait(late, patience - _SILENT_SECONDS, give_up)
        for relay in late:
            log.warning("The %s monitor has not caught up, and is closed as it is (monitors.drain_timeout)", relay.name)
            relay.hurry()
        await _outwait(late, min(max(patience, 1), _CLOSING_SECONDS))

    async def _keep_telling(self) -> None:
        while True:
            self._tell_progress()
            await asyncio.sleep(_PROGRESS_SECONDS)

    def _tell_progress(self) -> None:
        playing = (epoch.step for epoch in self._tally.epochs.values() if epoch.status == "started")
        self._step = max(playing, key=lambda step: self._tally.epochs[step].at, default=self._step)
        sources = {
            name: {
                "planned": source_tally.plan.episodes,
                "scored": source_tally.scored,
                "errors": source_tally.errors,
                "in_flight": self._in_flight.get(name, 0),
                "mean": source_tally.reward_sum / source_tally.scored if source_tally.scored else None,
                "calls": sum(seat.spend.calls for seat in source_tally.seats.values()),
            }
            for name, source_tally in self._tally.at_step(self._step).items()
        }
        totals = {key: sum(one[key] or 0 for one in sources.values()) for key in ("planned", "scored", "errors")}
        progress = {"step": self._step, **totals, "sources": sources}
        if sources and progress != self._told:
            self._told = progress
            self._send("progress", progress)

    def _send(self, hook: str, value: dict[str, Any]) -> None:
        for relay in self._relays:
            relay.send(hook, copy.deepcopy(value))


async def _outwait(
    relays: list[MonitorThread], seconds: float, give_up: Callable[[], bool] = lambda: False
) -> list[MonitorThread]:
    """Returns those that have not ended."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while (relays := [relay for relay in relays if not relay.ended.is_set()]) and time.monotonic() < deadline:
        if give_up():
            break
        await asyncio.sleep(pause := min(2 * pause, 0.05))
    return relays
