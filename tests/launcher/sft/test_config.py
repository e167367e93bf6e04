import shlex
from types import SimpleNamespace

import pytest

from evalstream.config.sft import InferenceConfig
from evalstream.errors import ConfigError
from launcher.commands.sft import main
from launcher.config.syntax import SFT
from launcher.sft.checked_config import Job
from launcher.sft.serving import divide_seats
from orchestrator.models.seats import resolve_seats
from rig.tasksets import QUIZ

CONFIG = """
model = "org/model"
[trainer]
data = "chats.jsonl"
[[eval.source]]
env.taskset.id = "arithmetic"
num_examples = 5
"""
CHAT = '{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}\n'
URL = "--eval.client.base_url http://localhost:8000/v1"


@pytest.fixture
def load(ws, monkeypatch):
    monkeypatch.chdir(ws.path)
    monkeypatch.setenv("XDG_CONFIG_HOME", ws.env["XDG_CONFIG_HOME"])
    ws.write("in/chats.jsonl", CHAT)

    def load(line="", text=CONFIG):
        argv = ["@", ws.write("in/sft.toml", text), *shlex.split(line)]
        return Job.load(SFT.parse(argv), ["sft", *argv])

    return load


def test_flags_override_files_and_paths_start_from_the_file(ws, load):
    ws.write("in/org/model/config.json", "{}")
    config = load("-n 7 --run.name x --trainer.args.warmup_steps 3 --eval.source.0.interval=4 --clean").config
    assert config.trainer.data == ws.path / "in/chats.jsonl" and config.trainer.args == {"warmup_steps": 3}
    assert config.eval.model == f"local/{ws.path}/in/org/model"
    assert config.eval.output_dir == ws.path / "outputs"
    assert config.eval.of(config.eval.source[0], "num_examples") == 7
    assert (config.eval.run.name, config.eval.clean, config.eval.intervals) == ("x", True, {"arithmetic": 4})
    own = load(text=CONFIG.replace('data = "chats.jsonl"', "command = \"sh -c 'exit 0'\"")).config.trainer
    assert (own.command, own.cwd) == (["sh", "-c", "exit 0"], ws.path / "in")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--max_steps 3", "trainer.max_steps"),
        ("--eval.intervl 3", "did you mean 'interval'"),
        ("--eval.interval 0", "greater than or equal to 1"),
        ("--eval.source.0.ratio 1", "training sources"),
        ("--no-model", "which model is to be trained"),
        ("-m ./absent", "there is no folder"),
        ("--no-trainer.data", "give `data`"),
        ("--trainer.data absent.jsonl", "cannot read"),
        ("--trainer.command sh", "`data` is for the built-in trainer"),
        ("--no-trainer.data --trainer.command no-such-program", "no program 'no-such-program'"),
        ('--no-trainer.data --trainer.command "sh \'"', "quotation"),
        ("--no-trainer.data --trainer.command []", "should name a program"),
        ("--trainer.args.output_dir x", "set by the run folder"),
        ("--trainer.args.chat_template_path x", "model's own tokenizer"),
        ("--eval.model local/org/other", "would be scored as step 0 of org/model"),
        ("--inference.reload vllm", "embedded server speaks sglang"),
        ("--inference.reload hope", "'model-path'"),
        (f"--inference.reload lora {URL}", "saves adapters"),
        ("--inference.command sh", "where will it listen"),
        ("--eval.model gpt", "where are the checkpoints to be served"),
        ("--resume in", "not a run folder"),
        ("other.toml", "sft @ other.toml"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(load, line, said):
    with pytest.raises(ConfigError, match=said):
        load(line)


def test_a_resume_can_tell_that_the_first_weights_were_replaced(ws, load):
    def identity(weights):
        ws.write("in/org/model/model.safetensors", "header" * 1000 + weights * 10_000)
        return load("--eval.model local/in/org/model").identity

    assert identity("a") == identity("a") != identity("b")


def test_a_config_for_eval_or_without_evals_is_refused(load):
    with pytest.raises(ConfigError, match=r"\[\[eval.source\]\]"):
        load(text=CONFIG.replace("eval.source", "source"))
    with pytest.raises(ConfigError, match="nothing to evaluate"):
        load(text=CONFIG.partition("[[")[0])


def test_only_policy_seats_follow_the_checkpoints(load):
    def divide(line, route="sglang"):
        evals = load(line).config.eval
        seats = resolve_seats(evals, evals.source[0], {"agent": "policy", "rival": "opponent"}, {})
        source = SimpleNamespace(name="a", seats=seats, primary=seats["agent"])
        return [[seat.name for seat in part] for part in divide_seats([source], InferenceConfig(reload=route))]

    rival = "--eval.source.0.env.rival.client.base_url http://127.0.0.1"
    for line, route in [("", "sglang"), (URL, "lora"), (f"{URL} {rival}:8001/v1", "vllm")]:
        assert divide(line, route) == [["agent"], ["rival"]]
    for line in (URL, f"{URL} {rival}:8000/v1"):
        with pytest.raises(ConfigError, match="rival is the opponent, and must keep its weights"):
            divide(line)
    with pytest.raises(ConfigError, match="agent is a policy seat"):
        divide("--eval.source.0.env.agent.client.base_url http://localhost:8001/v1")


def test_help_lists_the_keys(capsys):
    assert main(["--help"]) == 0
    shown = capsys.readouterr().out
    assert all(flag in shown for flag in ("--trainer.command", "--inference.reload", "--eval.interval", "--resume"))


@pytest.mark.slow
def test_a_dry_run_starts_no_trainer_and_a_run_is_never_mixed_with_another(ws, training):
    training.configure("publish 10; exit 0", "lora", model="one")
    assert "a every 10 steps" in training.run("--dry-run").out
    assert not ws.folder().exists() and not (ws.path / "starts").exists() and not ws.model.requests

    ws.eval(ws.taskset(QUIZ, "quiz.py"))
    assert "eval --resume" in training.run("--resume", status=2).err
    training.run("--clean")
    assert training.curve() == {0: 0, 10: 10}
    ws.model.close()
    assert "Nothing is owed" in training.run("--resume").err and training.starts() == 1
    assert 'model was "one", and is now "two"' in training.run("--resume", "-m", "two", status=2).err
