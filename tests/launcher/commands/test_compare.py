import json

import msgspec
import pytest

from evalstream.errors import ConfigError
from evalstream.store.folder import RunFolder
from evalstream.store.identities import save_identities
from evalstream.store.records import Decision
from launcher.commands.compare import main
from rig.written_runs import write_run

GOOD, BAD = [1] * 30 + [0] * 10, [0] * 13 + [1] * 18 + [0] * 9


def test_the_command_gives_a_verdict_the_flips_and_what_differs_and_fails_on_a_regression(ws):
    write_run(ws.folder("a"), {"quiz": GOOD, "flat": GOOD})
    write_run(ws.folder("b"), {"quiz": BAD, "flat": GOOD, "new": GOOD}, identity={"env.agent.model": "\x1b[2Jm2"})
    done = ws.command("compare", "a", "outputs/b", "--fail-on-regression", "--flips", 2, status=1)
    for text in ("quiz: B is worse than A", "flat: no clear difference", "13 tasks fell", "t0  1 -> 0", "and 11 more"):
        assert text in done.out
    assert 'env.agent.model is "m" in A' in done.out and "Only in B, and not compared: new" in done.out
    assert "\x1b" not in done.out
    assert "Regression: quiz changed by -0.300" in done.err and "flat" not in done.err


def test_json_has_the_promised_fields_and_a_tolerance_lets_a_drop_pass(tmp_path, capsys):
    a, b = write_run(tmp_path / "a", {"quiz": GOOD}), write_run(tmp_path / "b", {"quiz": BAD})
    assert main([a, b, "--json", "--fail_on_regression", "--tolerance", "0.35"]) == 0
    found = json.loads(capsys.readouterr().out)["sources"]["quiz"]
    assert (found["tasks"], found["difference"]) == (40, pytest.approx(-0.3))
    assert found["ci95"][0] < -0.3 < found["ci95"][1] < 0 < found["stderr"] and found["p_value"] < 0.001
    assert len(found["flips"]) == 14
    assert main([b, a, "--fail-on-regression"]) == 0


def test_two_sources_or_two_steps_of_one_run_can_be_compared(tmp_path, capsys):
    run = write_run(tmp_path / "odd:name@1", {"plain": GOOD, "org/step:wise": BAD})
    online = write_run(tmp_path / "sft", steps={20: {"quiz": GOOD}, 0: {"quiz": BAD}})
    for a, b, name, difference in (
        (f"{run}:plain", f"{run}:org/step:wise", "plain vs org/step:wise", -0.3),
        (f"{online}@0", f"{online}:quiz@20", "quiz", 0.3),
        (f"{online}@0", online, "quiz", 0.3),
    ):
        assert main([a, b, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["sources"][name]["difference"] == pytest.approx(difference)
    for wrong, hint in ((f"{online}@5", "its steps are 0, 20"), (f"{run}:plan", "did you mean 'plain'")):
        with pytest.raises(ConfigError, match=hint):
            main([run, wrong])


@pytest.mark.parametrize(
    ("sources", "identity", "reason"),
    [
        ({"quiz": [None, *GOOD[1:]], "more": GOOD}, None, "B is incomplete"),
        ({"quiz": GOOD, "more": GOOD}, {"env.judge.sampling.temperature": 1}, "the judges differ"),
        ({"quiz": GOOD[:20], "more": GOOD}, None, "too little overlap: 50%"),
        ({"quiz": GOOD}, None, "B does not have this source"),
    ],
)
def test_the_gate_refuses_where_a_pass_would_mean_nothing(tmp_path, sources, identity, reason):
    a = write_run(tmp_path / "a", {"quiz": GOOD, "more": GOOD})
    b = write_run(tmp_path / "b", sources, identity=identity)
    assert main([a, b]) == 0
    with pytest.raises(ConfigError, match=reason):
        main([a, b, "--fail-on-regression"])


def test_the_gate_takes_runs_that_were_stopped_early_only_if_they_played_the_same_tasks(tmp_path, capsys):
    def stopped_on(name, tasks):
        path = write_run(tmp_path / name, {"quiz": [1] * 100}, plans={"quiz": {"until": "rule"}})
        decision = Decision(3.0, "quiz", None, "rule", True, "narrow", [f"t{at}" for at in tasks])
        with open(f"{path}/traces.jsonl", "ab") as stream:
            stream.write(msgspec.json.encode(decision) + b"\n")
        return path

    base = stopped_on("base", range(40))
    assert main([base, stopped_on("same-seed", range(20)), "--fail-on-regression"]) == 0
    assert "other tasks" not in capsys.readouterr().out
    with pytest.raises(ConfigError, match="too little overlap: 25%"):
        main([base, stopped_on("other-seed", range(35, 55)), "--fail-on-regression"])
    assert "stopped on other tasks" in capsys.readouterr().out


def test_the_gate_warns_of_too_few_tasks_and_reads_damaged_settings_from_their_copy(tmp_path, capsys):
    a, b = write_run(tmp_path / "a", {"quiz": [1] * 5}), write_run(tmp_path / "b", {"quiz": [0] * 5})
    stream = tmp_path / "b" / "traces.jsonl"
    lines = stream.read_bytes()
    stream.write_bytes(b"damaged" + lines)
    with pytest.raises(ConfigError, match="B's settings cannot be read"):
        main([a, b, "--fail-on-regression"])
    save_identities(RunFolder(tmp_path / "b"), 1, json.loads(lines.splitlines()[0])["identity"])
    assert main([a, b, "--fail-on-regression"]) == 0
    out, err = capsys.readouterr()
    assert "quiz changed by -1.000, on too few tasks" in err and "The configs differ" not in out


def test_bad_usage_names_its_cause(tmp_path):
    a = write_run(tmp_path / "base", {"quiz": GOOD})
    for argv, cause in (
        ([a, str(tmp_path / "bass")], "did you mean 'base'"),
        ([a, str(tmp_path)], "the runs in it are"),
        ([a, a, "--fail-on-regression", "--tolerance", "nan"], "should be a number from 0"),
        ([a, a, "--tolerance", "0.1"], "only with --fail-on-regression"),
        ([a, "~no such user/run"], "there is no run"),
        ([a], "required: B"),
    ):
        with pytest.raises(ConfigError, match=cause):
            main(argv)
