"""What `[until]` refuses or warns of, and what it makes of a baseline. No env-server is started."""

from types import SimpleNamespace

import msgspec
import pytest

from evalstream.config.eval import EvalConfig
from evalstream.errors import ConfigError
from evalstream.results.stopping import random_order
from evalstream.store.records import Decision
from launcher.attempt.prepare import Prepared
from launcher.attempt.until import with_stop_rules
from orchestrator.source import Source
from rig.written_runs import SEATS, source_tally, write_run

PLAN = source_tally([1.0] * 100).plan


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rule_for(until, reward_range=(0.0, 1.0), seed=0):
    config = EvalConfig(source=[{"env": {"taskset": {"id": "quiz"}}}], until=until, seed=seed)
    description = SimpleNamespace(reward_range=reward_range, has_corpus_metrics=False)
    source = Source(config.source[0], None, description, SEATS, PLAN.tasks, 1)
    prepared = with_stop_rules(Prepared(SimpleNamespace(config=config), None, [source], None, {}, print, None))
    return prepared.stop_rules.get("quiz"), " ".join(prepared.sources[0].warnings)


@pytest.mark.parametrize(
    ("until", "reward_range", "message"),
    [
        ({"margin": 0.1}, (0, 1), "until.margin needs until.baseline"),
        ({"half_width": 0.1}, (0, 0), "quiz: .* not graded; give it `until = false`"),
        ({"half_width": 0.1}, (0, float("inf")), "finite reward_range"),
        ({"baseline": "nowhere"}, (0, 1), "until.baseline: there is no run at nowhere"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(until, reward_range, message):
    with pytest.raises(ConfigError, match=message):
        rule_for(until, reward_range)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"add": [1.0], "mul": [1.0]}, "base has no source 'quiz'"),
        ({"quiz": [1.0] * 50}, "50 of 100 tasks are not in base.*select.from_run"),
        ({"quiz": [1.0, None] * 50}, "50 of 100 tasks lack a score in base; resume it"),
        ({"quiz": [3.0] * 100}, "has the reward 3 in base"),
    ],
)
def test_a_baseline_that_cannot_serve_is_refused(tmp_path, sources, message):
    with pytest.raises(ConfigError, match=message):
        rule_for({"baseline": write_run(tmp_path / "base", sources)})


def test_small_gaps_in_a_baseline_and_a_width_out_of_reach_are_warned_of(tmp_path):
    rule, warnings = rule_for({"baseline": write_run(tmp_path / "base", {"other-name": [None] * 2 + [1.0] * 95})})
    assert len(rule.order) == 100
    assert "3 of 100 tasks are not in base" in warnings
    assert "2 of 100 tasks lack a score" in warnings
    assert "needs 385 tasks or more" in rule_for({"half_width": 0.01})[1]
    assert rule_for({}) == (None, "")


def test_a_baseline_that_was_stopped_early_serves_as_far_as_it_goes(tmp_path):
    path = write_run(tmp_path / "base", {"quiz": [1.0] * 100}, plans={"quiz": {"until": "rule"}})
    keys = [task.key for [task] in random_order(PLAN.examples(), 0)[:30]]
    with open(f"{path}/traces.jsonl", "ab") as stream:
        stream.write(msgspec.json.encode(Decision(3.0, "quiz", None, "rule", True, "narrow", keys)) + b"\n")
    rule, warnings = rule_for({"baseline": path})
    assert ([task.key for [task] in rule.order], warnings) == (keys, "")
    with pytest.raises(ConfigError, match="it was stopped early, so use its seed"):
        rule_for({"baseline": path}, seed=1)


def test_a_step_of_an_online_run_can_be_the_baseline(tmp_path):
    path = write_run(tmp_path / "sft", steps={0: {"quiz": [0.0] * 100}, 10: {"quiz": [1.0] * 100}})
    first, latest = (rule_for({"baseline": path + step})[0] for step in ("@0", ""))
    assert (first.baseline.rewards["t0"], latest.baseline.rewards["t0"]) == ([0.0], [1.0])
    assert first.id != latest.id
