"""Plays what the sources owe, fairly and under one cap, until it is done or the brake is pulled."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Sequence

from orchestrator.admission import Admission
from orchestrator.backlog import Backlog, Job
from orchestrator.brake import GRACE_SECONDS, Brake
from orchestrator.play import Play
from orchestrator.stage import Stage

log = logging.getLogger("evalstream")

_TICK_SECONDS = 0.25


class Dispatcher:
    def __init__(self, work: Sequence[tuple[Stage, Backlog]], admission: Admission, brake: Brake) -> None:
        self._backlogs = {stage.source.name: backlog for stage, backlog in work}
        self._hungry = {stage.source.name: stage for stage, _ in work}
        """The sources whose backlog may hold more."""
        self._stages = list(self._hungry.values())
        self._admission = admission
        self._brake = brake
        self._live: dict[Play, Job] = {}
        self._wake = asyncio.Event()
        self._filling = False

    async def run(self) -> None:
        self._brake.on_pulled = self._wake.set
        self._admission.on_room = self._fill
        for stage in self._stages:
            stage.source.link.on_up = self._relink
            stage.source.link.on_failure = self._brake.pull
        try:
            self._fill()
            while (self._live or self._hungry) and self._brake.reason is None:
                await self._tick()
            await self._drain()
        finally:
            self._hungry.clear()
            for play in self._live:
                play.abandon()
                self._admission.leave(play.stage.source)
            self._live.clear()

    async def _tick(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TICK_SECONDS):
                await self._wake.wait()
        self._wake.clear()
        for play in list(self._live):
            for flight in play.flights.values():
                play.guarded(flight.announce)

    async def _drain(self) -> None:
        """Let the calls that are at a server land, and give their episodes a moment to be scored."""
        self._relink()
        quiet_until, told = time.monotonic() + GRACE_SECONDS, False
        while self._live and time.monotonic() < min(quiet_until, self._brake.deadline):
            flights = [flight for play in self._live for flight in play.flights.values()]
            for flight in flights:
                if not flight.call.sending:
                    flight.cancel()
            await self._tick()
            if sending := sum(flight.call.sending for flight in flights):
                quiet_until = time.monotonic() + GRACE_SECONDS
                if not told and self._brake.deadline == math.inf:
                    told = True
                    log.warning("Stopping once the %d calls in flight are recorded", sending)

    def _fill(self) -> None:
        if self._filling:  # an episode may end inside its own dispatch
            return
        self._filling = True
        try:
            while self._brake.reason is None and (stage := self._neediest()):
                if (job := self._backlogs[stage.source.name].pop()) is None:
                    del self._hungry[stage.source.name]
                    continue
                play = Play(stage, job.task, job.rollout, job.earlier, self._ended)
                self._live[play] = job
                self._admission.enter(stage.source)
                play.dispatch()
        finally:
            self._filling = False
        if not self._live:
            self._wake.set()

    def _neediest(self) -> Stage | None:
        """The source with the fewest episodes in flight; among equals, the one that has waited longest."""
        admission = self._admission
        able = [stage for stage in self._hungry.values() if stage.source.link.is_up and admission.allows(stage.source)]
        if len(able) < 2:
            return able[0] if able else None
        name = min(able, key=lambda stage: admission.in_flight[stage.source.name]).source.name
        self._hungry[name] = self._hungry.pop(name)
        return self._hungry[name]

    def _ended(self, play: Play) -> None:
        if (job := self._live.pop(play, None)) is None:
            return
        source = play.stage.source
        self._admission.leave(source)
        self._backlogs[source.name].finished(job)
        if len(job.links) > 1:
            self._hungry.setdefault(source.name, play.stage)
        self._fill()

    def _relink(self) -> None:
        for play in [play for play in self._live if play.awaits_link]:
            play.awaits_link = False
            play.dispatch()
        self._fill()
