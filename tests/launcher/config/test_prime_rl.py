"""Configs in prime-rl's schemas, the one with `num_examples` and the one with `[select]`."""

import json
from pathlib import Path

import pytest

from evalstream.config.seat import Retries
from evalstream.errors import ConfigError
from evalstream.store.records import Error
from launcher.config.loader import load_eval
from launcher.config.syntax import EVAL
from orchestrator.episodes.retry_budget import RetryBudget
from rig.model import failure


@pytest.fixture(autouse=True)
def with_a_verifiers_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (site := tmp_path / "site").mkdir()
    for module in ("word_game", "gsm8k"):
        (site / f"{module}.py").write_text("import verifiers.v1\n")
    monkeypatch.syspath_prepend(site)


def launch(source, *flags):
    Path("my.toml").write_text(f"[[source]]\n{source}")
    return load_eval(EVAL.parse(["@", "my.toml", *flags]), [])


@pytest.mark.parametrize("taskset", ["terminal-bench-2", "swebench-verified"])
def test_an_agentic_benchmark_is_played_with_bash_unless_a_harness_is_named(taskset):
    for flags, harness in [((), "bash"), (("--env.agent.harness.id", "rlm"), "rlm")]:
        seat = launch(f'env.taskset.id = "{taskset}"', *flags).config.source[0].env.seats["agent"]
        assert seat.harness.given() == {"id": harness}


@pytest.mark.parametrize("taskset", ['id = "word-game"', 'id = "verifiers"\nenv.taskset.name = "gsm8k"'])
def test_a_seats_harness_goes_to_a_verifiers_taskset(taskset):
    keys = 'env.player.harness.id = "null"\nenv.player.max_turns = 5\nenv.taskset.env.player.max_turns = 7'
    loaded = launch(f"env.taskset.{taskset}\n{keys}")
    assert loaded.spec(0).options["env"] == {"player": {"max_turns": 7, "harness": {"id": "null"}}}
    assert loaded.config.source[0].env.seats["player"].given() == {"max_turns": 5}


def test_a_built_in_keeps_its_harness_beside_a_verifiers_package_of_its_name():
    loaded = launch('env.taskset.id = "gsm8k"\nenv.agent.harness.id = "bash"')
    assert (loaded.spec(0).options, loaded.config.source[0].env.seats["agent"].harness.id) == ({}, "bash")


def test_two_harnesses_for_a_verifiers_taskset_are_refused():
    with pytest.raises(ConfigError, match="keep one"):
        launch('env.taskset.id = "word-game"\nenv.taskset.harness = "bash"\nenv.agent.harness.id = "null"')


def test_the_first_rule_that_matches_decides_and_each_has_its_own_allowance():
    rules = [
        {"type": "ProviderError", "status_code": [400], "max_retries": 0},
        {"type": "ProviderError", "status_code": ["4xx", 503], "max_retries": 2},
        {"message": "disk (is )?full", "max_retries": 1},
    ]
    retries, budget = Retries(max_retries=3, rules=rules), RetryBudget()

    def allowed(kind, message="", status=None):
        return sum(budget.spend(retries, Error(kind, message), status) for _ in range(9))

    assert allowed("ProviderError", "disk full", 400) == 0
    assert allowed("ProviderError", "disk full", 422) == 2
    assert allowed("ProviderError", status=503) == 0
    assert allowed("ContentFiltered") == 0
    assert allowed("SandboxError", "the disk is full") == 1
    assert allowed("ProviderError") == 3


@pytest.mark.parametrize(
    "rule, message",
    [('{type = "X"}', "max_retries: this key is required"), ('{message = "(", max_retries = 1}', "not a regular")],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(ConfigError, match=message):
        launch(f'env.taskset.id = "gsm8k"\nenv.agent.retries.rules = [{rule}]')


def test_a_config_in_both_schemas_runs_and_resumes(ws):
    config = """
        mode = "eval"
        group_size = 2
        select.limit = 2
        concurrency = {min_inflight = 1, max_inflight = 1}

        [[source]]
        name = "newer"
        env.taskset.id = "arithmetic"
        env.agent.harness.id = "null"
        env.agent.runtime.type = "subprocess"
        env.agent.retries.rules = [{type = "ProviderError", status_code = ["4xx"], max_retries = 1}]

        [[source]]
        name = "older"
        num_examples = 1
        env.taskset.id = "reverse-text"
        env.agent.timeout.rollout = 900
        env.agent.retries = {max_retries = 1, include = ["SandboxError"]}
    """
    sums = []

    def script(request):
        if "everse" not in json.dumps(request.messages) and request.body.get("max_completion_tokens") != 1:
            sums.append(request)
            if len(sums) == 2:
                return failure(422, "not this time")
        return "1"

    ws.model.script = script
    ws.env["PYTHONPATH"] = str(ws.path / "site")
    ws.write("site/reverse_text.py", "import verifiers.v1\n")
    done = ws.eval("@", ws.write("my.toml", config))
    assert "reverse-text is the built-in taskset, and not the installed verifiers package" in done.err
    assert [source["scored"] for source in ws.summary()["sources"].values()] == [4, 2]
    assert [episode["error"]["type"] for episode in ws.records("episode") if episode["error"]] == ["ProviderError"]
    ws.model.requests = []
    ws.eval("--resume", ws.folder())
    assert not ws.model.requests


@pytest.mark.parametrize(
    ("harness", "key", "text", "value"),
    [
        ("program", "command", "true", "true"),
        ("program", "setup", '"$SETUP"', '"$SETUP"'),
        ("program", "env.VERSION", "1.10", {"VERSION": "1.10"}),
        ("program", "env", '{"A": "b"}', {"A": "b"}),
        ("codex", "args", "verbose", ["verbose"]),
        ("bash", "timeout", "5", 5),
        ("own", "setup", "true", True),
        ("own", "a.b.c", "1", {"b": {"c": 1}}),
    ],
)
def test_a_flag_for_a_harness_stays_text_where_an_agent_takes_text(harness, key, text, value):
    flags = f"--env.agent.harness.{key}", text, "--env.agent.harness.id", harness
    given = launch('env.taskset.id = "arithmetic"', *flags).config.source[0].env.seats["agent"].harness.given()
    assert repr(given[key.partition(".")[0]]) == repr(value)
