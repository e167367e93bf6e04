import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.concurrency.controller import Controller, Load
from rig.simulation import Api, Engine, simulate

IDLE = Load(running=4, waiting=0, kv=0.05)


class Driver:
    """Keeps a controller's cap full, as a run with plenty of work does."""

    def __init__(self, least=8, most=256):
        self.now = 0.0
        self.controller = Controller(least, most, self.now)
        self.fill()

    @property
    def cap(self):
        return self.controller.cap

    def fill(self):
        while self.controller.has_room:
            self.controller.enter()

    def drain(self):
        while self.controller.in_flight > self.cap:
            self.controller.leave()

    def round(self, timeouts=0):
        """Two seconds, in which each episode gets one answer. Returns the reason for any change."""
        self.now += 2
        tell, reasons = self.controller, []
        for number in range(self.cap + 1):
            reasons.append(tell.timed_out(self.now) if number < timeouts else tell.replied(self.now))
            self.fill()
        return next(filter(None, reasons), None)

    def read(self, load, after=1):
        self.now += after
        reason = self.controller.read(self.now, load)
        self.fill()
        return reason

    def grow_to(self, cap, load=IDLE):
        for _ in range(20):
            if self.cap < cap:
                self.round()
                self.read(load)
        assert self.cap == cap
        return self


class AtMostSixty(Api):
    def offer(self, now, request):
        return len(self._due) < 60 and super().offer(now, request)


@pytest.mark.parametrize(
    ("server", "episodes", "fixed", "options"),
    [
        pytest.param(lambda: Engine(2400, 3000), 6000, [48, 80, 96, 256], {}, id="an engine whose cache halves"),
        pytest.param(lambda: Engine(2400, 3000), 1200, [80, 96], {"turns": 5}, id="the same with five turns"),
        pytest.param(lambda: Engine(2400, slowness=200), 2000, [80, 96], {"tick": 1}, id="replies that take minutes"),
        pytest.param(lambda: Engine(24000, slots=32), 3000, [32, 48], {}, id="an engine with few slots"),
        pytest.param(lambda: Api(100, 50, 0.4), 600, [40], {"turns": 10}, id="a short run of ten-turn episodes"),
        pytest.param(lambda: Api(7, 7, 5), 3000, [33, 35], {"tick": 0.1}, id="a burst below min_inflight"),
        pytest.param(lambda: Api(10, 600, 5), 6000, [50, 64, 256], {"tick": 0.1}, id="a limit for each minute"),
        pytest.param(lambda: Api(100, 50, 0.4, None), 6000, [40, 64], {}, id="429s without Retry-After"),
        pytest.param(lambda: AtMostSixty(1e4, 1e4, 2), 10000, [60], {}, id="a limit on calls at once"),
    ],
)
def test_the_adaptive_cap_gets_nine_tenths_of_the_best_fixed_caps_throughput(server, episodes, fixed, options):
    best = min(simulate(server(), episodes, cap, cap, **options).seconds for cap in fixed)
    assert best / simulate(server(), episodes, 8, 256, **options).seconds >= 0.9


@pytest.mark.parametrize("ideal", [28, 40, 56])  # early, midway and late in a doubling
@pytest.mark.parametrize(
    ("latency", "burst_seconds", "retry_after", "rounds", "turns", "floor"),
    [
        pytest.param(0.4, 0.5, 1, 250, 1, 0.95, id="the benchmark's"),
        pytest.param(2, 2, 10, 150, 1, 0.85, id="a 429 costs ten seconds"),
        pytest.param(5, 10, 20, 180, 30, 0.85, id="a 429 costs twenty seconds, and episodes take thirty turns"),
    ],
)
def test_wherever_a_rate_limit_lies_the_cap_comes_close_to_the_ideal_ones_throughput(
    latency, burst_seconds, retry_after, rounds, turns, floor, ideal
):
    def seconds(least, most):
        api = Api(ideal / latency, ideal / latency * burst_seconds, latency, retry_after)
        return simulate(api, ideal * rounds // turns, least, most, turns, tick=latency / 40).seconds

    assert seconds(ideal, ideal) / seconds(8, 256) >= floor


def test_after_a_rate_limit_calls_are_spaced_at_the_caps_rate_until_the_episodes_above_it_have_ended():
    driver = Driver(most=64).grow_to(64)
    controller = driver.controller
    for _ in range(3):
        driver.round()
    assert controller.spacing == 0
    assert controller.rate_limited(driver.now, 1.5) == "rate limit"
    cap = driver.cap
    assert controller.rate_limited(driver.now, 1.5) is None
    driver.round()
    assert controller.spacing == pytest.approx(2 / cap, rel=0.05)
    driver.drain()
    driver.round()
    assert controller.spacing == 0


@pytest.mark.parametrize("gap", ["an outage", "an idle spell"])
def test_a_gap_in_the_calls_is_not_taken_for_slow_replies(gap):
    driver = Driver(most=64).grow_to(64)
    controller = driver.controller
    driver.round()
    for _ in range(1 if gap == "an outage" else 3):
        while gap == "an idle spell" and controller.in_flight:
            controller.leave()
        driver.now += 3600
        driver.fill()
        driver.round()
    assert controller.rate_limited(driver.now, 10) == "rate limit"
    assert 0 < controller.spacing <= 2 / driver.cap


def test_when_an_engines_cache_halves_so_does_the_cap_and_most_preemptions_are_avoided():
    adaptive, fixed = Engine(2400, 2000), Engine(2400, 2000)
    run = simulate(adaptive, 4000, 8, 256)
    simulate(fixed, 4000, 256, 256)
    assert 70 <= max(cap for _, cap, _ in run.changes) <= 110
    assert all(28 <= cap <= 55 for at, cap, _ in run.changes if at > run.seconds * 0.6)
    assert adaptive.preemptions < fixed.preemptions / 10


def test_a_rate_limit_that_falls_and_then_rises_is_followed_both_ways():
    api = Api(100, 50, 0.4)

    def vary(now):
        api.rate = 25 if 60 <= now < 120 else 100

    changes = simulate(api, 22000, 2, 256, each_tick=vary).changes
    assert 7 <= [cap for at, cap, _ in changes if at < 120][-1] <= 14
    assert 32 <= changes[-1][1] <= 55


def test_stray_429s_that_have_nothing_to_do_with_load_do_not_keep_the_cap_down():
    class Flaky(Api):
        dice = random.Random(1)

        def offer(self, now, request):
            return self.dice.random() > 0.02 and super().offer(now, request)

    run = simulate(Flaky(1e4, 1e4, 2, None), 5000, 8, 256)
    assert run.refusals > 50
    assert run.changes[-1][1] == 256


def test_timeouts_cut_the_cap_by_their_share_and_a_stray_one_does_not():
    driver = Driver(most=64).grow_to(64)
    assert driver.round(timeouts=1) is None
    assert driver.round(timeouts=16) == "timeouts"
    assert 46 <= driver.cap <= 50


def test_gauges_that_go_dark_are_not_taken_for_an_idle_engine():
    driver = Driver().grow_to(32)
    for _ in range(50):
        driver.read(None)
        driver.round()
    assert driver.cap == 32
    assert driver.read(IDLE) == "headroom"


def test_with_the_gauges_dark_a_cut_is_still_made_and_undone_only_as_far_as_they_last_saw():
    driver = Driver().grow_to(32)
    driver.read(None)
    assert driver.round(timeouts=32) == "timeouts"
    driver.drain()
    for _ in range(200):
        driver.read(None)
        driver.round()
    assert driver.cap == 32


def test_nothing_grows_before_the_first_poll_nor_while_a_replica_is_missed():
    driver = Driver()
    driver.round()
    assert driver.cap == 8
    assert driver.read(Load(4, 0, 0.05, partial=True)) is None
    assert driver.read(IDLE) == "headroom"


def test_a_cap_that_is_not_being_used_does_not_grow():
    controller = Controller(8, 256, 0)
    for _ in range(3):
        controller.enter()
    for now in range(100):
        controller.replied(now)
        controller.read(now, IDLE)
    assert controller.cap == 8


def test_one_overload_is_one_cut_however_long_its_episodes_take_to_end():
    driver, overloaded = Driver().grow_to(64), Load(running=48, waiting=16, kv=1, preempted=5)
    assert driver.read(overloaded) == "preemptions"
    assert driver.cap == 43
    assert not any(driver.read(overloaded) for _ in range(100))
    assert driver.controller.in_flight == 64
    driver.drain()
    assert [driver.read(overloaded), driver.read(overloaded)] == [None, "preemptions"]


def test_only_a_queue_that_lasts_is_cut_and_a_short_one_is_left():
    driver, queued = Driver().grow_to(64), Load(running=24, waiting=40)
    assert not any(driver.read(load) for load in [queued, queued, Load(40, 24), queued, queued])
    assert driver.read(queued) == "queue"
    assert driver.cap == 39


def test_a_server_that_works_in_whole_batches_is_given_enough_to_fill_one():
    driver = Driver(least=2)
    for _ in range(30):
        driver.round()
        driver.read(Load(running=2, waiting=driver.cap - 2))
    assert 16 <= driver.cap <= 32


def test_a_full_cache_is_trimmed_before_it_preempts():
    driver = Driver().grow_to(64)
    assert driver.read(Load(64, 0, kv=0.98)) == "kv cache"
    assert driver.cap == 55


def test_an_empty_engine_is_given_more_before_its_first_slow_reply():
    driver = Driver()
    assert driver.read(IDLE) is None
    assert driver.read(IDLE, after=10) == "headroom"
    assert driver.read(Load(10, 0, kv=0.6), after=60) is None


_counts = st.floats(0, 1000)
_loads = st.builds(Load, _counts, _counts, st.none() | st.floats(0, 100), st.sampled_from([0, 0, 3]), st.booleans())
_events = st.one_of(
    st.sampled_from([("replied",), ("timed_out",), ("leave",), ("fill",)]),
    st.tuples(st.just("rate_limited"), st.none() | st.floats(0.001, 900)),
    st.tuples(st.just("read"), st.none() | _loads),
)


@given(st.integers(1, 4), st.integers(0, 30), st.lists(st.tuples(st.sampled_from([0, 0.1, 30]), _events), min_size=30))
def test_whatever_happens_the_cap_stays_in_bounds_each_change_has_a_reason_and_work_can_go_on(least, more, events):
    driver = Driver(least, least + more)
    controller = driver.controller
    for delay, (name, *arguments) in events:
        driver.now += delay
        before = controller.cap
        if name == "fill":
            driver.fill()
        elif name == "leave":
            controller.in_flight and controller.leave()
        else:
            assert bool(getattr(controller, name)(driver.now, *arguments)) == (controller.cap != before)
        assert least <= controller.cap <= least + more
        assert 0 <= controller.spacing <= driver.now
        assert controller.has_room or controller.in_flight >= least
