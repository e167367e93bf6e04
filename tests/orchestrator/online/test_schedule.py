from hypothesis import given
from hypothesis import strategies as st

from orchestrator.online.schedule import Due, RecordedEpoch, Schedule, prunable


def published(*steps):
    return {step: f"w{step}" for step in steps}


def standing(step, sources, status="complete", owing="", weights=None):
    return {step: RecordedEpoch(weights or f"w{step}", status, frozenset(sources), frozenset(owing))}


def owed(schedule, checkpoints, epochs=None, last=None):
    return {due.step: "".join(due.sources) for due in schedule.pending(checkpoints, epochs or {}, last)}


def test_the_first_checkpoint_at_or_after_each_multiple_is_due():
    assert owed(Schedule({"a": 10}), published(0, 9, 11, 12, 20, 23)) == {0: "a", 11: "a", 20: "a"}


def test_the_first_and_last_steps_evaluate_every_source():
    schedule = Schedule({"a": 10, "b": 25})
    assert owed(schedule, published(0, 10, 20, 30, 33), last=33) == {0: "ab", 10: "a", 20: "a", 30: "ab", 33: "ab"}
    assert owed(Schedule({"a": 10}, skip_first_step=True), published(0, 10)) == {10: "a"}


def test_a_step_that_turns_out_to_be_the_last_gains_the_other_sources():
    schedule, epochs = Schedule({"a": 10, "b": 25}), standing(10, "a")
    assert owed(schedule, published(10), epochs) == {}
    assert owed(schedule, published(10), epochs, last=10) == {10: "ab"}


def test_a_checkpoint_that_is_completed_late_is_still_due():
    assert owed(Schedule({"a": 10}), published(20, 23), standing(11, "a") | standing(23, "a")) == {20: "a"}


def test_a_pruned_checkpoint_still_counts_for_its_interval():
    assert owed(Schedule({"a": 10}), published(12), standing(11, "a")) == {}


def test_a_source_whose_epoch_was_dropped_joins_the_next_one():
    epochs = standing(20, "abc", "cancelled", owing="ab")
    assert owed(Schedule({"a": 10, "b": 20, "c": 20}), published(20, 25, 30), epochs) == {30: "ab"}


def test_an_epoch_that_fell_short_or_was_trained_again_is_owed():
    epochs = standing(10, "a", "failed", owing="a") | standing(20, "a", weights="lost")
    assert owed(Schedule({"a": 10}), published(10, 20), epochs) == {10: "a", 20: "a"}


def test_only_checkpoints_that_owe_nothing_and_are_not_among_the_newest_are_pruned():
    pending = [Due(10, "w10", ("a",))]
    assert prunable([5, 10, 20, 30, 40], pending, 2) == [5, 20]
    assert prunable([5, 10, 20, 30, 40], pending, -1) == []


@given(st.sets(st.integers(1, 60), min_size=1), st.integers(1, 15), st.integers(1, 15), st.randoms())
def test_the_epochs_do_not_depend_on_how_far_the_evals_lag_or_on_pruning(steps, a, b, rng):
    schedule, queue, epochs = Schedule({"a": a, "b": b}), published(0), {}

    def evaluate(count, last):
        for due in schedule.pending(queue, epochs, last)[:count]:
            epochs.update(standing(due.step, due.sources))
        for step in prunable(list(queue), schedule.pending(queue, epochs, last), 1):
            del queue[step]

    for step in sorted(steps):
        queue |= published(step)
        evaluate(rng.randint(0, 2), None)
    evaluate(None, max(steps))
    played = {step: "".join(sorted(epoch.sources)) for step, epoch in epochs.items()}
    assert played == owed(schedule, published(0, *steps), last=max(steps))
