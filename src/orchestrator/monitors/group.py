"""Sends an attempt's events to all of its monitors. The attempt waits for them only as they start and close."""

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
_NOTICE_AFTER_SECONDS = 3.0


class MonitorGroup:
    def __init__(self, monitors: Mapping[str, Monitor], tally: Tally, redact: Callable[[str], str]) -> None:
        self._monitors = monitors
        self._tally = tally
        self._redact = redact
        self._threads: list[MonitorThread] = []
        self._progress_task: asyncio.Task[None] | None = None
        self._in_flight: Mapping[str, int] = {}
        self._last_progress: dict[str, Any] | None = None
        self._step: int | None = None

    async def start(self, run: RunInfo) -> dict[str, str]:
        """Start every monitor, and return the link of each that has one. Raises ConfigError if one cannot start."""
        links = {}
        # The user's monitors start first, so that if one fails, no W&B or Prime run has been opened yet.
        for name, monitor in reversed(list(self._monitors.items())):
            thread = MonitorThread(name, monitor, copy.deepcopy(run), self._tally.plan, self._redact)
            self._threads.append(thread)
            thread.begin()
            try:
                url = await asyncio.wait_for(asyncio.wrap_future(thread.started), _START_SECONDS)
            except Exception as error:
                cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
                cause = cause if thread.started.done() else f"it did not answer within {_START_SECONDS:g} s"
                raise ConfigError(f"the {name} monitor could not start: {self._redact(cause)}") from None
            if url:
                links[name] = self._redact(str(url))
        return links

    def send_plan(self) -> None:
        """Call it once the attempt is recorded, before any report."""
        sources = {
            name: {"taskset": one.taskset, "tasks": len(one.tasks), "group_size": one.group_size}
            | {"planned": one.episodes}
            for name, one in self._tally.plan.sources.items()
        }
        self._send("plan", {"sources": sources})

    def follow(self, in_flight: Mapping[str, int]) -> None:
        """Begin to send progress."""
        self._in_flight = in_flight
        self._progress_task = asyncio.create_task(self._send_progress_forever())

    def report(self, kind: str, figures: dict[str, Any]) -> None:
        for thread in self._threads:
            thread.report(kind, plain(figures, lenient=True))

    def summary(self, summary: dict[str, Any]) -> None:
        self._send_progress()
        self._send("summary", summary)

    async def close(
        self,
        status: EndStatus,
        reason: str | None,
        patience: float,
        notify: Callable[[str], None],
        give_up: Callable[[], bool],
    ) -> None:
        """End every monitor, waiting up to `patience` seconds for them to catch up, or until `give_up()` is true."""
        if self._progress_task is not None:
            self._progress_task.cancel()
        threads, self._threads = self._threads, []
        for thread in threads:
            thread.end(status, reason)
        threads = [thread for thread in threads if thread.started.done()]
        if late := await _wait_for(threads, min(patience, _NOTICE_AFTER_SECONDS), give_up):
            if patience > _NOTICE_AFTER_SECONDS and not give_up():
                notify(f"Waiting up to {patience:g} s for monitors: {', '.join(thread.name for thread in late)}")
            late = await _wait_for(late, patience - _NOTICE_AFTER_SECONDS, give_up)
        for thread in late:
            log.warning(
                "The %s monitor has not caught up, and is closed as it is (monitors.drain_timeout)", thread.name
            )
            thread.skip_to_end()
        await _wait_for(late, min(max(patience, 1), _CLOSING_SECONDS))

    async def _send_progress_forever(self) -> None:
        while True:
            self._send_progress()
            await asyncio.sleep(_PROGRESS_SECONDS)

    def _send_progress(self) -> None:
        started = (epoch.step for epoch in self._tally.epochs.values() if epoch.status == "started")
        self._step = max(started, key=lambda step: self._tally.epochs[step].at, default=self._step)
        sources = {
            name: {
                "planned": source.plan.episodes,
                "scored": source.scored,
                "errors": source.errors,
                "in_flight": self._in_flight.get(name, 0),
                "mean": source.running_mean,
                "calls": sum(seat.spend.calls for seat in source.seats.values()),
            }
            for name, source in self._tally.at_step(self._step).items()
        }
        totals = {key: sum(one[key] or 0 for one in sources.values()) for key in ("planned", "scored", "errors")}
        progress = {"step": self._step, **totals, "sources": sources}
        if sources and progress != self._last_progress:
            self._last_progress = progress
            self._send("progress", progress)

    def _send(self, hook: str, value: dict[str, Any]) -> None:
        for thread in self._threads:
            thread.send(hook, copy.deepcopy(value))


async def _wait_for(
    threads: list[MonitorThread], seconds: float, give_up: Callable[[], bool] = lambda: False
) -> list[MonitorThread]:
    """Wait up to `seconds` for the threads to end, and return those that have not."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while (threads := [thread for thread in threads if not thread.ended.is_set()]) and time.monotonic() < deadline:
        if give_up():
            break
        await asyncio.sleep(pause := min(2 * pause, 0.05))
    return threads
