import random

import pytest

from evalstream.results.comparison import compare_sources, is_regression, paired_test
from rig.written_runs import source_tally


@pytest.mark.parametrize(("tasks", "rollouts", "gain"), [(3, 4, 0.1), (12, 1, 0.2), (200, 4, 0.03), (900, 2, -0.02)])
def test_the_difference_interval_and_p_value_agree_with_scipy(tasks, rollouts, gain):
    stats = pytest.importorskip("scipy.stats")
    rng = random.Random(tasks)
    ease = [rng.uniform(0.2, 0.8) for _ in range(tasks)]
    a, b = ([[float(rng.random() < p + shift) for _ in range(rollouts)] for p in ease] for shift in (0, gain))
    found = compare_sources(source_tally(a), source_tally(b))
    means = [[sum(row) / rollouts for row in side] for side in (b, a)]
    theirs = stats.ttest_rel(*means)
    assert found.tasks == tasks
    assert found.p_value == pytest.approx(theirs.pvalue, rel=1e-6)
    assert found.ci95 == pytest.approx(tuple(theirs.confidence_interval()), abs=1e-7)
    assert found.stderr == pytest.approx(stats.sem([x - y for x, y in zip(*means, strict=True)]))
    assert found.difference == pytest.approx((sum(means[0]) - sum(means[1])) / tasks)


@pytest.mark.parametrize(("tasks", "rollouts", "chain"), [(20, 1, None), (50, 1, None), (25, 2, None), (60, 1, 4)])
def test_equal_models_are_called_different_about_one_time_in_twenty(tasks, rollouts, chain):
    rng, pairs = random.Random(7), 1500

    def draw(ease):
        # Luck is shared within a chain, so a test that took its links for independent would claim far too much.
        luck = [rng.choice((-0.4, 0.4)) if chain else 0 for _ in ease]
        chances = [p + luck[at // (chain or 1)] for at, p in enumerate(ease)]
        return source_tally([[float(rng.random() < p) for _ in range(rollouts)] for p in chances], chain=chain)

    claims = 0
    for _ in range(pairs):
        ease = [rng.random() for _ in range(tasks)]
        claims += compare_sources(draw(ease), draw(ease)).verdict in ("better", "worse")
    print(f"called different: {claims / pairs:.1%}")
    assert 0.03 < claims / pairs < 0.07


def test_without_spread_few_tasks_prove_nothing_and_the_interval_keeps_its_width():
    same = compare_sources(source_tally([1, 0] * 15), source_tally([1, 0] * 15))
    assert (same.difference, same.p_value, same.verdict) == (0, 1, "no clear difference")
    assert same.ci95 == pytest.approx((-0.116, 0.116), abs=1e-3)
    for tasks, verdict in ((2, "too few tasks"), (5, "too few tasks"), (6, "better"), (40, "better")):
        found = compare_sources(source_tally([0] * tasks), source_tally([1] * tasks))
        assert (found.verdict, found.p_value) == (verdict, 0.5 ** (tasks - 1))
        assert (found.ci95[0] > 0) == (verdict == "better") and found.ci95[1] == 1
    one = compare_sources(source_tally([0]), source_tally([1]))
    assert (one.difference, one.stderr, one.ci95, one.p_value) == (1, None, None, None)


def test_rounding_is_neither_a_difference_nor_spread():
    assert compare_sources(source_tally([0.1 + 0.2] * 9), source_tally([0.3] * 9)).flips == []
    assert paired_test([[1 / 3 - 0], [1 - 2 / 3], [2 / 3 - 1 / 3]]).p_value == 0.25


def test_only_tasks_that_are_the_same_and_scored_on_both_sides_pair_up():
    a = source_tally({"up": [0, 0], "down": [1, 1], "edited": [1, 1], "owed": [1, 1], "ours": [1, 1]})
    b = {"theirs": [0, 0], "owed": [None, None], "edited": [0, 0], "down": [0, 1], "up": [1, None]}
    found = compare_sources(a, source_tally(b, digests={"edited": "other"}))
    assert (found.tasks, found.changed, found.unscored, found.only_a, found.only_b) == (2, 1, 1, 1, 1)
    assert [(flip.task, flip.a, flip.b) for flip in found.flips] == [("down", 1, 0.5), ("up", 0, 1)]
    assert (found.difference, found.overlap) == (0.25, 0.4)
    assert all(word in " ".join(found.notes) for word in ("task sets differ", "contents differ", "B is incomplete"))


def test_a_regression_is_significant_and_beyond_the_tolerance():
    drop = compare_sources(source_tally([1] * 100), source_tally([0] * 10 + [1] * 90))
    assert is_regression(drop, 0) and is_regression(drop, 0.09) and not is_regression(drop, 0.1)
    assert not is_regression(compare_sources(source_tally([1] * 100), source_tally([0] + [1] * 99)), 0)
    assert not is_regression(compare_sources(source_tally([0] * 100), source_tally([0] * 10 + [1] * 90)), 0)
