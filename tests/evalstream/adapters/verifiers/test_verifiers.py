"""Real verifiers packages, here and under vf-eval. Each launch spends seconds on importing verifiers."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from rig.model import completion, never, tool_call
from rig.workspace import wait_until

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("verifiers"), reason="needs the verifiers extra"),
]

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

UNCONFINED = "--env.agent.runtime.type", "subprocess"


@pytest.fixture(autouse=True)
def installed(ws):
    shutil.copytree(Path(__file__).with_name("packages"), ws.path / "site")
    ws.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ws.path / "site"), ws.env.get("PYTHONPATH")]))


def as_asked(request, answer):
    """vf-eval takes only a stream."""
    body = {"id": "x", "created": 0, "model": "scripted", "object": "chat.completion"}
    body |= completion(answer) if isinstance(answer, str) else answer
    body["usage"]["total_tokens"] = 15
    if not request.body.get("stream"):
        return body
    choice = body["choices"][0]
    choice["delta"] = choice.pop("message")
    for call in choice["delta"].get("tool_calls", []):
        call["index"] = 0
    chunk = json.dumps(body | {"object": "chat.completion.chunk"})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


def sums(request):
    return as_asked(request, {"1": "2", "2": "It makes 5."}[request.last[8]])


def counting(request):
    if request.first.startswith("Is this polite?"):
        return as_asked(request, "yes")
    if request.messages[-1]["role"] == "tool":
        return as_asked(request, re.search(r"total \d+", str(request.last))[0])
    return as_asked(request, tool_call("counter_add", f'{{"amount": {request.last[4]}}}', f"call_{request.turn}"))


def vf_eval(ws, *arguments):
    """Its traces. A stand-in for uv, which would download, points its harness at this Python."""
    uv = ws.path / ws.write("home/.local/bin/uv", f'#!/bin/sh\necho "--script"\necho "{sys.executable}"\n')
    uv.chmod(0o755)
    command = [Path(sys.executable).with_name("vf-eval"), *arguments, "--no-push", "--no-rich", "-o", "theirs"]
    command += ["-m", "scripted", "--client.base-url", ws.model.url, "--client.api-key-var", "NONE", *UNCONFINED]
    env = ws.env | {"HOME": str(ws.path / "home")}
    done = subprocess.run(command, cwd=ws.path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [file] = (ws.path / "theirs").rglob("traces.jsonl")
    traces = [trace for line in file.read_text().splitlines() for trace in json.loads(line)["traces"]]
    assert all(trace["ok"] for trace in traces), done.stderr
    return traces


def their_scores(traces):
    return sorted(
        (
            sum(reward["score"] * reward["weight"] for reward in trace["rewards"].values()),
            trace["metrics"] | {f"reward/{name}": reward["score"] for name, reward in trace["rewards"].items()},
        )
        for trace in traces
    )


def our_scores(ws):
    return sorted((episode["reward"], episode["metrics"]) for episode in ws.episodes())


def prompts(requests):
    return sorted(json.dumps(request.messages, sort_keys=True) for request in requests)


@pytest.mark.slow
def test_a_single_turn_taskset_gets_the_prompts_and_rewards_that_it_gets_under_vf_eval(ws):
    ws.model.script = sums
    ws.eval("vf-sums", "--env.agent.harness.id", "null", "--env.taskset.last", "2")
    ours, ws.model.requests = ws.model.requests, []
    theirs = vf_eval(ws, "vf-sums", "--env.agent.harness.id", "null", "--env.taskset.last", "2")
    assert our_scores(ws) == their_scores(theirs)
    assert [reward for reward, _ in our_scores(ws)] == [0, 1.25]
    assert prompts(ours) == prompts(ws.model.requests)


@pytest.mark.slow
def test_tools_user_turns_and_a_judge_score_as_under_vf_eval_and_a_killed_run_repeats_no_call(ws):
    arguments = "verifiers", "--env.taskset.name", "vf-counter", "--env.judge.model", "scripted", *UNCONFINED
    ws.model.script = lambda request: never() if request.turn == 3 else counting(request)
    running = ws.start(*arguments)
    wait_until(lambda: len(ws.model.requests) == 4 or running.process.poll() is not None, 600)
    running.signal(signal.SIGKILL)
    assert len(ws.model.requests) == 4, running.err
    wait_until(lambda: not ws.survivors())

    ws.model.script, ws.model.requests = counting, []
    ws.eval(*arguments, "--resume")
    # The tool server is a new process and says so, and still only the last turn and the verdict are asked for.
    assert [request.turn for request in ws.model.requests] == [3, 0]
    assert [turn["seat"] for turn in ws.records("turn")] == ["agent"] * 4 + ["judge"]
    [episode] = ws.episodes()
    assert (episode["task"], episode["reward"], episode.get("diverged", False)) == ("seven", 1.5, False)

    judge = "--env.taskset.task.judge.base-url", ws.model.url, "--env.taskset.task.judge.api-key-var", "NONE"
    assert our_scores(ws) == their_scores(vf_eval(ws, "vf-counter", *judge))


@pytest.mark.slow
def test_a_failing_reward_is_an_error_and_a_limit_is_scored_and_tool_servers_need_subprocess(ws):
    refused = ws.eval("vf-counter", "--env.judge.model", "scripted", status=2)
    assert "act for the model on this host" in refused.err and "runtime.type subprocess" in refused.err
    assert not ws.model.requests

    def script(request):
        return {"1": "boom", "3": "call out"}.get(request.first[8]) or tool_call("bash", '{"command": "expr 2 + 2"}')

    ws.model.script = script
    ws.eval("vf-sums", "--env.agent.max_turns", "2", *UNCONFINED, status=1)
    limited, failed, fenced = sorted(ws.episodes(), key=lambda episode: (episode.get("error") or {}).get("message", ""))
    assert fenced["reward"] is None and "may reach only this host" in fenced["error"]["message"]
    assert (failed["reward"], failed["error"]["type"]) == (None, "VerifiersError")
    assert "the grader broke" in failed["error"]["message"]
    assert (limited["stop"], limited["reward"]) == ("max_turns", 0.25)
    assert len(ws.model.requests) == 4
    assert [request.last.strip() for request in ws.model.requests if request.turn] == ["4"]


@needs_bubblewrap
@pytest.mark.slow
def test_a_simulated_user_gets_a_seat_and_what_a_reward_runs_is_confined(ws):
    ws.write("outside", "")

    def script(request):
        if "role-playing a USER" in request.messages[0]["content"]:
            return "###DONE###" if request.turn else "A script, please."
        return f"test ! -e {ws.path / 'outside'}"

    ws.model.script = script
    ws.eval("vf-script", "--env.taskset.harness", "null", "--env.taskset.env.id", "user-sim")
    assert [turn["seat"] for turn in ws.records("turn")] == ["user", "assistant", "user"]
    assert our_scores(ws) == [(1, {"reward/succeeds": 1, "scripted": 3, "user_turns": 2})]


@needs_bubblewrap
@pytest.mark.slow
def test_tasks_without_a_network_run_and_a_reward_script_gets_its_libraries_in_the_sandbox(ws):
    ws.model.script = lambda request: {"half": "0.5", "third": "0.5", "plain": "yes"}[request.last]
    select = "--select.exclude.names", "allowlisted"  # which would be refused
    ws.eval("vf-maths", "--env.agent.harness.id", "null", *select)
    episodes = {episode["task"]: episode for episode in ws.episodes()}
    assert {task: episode["reward"] for task, episode in episodes.items()} == {"half": 1, "third": 0, "plain": 1}
    assert episodes["half"]["metrics"]["confined"] == 1
    assert {len(request.messages) for request in ws.model.requests} == {2}
    assert all("network" in request.messages[0]["content"] for request in ws.model.requests)


def calling(request, *calls):
    """The tool call for this turn, or the end."""
    if request.turn == len(calls):
        return as_asked(request, completion("Done.", reasoning_content="It is all there."))
    name, arguments = calls[request.turn]
    return as_asked(request, tool_call(name, json.dumps(arguments), f"call_{request.turn}"))


@needs_bubblewrap
@pytest.mark.slow
def test_with_no_flags_the_bash_harness_gets_the_prompts_and_rewards_that_it_gets_under_vf_eval(ws):
    ws.model.script = lambda request: calling(
        request,
        ("bash", {"command": "cat note.txt; echo oops >&2; ls -A; exit 3"}),
        ("bash", {"command": 7}),
        ("bash", {"command": "a\0"}),
        ("edit", {"path": "absent.txt", "old_str": "a", "new_str": "b"}),
        ("edit", {"path": "note.txt", "old_str": "t", "new_str": "b"}),
        ("edit", {"path": "note.txt", "old_str": "draft", "new_str": "final"}),
        ("search", {"query": "anything"}),
    )
    ws.eval("vf-notes")
    ours, ws.model.requests = ws.model.requests, []
    assert our_scores(ws) == their_scores(vf_eval(ws, "vf-notes")) == [(1, {"reward/final": 1, "served": 1})]
    for mine, theirs in zip(ours, ws.model.requests, strict=True):
        assert mine.body["tools"] == theirs.body["tools"]
        assert [m.get("content") for m in mine.messages] == [m.get("content") for m in theirs.messages]


@needs_bubblewrap
@pytest.mark.slow
def test_the_bash_harness_is_confined_and_a_resume_rebuilds_files_at_the_paths_that_the_model_saw(ws):
    outside = ws.path / ws.write("outside", "draft")

    def script(request):
        folder = request.messages[3]["content"].strip() if request.turn else ""
        return calling(
            request,
            ("bash", {"command": "pwd"}),
            ("bash", {"command": f"echo the final text > {folder}/note.txt; echo changed > {outside}"}),
            ("edit", {"path": str(outside), "old_str": "draft", "new_str": "changed"}),
        )

    ws.model.script = lambda request: never() if request.turn == 3 else script(request)
    running = ws.start("vf-notes")
    wait_until(lambda: len(ws.model.requests) == 4 or running.process.poll() is not None, 600)
    running.signal(signal.SIGKILL)
    assert len(ws.model.requests) == 4, running.err
    wait_until(lambda: not ws.survivors())

    ws.model.script, ws.model.requests = script, []
    ws.eval("vf-notes", "--resume")
    assert [request.turn for request in ws.model.requests] == [3]
    assert (ws.source()["reward"]["mean"], outside.read_text()) == (1, "draft")


@needs_bubblewrap
@pytest.mark.slow
def test_what_a_reward_lacks_here_is_an_error_even_if_it_swallows_that(ws):
    tool = ws.path / ws.write("bin/host-tool", "#!/bin/sh\n")
    tool.chmod(0o755)
    ws.env["PATH"] += os.pathsep + str(tool.parent)
    ws.model.script = lambda request: completion("ok", "eos_token")
    ws.eval("vf-careless", "--env.taskset.harness", "null", status=1)
    ends = {episode["task"]: (episode["error"] or {}).get("message", episode["reward"]) for episode in ws.episodes()}
    assert [ends.pop(task) for task in ("unbuilt", "hasty reward", "hasty set-up")] == [0, 1, 1]
    assert "an OpenAI client of its own" in ends.pop("client")
    assert "may reach only this host" in ends.pop("lookup")
    assert len(ends) == 3 and all("host-tool, which its sandbox does not have" in end for end in ends.values())


@pytest.mark.slow
def test_each_run_adds_its_own_timeout_to_the_episodes_and_a_judging_agent_takes_none_of_it(ws):
    ws.eval("vf-panel", "--env.judge.model", "scripted")
    [episode] = ws.episodes()
    assert episode["metrics"] == {"reward/judged": 1, "first_limit": 1000, "second_limit": 2000, "judge_is_scoring": 1}


INSPECT = """
import json, pathlib, sys
from env_server.worker.task_index import TaskIndex
from evalstream import ConfigError
from evalstream.loading.options import build_taskset, describe
from evalstream.wire.messages import TasksetSpec

def look(options):
    spec = TasksetSpec("verifiers", options)
    try:
        taskset = build_taskset(spec)
    except ConfigError as error:
        return f"{error.key}: {error}"
    described, tasks = describe(taskset, spec), TaskIndex(taskset).choose(-1, None)
    return {"code": described.code, "seats": described.seats, "tasks": [[task.key, task.digest] for task in tasks]}

seen = {name: look({"name": "vf-sums"} | options) for name, options in json.loads(sys.argv[1]).items()}
for name, text in {"commented": "# a remark", "edited": "LIMIT = 1"}.items():
    with open("site/vf_sums/__init__.py", "a") as file:
        print(text, file=file)
    seen[name] = look({"name": "vf-sums"})
print(json.dumps(seen))
"""


@pytest.mark.slow
def test_keys_ignore_position_code_counts_for_identity_and_what_cannot_be_served_is_refused(ws):
    hosted_tools = {"task": {"tools": {"runtime": {"type": "prime"}}}}
    refusals = {
        "env.taskset.name: 'absent' cannot be imported": {"name": "absent"},
        "'vf-classic' is written for the classic load_environment API": {"name": "vf-classic"},
        "is not a taskset for verifiers": {"name": "json"},
        "env.taskset.options.frist: vf-sums has no such option": {"options": {"frist": 2}},
        "env.taskset.options.first: should be a valid integer": {"options": {"first": "x"}},
        "set env.agent.runtime instead": {"env": {"agent": {"runtime": {"type": "prime"}}}},
        "set env.agent.model instead": {"env": {"agent": {"model": "other"}}},
        "always stays on loopback": {"env": {"interception": {"type": "server"}}},
        "env.taskset.harness: harness 'absent' not found": {"harness": "absent"},
        "needs a container": {"harness": "codex"},
        "decision judge": {"options": {"task": {"judges": [{"id": "decision"}]}}},
        "in a prime runtime": {"name": "vf-counter", "options": hosted_tools},
    }
    cases = refusals | {
        "plain": {},
        "shifted": {"options": {"first": 2}},
        "judged": {"options": {"task": {"judges": [{"id": "reference"}]}}},
        "simulated": {"env": {"id": "user-sim"}},
    }
    command = [sys.executable, "-c", INSPECT, json.dumps(cases)]
    done = subprocess.run(command, cwd=ws.path, env=ws.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert {message: seen[message] for message in refusals if message not in seen[message]} == {}
    assert seen["shifted"]["tasks"] == seen["plain"]["tasks"][1:]
    assert seen["plain"]["code"] == seen["commented"]["code"] != seen["edited"]["code"]
    assert seen["plain"]["seats"] == {"agent": "policy"}
    assert seen["judged"]["seats"] == {"agent": "policy", "judge": "judge"}
    assert seen["simulated"]["seats"] == {"assistant": "policy", "user": "opponent"}
