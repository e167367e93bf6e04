"""Likelihoods and base models in whole runs."""

import csv
import io
import json

import pytest

from evalstream import open_run
from rig.echo_servers import ToyModel

CAPITALS = """
class Capitals(Taskset):
    version = 1
    weight: float = 1

    def tasks(self):
        return ["France"]

    async def run(self, task, episode):
        paris, rome = await episode.likelihood(f"{task}:", [" Paris", " Rome"])
        reply = await episode.complete([{"role": "prompt", "content": "Why? "}], sampling={"stop": ["Q:"]})
        await episode.likelihood(reply.text, ["é"])
        return self.weight * (paris.greedy and paris.logprob > rome.logprob)
"""


def test_a_likelihood_is_recorded_replayed_rescored_shown_and_exported_like_a_turn(ws):
    toy, taskset = ToyModel("sglang").serve(ws.model), ws.taskset(CAPITALS)
    ws.model.script = lambda request: {"error": "down"}
    ws.eval(taskset, "--client.max_retries", 0, status=None)
    ws.model.script = lambda request: "So"
    ws.eval(taskset, "--resume")
    assert [body["prompt"] for body in toy.bodies] == [["France: Paris", "France: Rome"], ["Soé"], ["So"]]
    assert ws.model.requests[-1].messages == [{"role": "user", "content": "Why? "}]
    [episode] = open_run(ws.folder()).episodes()
    assert (episode.reward, episode.turns, episode.usage["prompt_tokens"]) == (1, 3, 16 + 10 + 6)
    assert (
        '{"continuation":" Paris","logprob":-0.5,"greedy":true,"tokens":1}'
        in ws.in_process("show", "run", episode.id).out
    )
    [row] = csv.DictReader(io.StringIO(ws.in_process("export", "run", "--format", "csv").out))
    assert row["prompt"] == "France:" and '" Rome"' in row["reply"]
    chat = json.loads(ws.in_process("export", "run", "--format", "chat").out)
    assert chat["messages"] == [{"role": "user", "content": "Why? "}, {"role": "assistant", "content": "So"}]
    ws.command("rescore", "run", "--env.taskset.weight", 0.5, "--run.name", "again")
    assert ws.source("again")["reward"]["mean"] == 0.5 and len(toy.bodies) == 3


@pytest.mark.slow
def test_a_likelihood_counts_against_the_seats_limits(ws):
    toy = ToyModel("vllm").serve(ws.model)
    ws.eval(ws.taskset(CAPITALS), "--env.agent.max_turns", 2)
    assert ([episode["stop"] for episode in ws.episodes()], len(toy.bodies)) == (["max_turns"], 1)


def test_a_server_that_ignores_echo_stops_the_run_with_no_score(ws):
    ToyModel("llama.cpp").serve(ws.model)
    finished = ws.eval(ws.taskset(CAPITALS), status=None)
    assert finished.status != 0 and "ignores `echo`" in finished.err + finished.out
    assert [episode["status"] for episode in ws.episodes()] == ["error"]


BASE = """
class Base(Taskset):
    def tasks(self):
        return ["chat", "prompt", "tools"]

    async def run(self, task, episode):
        message = {"role": "prompt" if task == "prompt" else "user", "content": "2+2="}
        tools = [{"type": "function"}] if task == "tools" else []
        reply = await episode.complete([message], tools=tools, sampling={"stop": "Q:", "max_tokens": 7})
        return Score(1, answer=reply.text)
"""


@pytest.mark.slow
def test_a_base_model_gets_a_dialogue_or_a_prompt_as_it_is_and_no_tools(ws):
    async def answer(request):
        bodies.append(await request.json())
        return {"choices": [{"text": " 4\n", "finish_reason": "stop"}]}

    bodies, ws.model.routes["/v1/completions"] = [], answer
    ws.eval(ws.taskset(BASE), "--client.api", "completions", status=None)
    assert sorted((body["prompt"], body["stop"], body["max_tokens"]) for body in bodies) == [
        ("2+2=", "Q:", 7),
        ("User: 2+2=\n\nAssistant:", ["Q:", "\nUser:"], 7),
    ]
    chat, prompt, tools = sorted(
        ws.episodes(), key=lambda episode: episode.get("answer") != "4" and 1 + bool(episode["error"])
    )
    assert (chat["answer"], prompt["answer"]) == ("4", " 4\n") and "cannot carry tools" in tools["error"]["message"]


@pytest.mark.slow
def test_the_configs_system_prompt_goes_before_a_context_which_a_dry_run_shows(ws):
    toy = ToyModel("vllm").serve(ws.model)
    assert "likelihood: France:\n  continuation: ' Paris'" in ws.eval(ws.taskset(CAPITALS), "--dry-run").out
    ws.eval(ws.taskset(CAPITALS), "--system_prompt", "Hi.")
    assert toy.bodies[0]["prompt"] == ["Hi.\n\nFrance: Paris", "Hi.\n\nFrance: Rome"]
