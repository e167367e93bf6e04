"""Plays what the sources owe, fairly and under one cap, until it is done or the brake is pulled."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Sequence

from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.runner import EpisodeRunner
from orchestrator.scheduling.admission import Admission
from orchestrator.scheduling.backlog import Backlog, Job
from orchestrator.scheduling.stop import GRACE_SECONDS, StopController

log = logging.getLogger("evalstream")

_TICK_SECONDS = 0.25


class Dispatcher:
    def __init__(
        self, work: Sequence[tuple[SourceContext, Backlog]], admission: Admission, stop_controller: StopController
    ) -> None:
        self._backlogs = {context.source.name: backlog for context, backlog in work}
        self._hungry = {context.source.name: context for context, _ in work}
        """The sources whose backlog may hold more."""
        self._contexts = list(self._hungry.values())
        self._admission = admission
        self._stop_controller = stop_controller
        self._live: dict[EpisodeRunner, Job] = {}
        self._wake = asyncio.Event()
        self._filling = False

    async def run(self) -> None:
        self._stop_controller.on_requested = self._wake.set
        self._admission.on_room = self._fill
        for context in self._contexts:
            context.source.servers.on_up = self._relink
            context.source.servers.on_failure = self._stop_controller.request_stop
        try:
            self._fill()
            while (self._live or self._hungry) and self._stop_controller.reason is None:
                await self._tick()
            await self._drain()
        finally:
            self._hungry.clear()
            for runner in self._live:
                runner.abandon()
                self._admission.leave(runner.context.source)
            self._live.clear()

    async def _tick(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TICK_SECONDS):
                await self._wake.wait()
        self._wake.clear()
        for runner in list(self._live):
            for live_call in runner.live_calls.values():
                runner.guarded(live_call.announce)

    async def _drain(self) -> None:
        """Let the calls that are at a server land, and give their episodes a moment to be scored."""
        self._relink()
        quiet_until, told = time.monotonic() + GRACE_SECONDS, False
        while self._live and time.monotonic() < min(quiet_until, self._stop_controller.deadline):
            live_calls = [live_call for runner in self._live for live_call in runner.live_calls.values()]
            for live_call in live_calls:
                if not live_call.call.sending:
                    live_call.cancel()
            await self._tick()
            if sending := sum(live_call.call.sending for live_call in live_calls):
                quiet_until = time.monotonic() + GRACE_SECONDS
                if not told and self._stop_controller.deadline == math.inf:
                    told = True
                    log.warning("Stopping once the %d calls in flight are recorded", sending)

    def _fill(self) -> None:
        if self._filling:  # an episode may end inside its own dispatch
            return
        self._filling = True
        try:
            while self._stop_controller.reason is None and (context := self._neediest()):
                if (job := self._backlogs[context.source.name].pop()) is None:
                    del self._hungry[context.source.name]
                    continue
                runner = EpisodeRunner(context, job.task, job.rollout, job.earlier, self._ended)
                self._live[runner] = job
                self._admission.enter(context.source)
                runner.dispatch()
        finally:
            self._filling = False
        if not self._live:
            self._wake.set()

    def _neediest(self) -> SourceContext | None:
        """The source with the fewest episodes in flight; among equals, the one that has waited longest."""
        admission = self._admission
        able = [
            context
            for context in self._hungry.values()
            if context.source.servers.is_up and admission.allows(context.source)
        ]
        if len(able) < 2:
            return able[0] if able else None
        name = min(able, key=lambda context: admission.in_flight[context.source.name]).source.name
        self._hungry[name] = self._hungry.pop(name)
        return self._hungry[name]

    def _ended(self, runner: EpisodeRunner) -> None:
        if (job := self._live.pop(runner, None)) is None:
            return
        source = runner.context.source
        self._admission.leave(source)
        self._backlogs[source.name].finished(job)
        if len(job.links) > 1:
            self._hungry.setdefault(source.name, runner.context)
        self._fill()

    def _relink(self) -> None:
        for runner in [runner for runner in self._live if runner.awaits_link]:
            runner.awaits_link = False
            runner.dispatch()
        self._fill()
