"""Whose time a silence is. The loop's clock jumps to each next timer, so these take no real time."""

import asyncio
import math
import selectors
from types import SimpleNamespace

import pytest

from orchestrator.client import call_clock
from orchestrator.client.call_clock import CallClock, Liveness


class Skipping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout and timeout + 1e-6
        return super().select(0)


@pytest.fixture
def simulate(monkeypatch):
    selector = Skipping()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    monkeypatch.setattr(call_clock, "running_time", SimpleNamespace(now=loop.time))
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        yield runner.run


class Host:
    """From `down[0]` to `down[1]` it answers nobody, and then either goes on or has dropped those requests."""

    def __init__(self, down=(0, 0), drops=False, probe_seconds=0.05, slots=100):
        self.down, self.drops, self.probe_seconds = down, drops, probe_seconds
        self.slots, self.probes = asyncio.Semaphore(slots), 0
        self.liveness = Liveness(self.probe)

    async def serve(self, seconds):
        async with self.slots:
            await asyncio.sleep(seconds)
        if self.down[0] <= (now := asyncio.get_running_loop().time()) < self.down[1]:
            await asyncio.sleep(math.inf if self.drops else self.down[1] - now)

    async def probe(self):
        self.probes += 1
        await self.serve(self.probe_seconds)
        return True

    async def call(self, seconds, left, is_retry=False, timeout=3600):
        """The seconds that are charged, or why there is no reply."""
        clock = CallClock(self.liveness, left, timeout)
        try:
            with clock:
                await self.serve(seconds)
        except TimeoutError:
            return await clock.explain(is_retry)
        return round(self.liveness.replied(clock.began), 1)

    async def calls(self, *calls):
        return [await self.call(*call) for call in calls]


@pytest.mark.parametrize(
    ("host", "calls", "endings"),
    [
        pytest.param({}, [(0.5, 4), (9, 4)], [0.5, "deadline"], id="a slow reply"),
        pytest.param({}, [(9, 4)], ["deadline"], id="a slow first reply"),
        pytest.param({}, [(0.5, 4), (3.5, 4)], [0.5, 3.5], id="a slow reply in time"),
        pytest.param({}, [(0.5, 4), (0.5, 0.2)], [0.5, "deadline"], id="too little time left"),
        pytest.param({"probe_seconds": 9}, [(9, 4), (9, 4)], ["deadline"] * 2, id="slow with every request"),
        pytest.param({"down": (0.7, 12)}, [(0.5, 4), (0.5, 4)], [0.5, "stalled"], id="a stall"),
        pytest.param({"down": (0, 12)}, [(0.5, 4)], ["stalled"], id="a stall before any reply"),
        pytest.param({"down": (0.7, 12)}, [(0.5, 4), (0.5, 0.6)], [0.5, "stalled"], id="a stall, with little time"),
        pytest.param({"down": (0.7, 12)}, [(0.5, 4), (0.5, 4, True)], [0.5, "stalled"], id="a stall on a retry"),
        pytest.param({"down": (0.7, 4.6)}, [(0.5, 4), (0.5, 4)], [0.5, "stalled"], id="it ends at the deadline"),
        pytest.param({"down": (0.7, 3), "drops": True}, [(0.5, 4)] * 2, [0.5, "stalled"], id="it drops requests"),
        pytest.param({"down": (0.7, 4)}, [(0.5, 4)] * 3, [0.5, 0, 0.5], id="a stall is not in a reply's seconds"),
        pytest.param({"down": (0.7, 999)}, [(0.5, 4)] * 2, [0.5, "silent"], id="it never comes back"),
        pytest.param({"slots": 1}, [(9, 4), (9, 4, True)], ["stalled", "deadline"], id="one call at a time"),
        pytest.param({}, [(9, 60, False, 2)], ["timeout"], id="client.timeout"),
    ],
)
def test_a_call_is_charged_only_while_its_host_works(simulate, host, calls, endings):
    assert simulate(Host(**host).calls(*calls)) == endings


def test_no_probe_is_sent_while_replies_are_usual_or_the_deadline_is_far(simulate):
    host = Host()
    assert simulate(host.calls((2, 6), (2, 4), (3000, 86400))) == [2, 2, 3000]
    assert host.probes == 0


def test_other_calls_replies_stand_in_for_probes(simulate):
    async def busy():
        return await asyncio.gather(host.call(9, 4), host.calls(*[(0.3, 60)] * 20))

    host = Host()
    assert (simulate(busy())[0], host.probes) == ("deadline", 0)
