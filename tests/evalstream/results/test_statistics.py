"""The figures in a summary, against brute force."""

import itertools
import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalstream.messages import Usage
from evalstream.results import stats
from evalstream.results.summary import summarize
from evalstream.results.tally import Tally
from evalstream.store.plan import Plan, PlannedSeat, PlannedTask, SourcePlan
from evalstream.store.records import EpisodeTiming, Error, Outcome

MISSING = "missing"


def outcome(task, rollout, reward, **fields):
    error = Error("ProviderError", "down") if reward is None else None
    passed = None if error else reward >= 1
    status, timing = "error" if error else "scored", EpisodeTiming(1, 1)
    return Outcome(
        0, "s", None, task, rollout, status, reward, passed, "done", {}, Usage(), timing, error, "d", [], **fields
    )


def tally_of(rows, chains=None, tags=None, reward_range=(0, 1)):
    """Each row holds a task's rewards: None for an error, MISSING for an episode not yet played."""
    tasks = [PlannedTask(f"t{i}", "d", chains and chains[i], tags[i] if tags else ()) for i in range(len(rows))]
    tally = Tally(
        Plan({"s": SourcePlan("s", len(rows[0]), reward_range, {"agent": PlannedSeat("policy", "m")}, tasks)})
    )
    for i, row in enumerate(rows):
        for rollout, reward in enumerate(row):
            if reward != MISSING:
                tally.feed(0, outcome(f"t{i}", rollout, reward))
    return tally


def summary_of(rows, **options):
    return summarize(tally_of(rows, **options))["sources"]["s"]


def tables(cell):
    return st.integers(1, 5).flatmap(
        lambda size: st.lists(st.lists(cell, min_size=size, max_size=size), min_size=1, max_size=8)
    )


GAPPY = tables(st.sampled_from([0.0, 0.25, 1.0, 1.0, None, MISSING]))


def scored(rows):
    return [kept for row in rows if (kept := [reward for reward in row if isinstance(reward, float)])]


@given(GAPPY)
def test_mean_and_stderr_are_over_tasks_and_leave_errors_out(rows):
    found, means = summary_of(rows), [statistics.mean(row) for row in scored(rows)]
    assert found["errors"] == sum(row.count(None) for row in rows)
    assert found["scored"] == sum(map(len, scored(rows))) == found["planned"] - found["owed"]
    assert found["reward"]["mean"] == (pytest.approx(statistics.mean(means)) if means else None)
    expected = pytest.approx(statistics.stdev(means) / math.sqrt(len(means))) if len(means) > 1 else None
    assert found["reward"]["stderr"] == expected
    if len(means) > 1:
        low, high = found["reward"]["ci95"]
        assert 0 <= low <= found["reward"]["mean"] <= high <= 1
        assert low < high


@given(GAPPY)
def test_pass_rates_equal_the_average_over_all_subsets(rows):
    found = summary_of(rows)
    for k in range(1, len(rows[0]) + 1):
        draws = [list(itertools.combinations(row, k)) for row in scored(rows) if len(row) >= k]
        for name, rule in (("pass@k", any), ("pass^k", all)):
            rates = [statistics.mean(rule(reward >= 1 for reward in draw) for draw in task) for task in draws]
            assert found[name][str(k)] == (pytest.approx(statistics.mean(rates)) if rates else None)


@given(GAPPY)
def test_bounds_are_the_means_of_the_worst_and_best_endings(rows):
    found = summary_of(rows)
    endings = [[[cell if isinstance(cell, float) else fill for cell in row] for row in rows] for fill in (0.0, 1.0)]
    expected = [summary_of(ending)["reward"]["mean"] for ending in endings]
    assert found["reward"].get("bounds") == (pytest.approx(expected) if found["owed"] else None)


def test_two_errors_and_two_wrong_leave_pass_at_4_undefined():
    assert summary_of([[None, None, 0.0, 0.0]])["pass@k"] == {"1": 0, "2": 0, "3": None, "4": None}


def test_pass_or_fail_tasks_get_the_textbook_wilson_interval():
    assert summary_of([[0.0]] * 30)["reward"]["ci95"] == pytest.approx([0, 0.11351], abs=1e-5)
    assert summary_of([[1.0]] * 8 + [[0.0]] * 2)["reward"]["ci95"] == pytest.approx([0.49016, 0.94332], abs=1e-5)


def test_identical_rollouts_do_not_narrow_the_interval():
    once = [[1.0]] * 6 + [[0.0]] * 4
    assert summary_of([row * 16 for row in once])["reward"]["stderr"] == summary_of(once)["reward"]["stderr"]
    assert summary_of([row * 16 for row in once])["reward"]["ci95"] == pytest.approx(summary_of(once)["reward"]["ci95"])


def test_links_of_a_chain_count_as_one_observation():
    chained = summary_of([[1.0]] * 5 + [[0.0]] * 5, chains=["a"] * 5 + ["b"] * 5)
    assert chained["reward"]["stderr"] == pytest.approx(0.5)
    assert summary_of([[1.0], [0.0]], chains=["a", "a"])["reward"] == {"mean": 0.5, "stderr": None, "ci95": None}


def test_rewards_outside_the_unit_range_get_students_interval():
    found = summary_of([[-2.0], [0.0], [1.0], [5.0]], reward_range=(-5, 5))["reward"]
    assert found["ci95"] == pytest.approx([1 - 3.182446 * found["stderr"], 1 + 3.182446 * found["stderr"]])


@pytest.mark.parametrize(("freedom", "expected"), [(1, 12.706205), (2, 4.302653), (29, 2.045230), (1000, 1.962339)])
def test_t_quantiles_match_the_tables(freedom, expected):
    assert stats.t_quantile(0.975, freedom) == pytest.approx(expected, abs=1e-6)
    assert stats.t_tail(expected, freedom) == pytest.approx(0.05, abs=1e-6)


@pytest.mark.parametrize(("tasks", "rollouts", "shape"), [(30, 1, (1, 3)), (30, 16, (0.3, 0.6)), (12, 4, (2, 2))])
def test_the_interval_covers_the_true_mean_about_95_times_in_100(tasks, rollouts, shape):
    rng, truth, covered = random.Random(0), shape[0] / sum(shape), 0
    for _ in range(1000):
        chances = [rng.betavariate(*shape) for _ in range(tasks)]
        means = [[sum(rng.random() < chance for _ in range(rollouts)) / rollouts] for chance in chances]
        low, high = stats.estimate(means, tasks * rollouts, unit=True).ci95
        covered += low <= truth <= high
    assert 920 <= covered <= 985


def test_each_tag_gets_its_own_score():
    found = summary_of([[1.0], [0.0], [None]], tags=[("a",), ("a", "b"), ("c",)])["tags"]
    assert {tag: (scores["reward"]["mean"], scores["errors"]) for tag, scores in found.items()} == {
        "a": (0.5, 0),
        "b": (0.0, 0),
        "c": (None, 1),
    }


def test_the_last_record_stands_and_a_mended_error_is_counted():
    tally = tally_of([[None]])
    tally.feed(0, outcome("t0", 0, 1.0))
    tally.feed(0, outcome("t0", 1, 0.0))  # outside the plan
    found = summarize(tally)["sources"]["s"]
    assert (found["scored"], found["errors"], found["mended"], found["reward"]["mean"]) == (1, 0, 1, 1.0)
