"""Which ends of a verifiers episode are scores, and which are errors."""

from types import SimpleNamespace as Data

import pytest

from evalstream.adapters.verifiers.episode_context import VerifiersError
from evalstream.adapters.verifiers.scoring import score


def trace(reward, agent="agent", stop="agent_completed", **changes):
    fields = {"ok": True, "errors": [], "metrics": {"skipped": None}, "rewards": {"right": Data(score=reward)}}
    return Data(agent=Data(name=agent), reward=reward, stop_condition=stop, **fields | changes)


def scored(*traces, complete=True):
    return score(Data(traces=traces, errors=[]), complete, ["agent"])


def test_the_reward_is_the_mean_of_the_runs_under_test_even_if_one_ran_out_of_time():
    result = scored(trace(1), trace(0, stop="agent_timeout"), trace(9, "user"))
    assert (result.reward, result.seats, result.metrics) == (0.5, {"agent": 0.5, "user": 9}, {"reward/right": 0.5})


def test_a_metric_that_is_not_a_number_is_left_out_and_costs_no_score():
    result = scored(trace(1, metrics={"precision": float("nan"), "recall": 0}))
    assert result.metrics == {"reward/right": 1, "recall": 0}


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (trace(0, stop="scoring_timeout"), "scoring_timeout"),
        (trace(0, stop="setup_timeout"), "setup_timeout"),
        (trace(0, rewards={"right": None}), "never worked out"),
        (trace(0, rewards={}), "no reward"),
        (trace(0, ok=False, errors=[Data(type="HarnessError", message="exited 1", traceback=None)]), "exited 1"),
    ],
)
def test_what_verifiers_would_count_as_zero_through_no_fault_of_the_model_is_an_error(faulty, message):
    with pytest.raises(VerifiersError, match=message):
        scored(faulty)


def test_an_episode_that_its_environment_calls_incomplete_is_an_error():
    with pytest.raises(VerifiersError, match="not complete"):
        scored(trace(1), complete=False)
