import importlib.util
import io
import json
import runpy
import shutil
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest

from evalstream.errors import ConfigError
from evalstream.training import Publisher
from launcher.sft.chats import examples, read_chats
from launcher.sft.trl_trainer import main as train_main
from orchestrator.online.checkpoints import scan
from rig.workspace import ROOT

DEMO = ROOT / "configs" / "sft"
CHAT = '{"messages": [{"role": "user", "content": "café"}, {"role": "assistant", "content": "a"}]}'


def test_chats_read_the_same_however_the_file_was_saved(tmp_path):
    path = tmp_path / "chats.jsonl"
    read = []
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n"), ("cp1252", "\r")]:
        path.write_bytes(f"{CHAT}{newline}{CHAT}".encode(encoding))
        read.append(read_chats(path))
    assert len(read[0]) == 2 and all(chats == read[0] for chats in read)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{", "not JSON"),
        ('{"text": "a"}', "should be like"),
        (CHAT.replace("assistant", "user"), "no assistant reply"),
        (CHAT.replace("]", ', {"role": "asistant", "content": "b"}]'), "did you mean 'assistant'"),
    ],
)
def test_a_bad_chat_is_named_by_its_line(tmp_path, line, said):
    (tmp_path / "chats.jsonl").write_text(f"{CHAT}\n\n{line}\n", encoding="utf-8")
    with pytest.raises(ConfigError, match=f"line 3: .*{said}"):
        read_chats(tmp_path / "chats.jsonl")


def test_tool_calls_are_put_as_chat_templates_take_them(tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1}'}}]}
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "q"}, call]}))
    reply = read_chats(tmp_path / "chats.jsonl")[0].messages[1]
    assert (reply["content"], reply["tool_calls"][0]["function"]["arguments"]) == ("", {"x": 1})


def test_only_replies_are_learnt_and_a_template_that_rewrites_history_splits_the_chat():
    messages = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, ["q", "tA", "r", "tB"], strict=True)
    ]

    def learnt(forget):
        def tokenize(some, open_reply):
            texts = [(">" if one["role"] == "assistant" else "") + one["content"] for one in some]
            return list("".join([*(text.replace(forget, "") for text in texts[:-1]), texts[-1], ">" * open_reply]))

        rows = [zip(row["input_ids"], row["completion_mask"], strict=True) for row in examples(messages, tokenize)]
        return ["".join(token if learn else "." for token, learn in row) for row in rows]

    assert learnt(forget="") == ["..tA..tB"]
    assert learnt(forget="t") == ["..tA", ".....tB"]


def test_a_tool_call_that_the_template_leaves_out_is_not_learnt_as_an_empty_reply():
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "", "tool_calls": ["f"]}]
    [row] = examples(messages, lambda some, _: [one["content"] or one.get("tool_calls") for one in some])
    assert row["completion_mask"] == [0, 1]
    with pytest.raises(ValueError, match="leaves tool calls out"):
        list(examples(messages, lambda some, _: [one["content"] for one in some]))


@pytest.mark.parametrize("strategy", ["epoch", "steps"])
def test_the_callback_has_a_step_that_ends_a_pass_saved_once(tmp_path, monkeypatch, strategy):
    monkeypatch.setenv("EVALSTREAM_CHECKPOINTS", str(tmp_path / "checkpoints"))
    monkeypatch.setenv("EVALSTREAM_INTERVALS", "4")
    (tmp_path / "checkpoint-4").mkdir()
    callback, arguments = Publisher(), SimpleNamespace(output_dir=tmp_path, save_strategy=strategy)
    state, saves = SimpleNamespace(global_step=4, max_steps=8, epoch=1.0, is_world_process_zero=True), 0
    for event, asked in [(callback.on_step_end, False), (callback.on_evaluate, strategy == "epoch")]:
        event(arguments, state, control := SimpleNamespace(should_save=asked, should_training_stop=False))
        if control.should_save:
            callback.on_save(arguments, state, control)
            saves += 1
    published = scan(tmp_path / "checkpoints")
    callback.on_save(arguments, state, control)
    assert saves == 1 and list(published) == [4] and scan(tmp_path / "checkpoints") == published


def test_the_callback_publishes_what_is_due_and_mends_a_resume(tmp_path, monkeypatch):
    shelf, arguments = tmp_path / "checkpoints", SimpleNamespace(output_dir=tmp_path / "out", save_strategy="steps")
    monkeypatch.setenv("EVALSTREAM_CHECKPOINTS", str(shelf))
    monkeypatch.setenv("EVALSTREAM_INTERVALS", "3,4")

    def train(first, last):
        callback, state = Publisher(), SimpleNamespace(global_step=first, max_steps=7, is_world_process_zero=True)
        callback.on_train_begin(arguments, state, SimpleNamespace(should_training_stop=False))
        for state.global_step in range(first + 1, last + 1):
            control = SimpleNamespace(should_save=False, should_training_stop=False)
            callback.on_step_end(arguments, state, control)
            if control.should_save:
                (saved := arguments.output_dir / f"checkpoint-{state.global_step}").mkdir(parents=True, exist_ok=True)
                for name in ("model.safetensors", "optimizer.pt"):
                    (saved / name).write_text(name)
                callback.on_save(arguments, state, control)
        return {step: checkpoint.weights for step, checkpoint in scan(shelf).items()}

    first = train(0, 7)
    assert list(first) == [3, 4, 6, 7]
    assert sorted(path.name for path in (shelf / "step_3").iterdir()) == ["STABLE", "model.safetensors"]
    shutil.copytree(shelf, tmp_path / "copy", copy_function=shutil.copyfile)
    assert scan(tmp_path / "copy")[3].weights == first[3]

    shutil.rmtree(shelf / "step_4")
    second = train(4, 6)
    assert list(second) == [3, 4, 6] and second[4] == first[4] and second[6] != first[6]


def test_the_callbacks_module_loads_no_torch():
    code = "import sys, evalstream.training; assert not {'torch', 'transformers'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_demo_trains_on_what_its_generator_writes_and_on_no_eval_task(monkeypatch):
    monkeypatch.syspath_prepend(DEMO)
    generator = runpy.run_path(str(DEMO / "make_data.py"))
    assert (DEMO / "train.jsonl").read_text().splitlines() == list(generator["lines"]())
    trained = {chat.messages[0]["content"] for chat in read_chats(DEMO / "train.jsonl")}
    answers = {chat.messages[1]["content"] for chat in read_chats(DEMO / "train.jsonl")}
    for source in tomllib.loads((DEMO / "online-eval.toml").read_text())["eval"]["source"]:
        options = source["env"]["taskset"]
        tasks = list(generator[options.pop("id").removeprefix("formats.py:")](**options).tasks())
        assert tasks and not any(task["question"] in trained or task["answer"] in answers for task in tasks)


def test_a_trainer_whose_state_was_deleted_does_not_start_again_over_its_checkpoints(training, monkeypatch):
    training.publish(8)
    brief = {"model": "m", "trainer": {"data": "d"}, "state": str(training.ws.folder() / "trainer"), "check": None}
    monkeypatch.setenv("EVALSTREAM_CHECKPOINTS", str(training.checkpoints))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps(brief)))
    with pytest.raises(ConfigError, match="cannot go on from step 8"):
        train_main()


TINY_MODEL = """
import tokenizers, torch, transformers

words = ["<end>", "<pad>", "<unk>", "user", "assistant", "ping", "pong", *(f"w{n}" for n in range(57))]
core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<pad>")
tokenizer.chat_template = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
torch.manual_seed(0)
sizes = dict(hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, vocab_size=64)
config = transformers.LlamaConfig(**sizes, bos_token_id=None, eos_token_id=0, pad_token_id=1)
transformers.LlamaForCausalLM(config).save_pretrained("tiny")
tokenizer.save_pretrained("tiny")
"""

PING = """
class Ping(Taskset):
    seats = {"agent": "policy", "rival": "opponent"}

    def tasks(self):
        yield {}

    async def run(self, task, episode):
        own, rival = [await episode.chat(seat).say("ping") for seat in self.seats]
        return Score(own.strip() == "pong", info={"rival": rival})
"""

REAL = """
model = "tiny"
run.name = "run"
trainer = {data = "chats.jsonl", max_steps = 8, learning_rate = 0.02, batch_size = 2}
[eval]
interval = 4
sampling = {temperature = 0, max_completion_tokens = 3}
source = [{env.taskset.id = "own.py"}]
"""


needs_extras = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "trl", "ctranslate2"])), reason="needs the extras train and local"
)


@needs_extras
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--trainer.args.warmup_step", 1], "trainer.args: TRL's SFTConfig has no field 'warmup_step'; did you mean"),
        (
            ["--trainer.args.lr_scheduler_type", "cosin", "--dry-run"],
            "trainer.args: TRL's SFTConfig says: cosin is not",
        ),
        (["--dry-run"], "chats.jsonl, line 2, in the model's chat template: the user speaks first"),
    ],
)
@pytest.mark.slow
def test_what_the_trainer_would_refuse_is_refused_before_there_is_a_run(ws, flags, said):
    from rig.checkpoints import parrot

    (parrot(ws.path / "tiny", "a") / "tokenizer_config.json").write_text('{"eos_token": "<end>"}')
    ws.taskset(PING)
    ws.write("chats.jsonl", f"{CHAT}\n{CHAT.replace('user', 'assistant')}\n")
    done = ws.command("sft", "@", ws.write("sft.toml", REAL), *flags, status=2, env={"HF_HUB_OFFLINE": "1"})
    assert said in done.err.splitlines()[-1] and "Traceback" not in done.err and not ws.folder().exists()


@needs_extras
@pytest.mark.slow
def test_real_training_steps_reach_the_embedded_server_and_a_resume_goes_on_from_them(ws):
    ws.env |= {"HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-c", TINY_MODEL], cwd=ws.path, env=ws.env, check=True)
    ws.taskset(PING)
    ws.write("chats.jsonl", (CHAT.replace("café", "ping").replace('"a"', '"pong"') + "\n") * 8)
    ws.command("sft", "@", ws.write("sft.toml", REAL))
    first = ws.summary()["epochs"]
    assert [epoch["step"] for epoch in first] == [0, 4, 8]
    assert (first[0]["sources"]["own"]["mean"], first[2]["sources"]["own"]["mean"]) == (0, 1)
    assert len({episode["info"]["rival"] for episode in ws.episodes()}) == 1  # the opponent has learnt nothing

    ws.command("sft", "--resume", ws.folder(), "--trainer.max_steps", 10)
    second = ws.summary()["epochs"]
    assert second[:3] == first and second[3]["step"] == 10 and second[3]["sources"]["own"]["mean"] == 1
    rows = map(json.loads, (ws.folder() / "metrics.jsonl").read_text().splitlines())
    losses = [(row["step"], row["loss"]) for row in rows if row["kind"] == "train"]
    assert [step for step, _ in losses] == list(range(1, 11)) and losses[8][1] < losses[0][1] / 2
