"""lm-eval itself and the bridge, on lm-eval's own tasks with made-up rows, against one scripted model."""

import json
import signal
import subprocess
import sys
import zlib
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from evalstream import open_run
from rig.echo_servers import ToyModel
from rig.model import never
from rig.workspace import ROOT, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("lm_eval"), reason="needs the extra lm-eval")]

SUBJECTS = """econometrics high_school_geography high_school_government_and_politics high_school_macroeconomics
high_school_microeconomics high_school_psychology human_sexuality professional_psychology public_relations
security_studies sociology us_foreign_policy"""
WORDS = ["owls", "foxes", "herons", "bees", "otters", "goats", "wrens", "moles"]

# For each data set on the hub: its configurations, its splits, and how to make up row `n`.
DATA = {
    "openai/gsm8k": (
        "main",
        "train test",
        lambda n, word: {"question": f"How many {word} are {n} and 1?", "answer": f"Add one.\n#### {n % 3}"},
    ),
    "wmt/wmt16": (
        "de-en",
        "train validation test",
        lambda n, word: {"translation": {"en": f"We saw {n} {word}.", "de": f"Wir haben heute {n % 3} Tiere gesehen."}},
    ),
    "allenai/ai2_arc": (
        "ARC-Easy",
        "train validation test",
        lambda n, word: {
            "question": f"Which of the {n} are {word}?",
            "choices": {"text": ["cats", word, "mice"], "label": ["A", "B", "C"]},
            "answerKey": "ABC"[n % 3],
        },
    ),
    "allenai/winogrande": (
        "winogrande_xl",
        "train validation",
        lambda n, word: {
            "sentence": f"Ann gave Bea {n} {word}, so _ had more.",
            "option1": "Ann",
            "option2": "Bea",
            "answer": "12"[n % 2],
        },
    ),
    "EleutherAI/lambada_openai": (
        "default",
        "test",
        lambda n, word: {"text": f"The {n} {word} went to {'Paris' if n % 3 else 'Rome'}"},
    ),
    "nyu-mll/glue": ("cola", "train validation", lambda n, word: {"sentence": f"{n} {word} fly.", "label": n % 4 // 2}),
    "cais/mmlu": (
        SUBJECTS,
        "dev test",
        lambda n, word: {"question": f"Why {n} {word}?", "choices": WORDS[:4], "answer": n % 4},
    ),
}

GROUP = """
group: mixed
task:
  - task: arc_easy
    num_fewshot: 2
  - winogrande
  - lambada_openai
  - mmlu_social_sciences
aggregate_metric_list:
  - metric: acc
    weight_by_size: false
"""
TASKS = ["gsm8k", "wmt16-en-de", "cola", "mixed"]


def write_data(ws):
    """`datasets` takes a folder that has a data set's name in place of the hub's."""
    for path, (names, splits, make) in DATA.items():
        configs = []
        for place, name in enumerate(names.split()):
            files = [{"split": split, "path": f"{name}/{split}.jsonl"} for split in splits.split()]
            configs.append({"config_name": name, "data_files": files})
            for part, file in enumerate(files):
                start, count = 100 * part + 10 * place, 1 + place % 3 if path == "cais/mmlu" else 8
                rows = (json.dumps(make(n, WORDS[n % 8])) for n in range(start, start + count))
                ws.write(f"{path}/{file['path']}", "\n".join(rows))
        ws.write(f"{path}/README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")


class Model(ToyModel):
    """Scores text and continues it. It never answers the calls that come after the first `allowed`."""

    def __init__(self):
        super().__init__("vllm")
        self.answered, self.allowed, self.calls = Counter(), None, 0

    def logprobs(self, tokens):
        """Spread far apart, so that the shortest choice is not always the likeliest."""
        return [one if one in (None, -0.5) else -0.6 + 9 * (one + 1) ** 3 for one in super().logprobs(tokens)]

    async def _answer(self, request):
        body = await request.json()
        if self.allowed is not None and self.calls >= self.allowed:
            await never()
        self.calls += 1
        if body.get("echo"):
            self.answered.update(body["prompt"])
            return await super()._answer(request)
        self.answered[body["prompt"], tuple(body["stop"]), body["max_tokens"], body["temperature"]] += 1
        noise = zlib.crc32(body["prompt"].encode())
        text = f" Wir haben heute {noise % 3} Tiere gesehen." + (f" #### {noise % 3}" if noise % 7 else "")
        return {"choices": [{"index": 0, "text": text, "finish_reason": "stop"}]}


def test_a_killed_and_resumed_run_sends_lm_evals_prompts_once_each_and_gives_its_figures(ws):
    ws.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(ws.path / "hf"), "XDG_CACHE_HOME": str(ws.path / "cache")}
    write_data(ws)
    ws.write("mine/mixed.yaml", GROUP)

    theirs = Model().serve(ws.model)
    command = [sys.executable, Path(__file__).with_name("reference.py"), ws.model.url, "theirs.json", *TASKS]
    subprocess.run(command, cwd=ws.path, env=ws.env | {"PYTHONPATH": str(ROOT / "tests")}, check=True)
    expected = {
        f"{task}/{key}": value
        for task, figures in json.loads((ws.path / "theirs.json").read_text()).items()
        for key, value in figures.items()
        if "," in key and "_stderr" not in key
    }

    ours = Model().serve(ws.model)
    source = '[[source]]\nname = "{0}"\nenv.taskset = {{id = "lm-eval", task = "{0}", include_path = "mine"}}\n'
    config = ws.write("eval.toml", 'client.api = "completions"\n' + "".join(map(source.format, TASKS)))
    ours.allowed = 41
    running = ws.start("@", config)
    wait_until(lambda: len(ws.records("turn")) == ours.allowed or running.process.poll() is not None, 600)
    running.signal(signal.SIGKILL)
    running.wait(-signal.SIGKILL)
    wait_until(lambda: not ws.survivors())
    assert ours.answered and ours.answered != theirs.answered
    ours.allowed = None
    ws.start("@", config, "--resume").wait(0, seconds=None)

    assert ours.answered == theirs.answered
    sources = ws.summary()["sources"]
    found = {
        key if "/" in key else f"{name}/{key}": value
        for name, source in sources.items()
        for key, value in source["metrics"].items()
    }
    assert {key: found.get(key) for key in expected} == pytest.approx(expected)
    telling = ["gsm8k/exact_match,strict-match", "arc_easy/acc_norm,none", "winogrande/acc,none", "mixed/acc,none"]
    assert all(0 < expected[key] < 1 for key in telling) and 0 < expected["wmt16-en-de/bleu,none"] < 100
    assert expected["cola/mcc,none"] != 0
    assert sources["gsm8k"]["reward"]["mean"] == pytest.approx(expected["gsm8k/exact_match,strict-match"])
    assert sources["wmt16-en-de"]["reward"]["mean"] is None
    chosen = [episode for episode in open_run(ws.folder()).episodes() if episode.source == "mixed" and episode.answer]
    assert len(chosen) == 40 and all(episode.passed == (episode.answer == episode.gold) for episode in chosen)

    listed = ws.command("list", "lm-eval", "--search", "arc_eas").out
    assert "arc_easy" in listed and "multiple_choice" in listed and "winogrande" not in listed
    refused = ws.eval("lm-eval", "--env.taskset.task", "humaneval", name="code", status=2)
    assert "humaneval runs the model's code outside any sandbox" in refused.err
