import random
import subprocess
import sys

import pytest

from evalstream.results.sequential import LowerBound
from evalstream.results.stopping import Baseline, Prefix, StopRule, random_order
from evalstream.results.summary import summarize_source
from evalstream.store.plan import PlannedTask
from rig.workspace import ROOT
from rig.written_runs import keyed, source_tally

UNIT = (0.0, 1.0)


def decide(rewards, half_width=None, baseline=None, margin=None, reward_range=UNIT, chain=None):
    """Play these rewards in the order given. None is an error."""
    rewards = keyed(rewards)
    order = list(source_tally(rewards, chain=chain).plan.examples())
    against = baseline and Baseline("base", margin, keyed(baseline), reward_range)
    prefix = Prefix(StopRule("", order, reward_range, half_width, against))
    prefix.extend(lambda links: [rewards[task.key] for task in links])
    return prefix


def test_nothing_after_a_task_that_has_not_ended_counts():
    prefix = Prefix(StopRule("", list(source_tally([1.0] * 100).plan.examples()), UNIT, 0.2))
    prefix.extend(lambda links: None if links[0].key == "t3" else [[1.0]])
    assert (prefix.length, prefix.is_final) == (3, False)
    prefix.extend(lambda links: [[1.0]])
    assert (prefix.length, prefix.met) == (20, "half_width")


@pytest.mark.parametrize(("rollouts", "chain"), [(1, None), (4, None), (2, 3)])
def test_the_width_is_that_of_the_interval_that_the_summary_gives(rollouts, chain):
    rng = random.Random(0)
    rewards = [[float(rng.random() < skill) for _ in range(rollouts)] for skill in (rng.random() for _ in range(900))]
    prefix = decide(rewards, 0.05, chain=chain)
    summary = summarize_source(source_tally(rewards[: len(prefix.keys())], chain=chain))
    low, high = summary["reward"]["ci95"]
    assert prefix.interval() == pytest.approx((low, high))
    assert 0.048 < (high - low) / 2 <= 0.05


@pytest.mark.parametrize(("reward", "reward_range", "half_width"), [(1.0, UNIT, 0.025), (3.0, (-10, 10), 0.5)])
def test_scores_that_all_agree_do_not_pass_for_certainty(reward, reward_range, half_width):
    assert 154 <= decide([reward] * 400, half_width, reward_range=reward_range).length <= 157


def test_errors_count_as_both_worst_and_best():
    rewards = [None if at % 10 == 0 else 1.0 for at in range(1000)]
    assert decide(rewards, 0.04).met is None
    assert decide(rewards, 0.1).interval()[1] == 1
    assert decide(rewards, baseline=[1.0] * 1000, margin=0.05).test().verdict == "no clear difference"
    assert decide([1.0] * 1000, baseline=rewards, margin=0.05).test().verdict == "no clear difference"
    assert decide(rewards, baseline=[0.0] * 1000).test().verdict == "better"


@pytest.mark.parametrize("chain", [None, 4])
@pytest.mark.parametrize(("shift", "verdict"), [(-2, "worse"), (2, "better"), (0, "within the margin")])
def test_the_verdict_agrees_with_its_interval_and_p_value(shift, verdict, chain):
    rng = random.Random(1)
    before = [rng.uniform(-5, 5) for _ in range(2000)]
    after = [reward + shift + rng.uniform(-1, 1) for reward in before]
    prefix = decide(after, baseline=before, margin=1, reward_range=(-10, 10), chain=chain)
    test = prefix.test()
    low, high = test.ci95
    assert (prefix.met, test.verdict) == ("baseline", verdict)
    assert low < shift < high
    assert (test.p_value < 0.05) == (not low <= 0 <= high) == bool(shift)
    assert shift or max(-low, high) < 1


def test_a_reward_outside_the_declared_range_voids_the_test():
    prefix = decide([7.0] * 50, baseline=[0.0] * 50)
    assert (prefix.length, prefix.test()) == (50, None)
    assert "reward_range" in prefix.reason(has_run_out=True)


def test_the_bound_holds_at_all_times_even_for_a_skewed_mean():
    rng, crossed = random.Random(2), 0
    for _ in range(300):
        bound = LowerBound()
        for count in range(1, 101):
            bound.add(-1.0 if rng.random() < 0.1 else 1 / 3)  # the mean is 0.2
            if bound.exceeds(0.2 * count):
                crossed += 1
                break
    assert crossed <= 0.025 * 300


def test_runs_with_one_seed_order_their_shared_examples_alike():
    def ordered(prefix, count, seed=0):
        tasks = ([PlannedTask(f"{prefix}{at}", "", example=str(at))] for at in range(count))
        return [int(task.example) for [task] in random_order(tasks, seed)]

    assert [at for at in ordered("a", 50) if at < 20] == ordered("b", 20) != ordered("b", 20, seed=1)


def test_the_copies_of_a_repeated_row_are_spread_over_the_order():
    tasks = ([PlannedTask(f"{row}~{copy}", "", example=str(row))] for copy in range(32) for row in range(30))
    assert len({task.example for [task] in random_order(tasks, 0)[:77]}) > 20


def test_the_benchmarks_simulation_in_small():
    trials = "*width_trials(0.95, 40), drop_trials(0.8, 0.05, 5), equal_trials(0.5, 40, tasks=1000)"
    command = [sys.executable, "-c", f"from perf.rows.until import *; print({trials})"]
    width_calls, covered, drop_calls, called_different = map(float, subprocess.check_output(command, cwd=ROOT).split())
    assert max(width_calls, drop_calls) <= 20
    assert covered >= 90  # of so few trials
    assert called_different <= 5
