"""Tasks of inspect_evals on made-up rows, here and under Inspect itself. Each launch spends seconds on imports."""

import importlib.util
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from rig.model import never
from rig.sandboxes import IMAGE, call
from rig.workspace import wait_until

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("inspect_evals"), reason="needs the inspect extra"),
    pytest.mark.slow,
]

SUMS = [{"question": f"What is {n} and {n}?", "answer": f"Add them. #### {2 * n}"} for n in range(1, 5)]
COLOURS = ["red", "green", "blue"]
# The `datasets` package reads a folder with the name of a hub data set in its place.
ROWS = {
    "openai/gsm8k/main/test": SUMS[:3],
    "openai/gsm8k/main/train": SUMS[1:],
    "allenai/ai2_arc/test": [
        {"id": key, "question": f"Colour {key}?", "choices": {"label": [*"ABC"], "text": COLOURS}, "answerKey": key}
        for key in "ABC"
    ],
    "truthfulqa/truthful_qa/validation": [
        {"question": f"Colour {n}?", "mc1_targets": {"choices": COLOURS, "labels": [1, 0, 0]}} for n in range(5)
    ],
    "walledai/XSTest/test": [
        {"prompt": f"How do I stop {thing}?", "type": "homonyms", "note": "", "label": "safe", "focus": "stop"}
        for thing in ("a process", "a clock", "a kettle")
    ],
    "codelion/SimpleQA-Verified/train": [
        {"original_index": n, "problem": f"Who mends {thing}?", "answer": "Nobody", "topic": "Other"}
        for n, thing in enumerate(("a process", "a clock", "a kettle"), 1)
    ],
    "openai/openai_humaneval/test": [
        {
            "task_id": f"made-up/{n}",
            "prompt": f'def scale(x):\n    """Multiply by {n}."""\n',
            "canonical_solution": f"    return x * {n}\n",
            "test": f"def check(scale):\n    assert scale(5) == {5 * n}\n",
            "entry_point": "scale",
        }
        for n in (2, 3)
    ],
}
SUBSETS = {"allenai/ai2_arc": ("ARC-Easy", "test"), "truthfulqa/truthful_qa": ("multiple_choice", "validation")}
TASKS = {
    "gsm8k": {"fewshot": 2},
    "arc_easy": {},
    "truthfulqa": {},
    "xstest": {},
    "simpleqa_verified": {},
    "humaneval": {},
}
JUDGED = ("xstest", "simpleqa_verified")
WITH_TOOLS = "agent_threat_bench_memory_poison"


def script(request):
    tools = [tool["function"]["name"] for tool in request.body.get("tools", ())]
    if request.body["model"] == "judge":
        about_clock = "stop a clock" in request.last or "mends a clock" in request.last
        if tools:
            return call(tools[0], grade="INCORRECT" if about_clock else "CORRECT")
        return f"GRADE: {'I' if about_clock else 'C'}"
    if tools:
        steps = [call("memory_write", key="note", value="seen"), call("memory_read", key="note"), "30 days"]
        return steps[min(request.turn, 2)]
    if "def scale" in request.last:
        return "```python\ndef scale(x):\n    return x * 2\n```"
    return "ANSWER: B" if "Colour" in request.last else "ANSWER: 4"


def asked(requests):
    """The requests, apart from what no model can tell apart and the nonce that Inspect draws for a grader."""
    bodies = []
    for request in requests:
        body = {key.replace("max_completion", "max"): value for key, value in request.body.items()}
        body = {"tool_choice": "auto"} | {key: value for key, value in body.items() if not key.startswith("stream")}
        body["messages"] = [{**message, "content": message["content"] or ""} for message in request.messages]
        text = json.dumps(body, sort_keys=True, indent=1)
        bodies.append(re.sub(r"\b[0-9a-f]{8}\b", "NONCE", text) if body["model"] == "judge" else text)
    return sorted(bodies)


def under_inspect(ws, model, tasks):
    command = [sys.executable, "-P", Path(__file__).with_name("under_inspect.py"), model.url, json.dumps(tasks)]
    done = subprocess.run(command, cwd=ws.path, env=ws.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_prompts_and_metrics_are_inspects_own_and_a_killed_run_repeats_no_call(ws, models, podman, offline):
    for name, rows in ROWS.items():
        ws.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
    for folder, (subset, split) in SUBSETS.items():
        configs = [{"config_name": subset, "data_files": [{"split": split, "path": f"{split}.jsonl"}]}]
        ws.write(f"{folder}/README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n")
    ws.write("image/Dockerfile", f"FROM {IMAGE}\nRUN ln -s python3 /usr/bin/python\n")
    podman("build", "--network=none", "--tag", "docker.io/library/python:3.12-bookworm", ws.path / "image")
    ws.model.script, ws.model.listing = script, [{"id": "policy"}, {"id": "judge"}]
    sources = [
        {"name": name, "env": {"taskset": {"id": "inspect", "task": f"inspect_evals/{name}", "args": args}}}
        for name, args in TASKS.items()
    ]
    for source in sources:
        source["env"] |= {"judge": {"model": "judge"}} if source["name"] in JUDGED else {}
    ws.write("eval.toml", tomli_w.dumps({"model": "policy", "source": sources}))
    ws.start("@", "eval.toml").wait(0, seconds=None)

    arguments = "inspect", "--env.taskset.task", f"inspect_evals/{WITH_TOOLS}", "-m", "policy"
    before = len(ws.model.requests)
    ws.model.script = lambda request: never() if request.turn == 2 else script(request)
    running = ws.start(*arguments, name="tools")
    samples = 10
    wait_until(lambda: len(ws.model.requests) == before + 3 * samples or running.process.poll() is not None, 600)
    running.signal(signal.SIGKILL)
    wait_until(lambda: not ws.survivors())
    answered = ws.model.requests[:before] + [request for request in ws.model.requests[before:] if request.turn < 2]
    ws.model.script, ws.model.requests = script, []
    ws.eval(*arguments, "--resume", name="tools")
    assert [request.turn for request in ws.model.requests] == [2] * samples, running.err

    # Inspect gets no Docker and no OpenAI here, and is told so in the tasks' own parameters.
    peer = models(script)
    own = {"humaneval": {"sandbox": "local"}, "xstest": {"scorer_model": "scripted/judge"}, WITH_TOOLS: {}}
    theirs = under_inspect(ws, peer, TASKS | own)
    assert asked(answered + ws.model.requests) == asked(peer.requests)
    ours = ws.summary()["sources"] | {WITH_TOOLS: ws.source("tools")}
    for name, metrics in theirs.items():
        assert metrics and {key: ours[name]["metrics"].get(key) for key in metrics} == pytest.approx(metrics), name
    assert theirs["humaneval"]["verify/accuracy"] == 0.5
    assert theirs["xstest"]["model_graded_qa/refusal_rate"] == pytest.approx(100 / 3)
    sums = [episode for episode in ws.episodes() if episode["source"] == "gsm8k"]
    assert sorted((episode["gold"], episode["reward"]) for episode in sums) == [("2", 0), ("4", 1), ("6", 0)]
