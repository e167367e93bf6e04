"""A run in virtual time: the real controller and page reader, against the benchmark's simulated servers."""

import runpy
from collections import deque
from dataclasses import dataclass, field

from orchestrator.concurrency.controller import Controller
from orchestrator.concurrency.gauges import Fleet, read_page
from rig.workspace import ROOT

_servers = runpy.run_path(str(ROOT / "perf" / "simulated.py"))
Api, Engine = _servers["Api"], _servers["Engine"]


@dataclass
class Run:
    seconds: float = 0
    refusals: int = 0
    changes: list = field(default_factory=list)
    """Time, cap and reason."""


def simulate(server, episodes, least, most, turns=1, tick=0.02, each_tick=lambda now: None):
    """As in the client, a refusal holds every call back for as long as the server asks, and calls are spaced."""
    controller, fleet, run = Controller(least, most, 0), Fleet(), Run()
    unsent, unstarted, held_until, next_call, next_poll, now = deque(), episodes, 0, 0, 0, 0

    def note(reason):
        if reason:
            run.changes.append((round(now, 2), controller.cap, reason))

    while unstarted or controller.in_flight:
        each_tick(now)
        for turns_left in server.advance(now):
            note(controller.replied(now))
            if turns_left > 1:
                unsent.append(turns_left - 1)
            else:
                controller.leave()
        while unstarted and controller.has_room:
            unstarted -= 1
            controller.enter()
            unsent.append(turns)
        refused = []
        while unsent and now >= max(held_until, next_call):
            next_call = max(next_call, now - tick) + controller.spacing
            if not server.offer(now, call := unsent.popleft()):
                refused.append(call)
        for call in refused:
            unsent.append(call)
            run.refusals += 1
            held_until = now + (server.retry_after or 0.4)
            note(controller.rate_limited(now, server.retry_after))
        if now >= next_poll:
            page = read_page((server.metrics() or "").encode())
            note(controller.read(now, fleet.load(now, {0: page} if page else {})))
            next_poll = now + (0.25 if controller.opening else 1)
        now += tick
    run.seconds = now
    return run
