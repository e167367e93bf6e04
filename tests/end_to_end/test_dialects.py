"""Whole runs in each dialect, against scripted servers."""

import json
import signal

import pytest

import evalstream
from rig.dialects import anthropic_reply, check_request, output_message, responses_reply, serve
from rig.model import completion, never, tool_call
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
