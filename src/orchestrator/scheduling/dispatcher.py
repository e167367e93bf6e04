"""Starts the episodes that the sources owe, fairly and under one cap, until none is left or the run is stopped."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence

from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.model_call import LiveCall
from orchestrator.episodes.runner import EpisodeRunner
from orchestrator.scheduling.admission import Admission
from orchestrator.scheduling.backlog import Backlog, OwedEpisode
from orchestrator.scheduling.stop import GRACE_SECONDS, StopController, StopReason

log = logging.getLogger("evalstream")

_TICK_SECONDS = 0.25
_DRAIN_TICK_SECONDS = 0.02


class Dispatcher:
    def __init__(
        self, work: Sequence[tuple[SourceContext, Backlog]], admission: Admission, stop: StopController
    ) -> None:
        self._backlogs = {context.source.name: backlog for context, backlog in work}
        self._unfinished = {context.source.name: context for context, _ in work}
        """The sources whose backlog may hold more, the one that has waited longest first."""
        self._servers = [context.source.servers for context, _ in work]
        self._admission = admission
        self._stop = stop
        self._running: dict[EpisodeRunner, asyncio.Task[None]] = {}
        self._all_done = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def run(self) -> None:
        for servers in self._servers:
            servers.retry_if_failed()
        refilling = asyncio.create_task(self._fill_when_a_cap_rises())
        try:
            while self._stop.reason is None and not self._all_done.is_set():
                self._fill()  # an env-server may have come back
                await self._stop.wait_for(self._all_done, _TICK_SECONDS)
                self._announce_slow_calls()
                for failure in filter(None, (servers.failure for servers in self._servers)):
                    self._stop.request(StopReason("env_server", failure))
            await self._drain()
        finally:
            self._unfinished.clear()
            tasks = [refilling, *self._running.values()]
            for runner in self._running:
                self._admission.leave(runner.context.source)
            self._running.clear()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _fill(self) -> None:
        """Start episodes until a cap is reached."""
        while self._stop.reason is None and (context := self._next_source()):
            if (owed := self._backlogs[context.source.name].pop()) is None:
                del self._unfinished[context.source.name]
                continue
            runner = EpisodeRunner(context, owed.task, owed.rollout, owed.earlier)
            self._admission.enter(context.source)
            self._running[runner] = self._loop.create_task(self._run_episode(runner, owed))
        if not (self._running or self._unfinished):
            self._all_done.set()

    async def _fill_when_a_cap_rises(self) -> None:
        try:
            while await self._admission.has_room.wait():
                self._admission.has_room.clear()
                self._fill()
        except Exception as error:
            self._stop.request_for_error(error, "while starting episodes")

    def _next_source(self) -> SourceContext | None:
        """The source with the fewest episodes in flight; among equals, the one that has waited longest."""
        admission = self._admission
        if len(self._unfinished) == 1:
            [only] = self._unfinished.values()
            return only if admission.allows(only.source) and only.source.servers.is_up else None
        able = [one for one in self._unfinished.values() if one.source.servers.is_up and admission.allows(one.source)]
        if len(able) < 2:
            return able[0] if able else None
        name = min(able, key=lambda one: admission.in_flight[one.source.name]).source.name
        self._unfinished[name] = self._unfinished.pop(name)
        return self._unfinished[name]

    async def _run_episode(self, runner: EpisodeRunner, owed: OwedEpisode) -> None:
        source = runner.context.source
        try:
            await runner.run()
            del self._running[runner]
            self._admission.leave(source)
            if self._backlogs[source.name].queue_next_link(owed):
                self._unfinished.setdefault(source.name, runner.context)
            self._fill()
        except Exception as error:
            self._stop.request_for_error(error, f"in episode {runner.key}")

    async def _drain(self) -> None:
        """After a stop, wait for the calls that a provider already has, and a little longer for their scores."""
        quiet_until, told = time.monotonic() + GRACE_SECONDS, False
        while self._running and time.monotonic() < min(quiet_until, self._stop.deadline):
            for call in self._live_calls():
                call.cancel_unless_sent()
            await asyncio.sleep(_DRAIN_TICK_SECONDS)
            self._announce_slow_calls()
            if sent := sum(call.is_sent for call in self._live_calls()):
                quiet_until = time.monotonic() + GRACE_SECONDS
                if not told and self._stop.deadline == math.inf:
                    told = True
                    log.warning("Stopping once the %d calls in flight are recorded", sent)

    def _announce_slow_calls(self) -> None:
        try:
            for call in self._live_calls():
                call.announce_if_slow()
        except Exception as error:
            self._stop.request_for_error(error, "while recording slow calls")

    def _live_calls(self) -> list[LiveCall]:
        return [call for runner in self._running for call in runner.live_calls.values()]
