"""Whole runs in each dialect, against scripted servers."""

import json
import signal

import pytest

import evalstream
from rig.dialects import anthropic_reply, check_request, output_message, responses_reply, serve
from rig.model import completion, failure, never, tool_call
from rig.workspace import wait_until

COUNTING = """
def step(number: int) -> str:
    '''Take a step.'''
    return f"done in process {os.getpid()}"

class Counting(Taskset):
    def tasks(self):
        return [{}]

    async def run(self, task, episode):
        return await episode.chat(tools=[step]).say("Take three steps.") == "finished"
"""


def by_chat(turn):
    if turn == 4:
        return completion("finished")
    return tool_call("step", json.dumps({"number": turn}), f"c{turn}", reasoning_content=f"secret{turn}")


def by_responses(turn):
    reasoning = {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": f"secret{turn}"}
    call = {"type": "function_call", "call_id": f"c{turn}", "name": "step", "arguments": json.dumps({"number": turn})}
    return responses_reply([reasoning, output_message("finished") if turn == 4 else call])


def by_anthropic(turn):
    thought = {"type": "thinking", "thinking": "", "signature": f"secret{turn}"}
    if turn == 4:
        return anthropic_reply([thought, {"type": "text", "text": "finished"}])
    use = {"type": "tool_use", "id": f"c{turn}", "name": "step", "input": {"number": turn}}
    return anthropic_reply([thought, use], "tool_use")


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.slow
def test_a_tool_episode_with_reasoning_that_is_killed_at_turn_3_resumes_with_no_call_repeated(ws, api):
    bodies, turns = [], []

    def answer(body):
        bodies.append(body)
        turns.append(1 + json.dumps(body).count("secret"))
        return never() if len(bodies) == 3 else globals()[f"by_{api}"](turns[-1])

    if api == "chat":
        ws.model.script = lambda request: answer(request.body)
    else:
        serve(ws.model, api, answer)
    arguments = ws.taskset(COUNTING), "--client.api", api
    running = ws.start(*arguments)
    wait_until(lambda: len(bodies) == 3 and len(ws.records("result")) == 2)
    running.signal(signal.SIGKILL)
    running.wait()
    if api == "anthropic":
        assert 'client.api was "anthropic"' in ws.eval(arguments[0], "--client.api", "chat", "--resume", status=2).err
    ws.eval(*arguments, "--resume")
    assert turns == [1, 2, 3, 3, 4] and bodies[2] == bodies[3]
    [episode] = evalstream.open_run(ws.folder()).episodes()
    assert (episode.reward, episode.diverged, episode.usage["completion_tokens"]) == (1, False, 20)
    [conversation] = episode.conversations
    assert [message["role"] for message in conversation["messages"]][1:] == ["assistant", "tool"] * 3 + ["assistant"]
    assert "native" not in json.dumps(conversation)
    if api != "chat":
        check_request(api, bodies[-1])


TALKING = """
class Talking(Taskset):
    def tasks(self):
        return [{}]

    async def run(self, task, episode):
        chat = episode.chat()
        return [await chat.say("one", sampling={"min_p": 0.1}), await chat.say("two")] == ["ok", "ok"]
"""


@pytest.mark.slow
def test_anthropic_gets_the_models_own_cap_and_a_paused_turn_is_continued(ws):
    def answer(body):
        if len(bodies) == 3:
            return failure(400, "input length and `max_tokens` exceed context limit: 990 + 500 > 1000")
        text, reason = ("so", "pause_turn") if len(bodies) == 1 else ("ok", "end_turn")
        return anthropic_reply([{"type": "text", "text": text}], reason)

    bodies = serve(ws.model, "anthropic", answer)
    ws.model.routes["/v1/models/alias"] = lambda raw: {"id": "scripted", "max_tokens": 500}
    finished = ws.eval(ws.taskset(TALKING), "--client.api", "anthropic", "-m", "alias")
    assert ws.episodes()[0]["reward"] == 1 and finished.err.count("min_p") == 1
    assert [(body["max_tokens"], "cache_control" in body) for body in bodies] == [
        (500, False), (500, True), (500, True), (10, True),
    ]  # fmt: skip
    assert bodies[1]["messages"][-1] == {"role": "assistant", "content": [{"type": "text", "text": "so"}]}


@pytest.mark.parametrize(
    ("api", "key", "value"), [("responses", "top_k", 5), ("completions", "reasoning_effort", "low")]
)
def test_a_sampling_key_that_the_api_cannot_carry_is_refused_before_any_call(ws, api, key, value):
    error = ws.eval("arithmetic", "--client.api", api, f"--sampling.{key}", value, status=2).err
    assert f"sampling.{key}" in error and "extra_body" in error and not ws.folder().exists()
