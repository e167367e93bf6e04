"""`sampling`, `tool_choice` and `response_format` for one call."""

import json

import pytest

from env_server.dispatch.call_options import check_options, encode_options
from evalstream.config.client import ClientConfig, Sampling
from evalstream.config.seat import SeatConfig
from evalstream.dialects.base import UnsupportedRequest
from evalstream.wire.messages import Ask
from orchestrator.episodes.dispatch import DispatchState
from orchestrator.models.seats import Seat
from rig.model import tool_call

SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"properties": {"why": {}, "answer": {}}}}}


def request_for(configured=None, tools=b"[{}]", sampling=None, tool_choice=None, response_format=None):
    options = encode_options(check_options(sampling, tool_choice, response_format), tools)
    seat = Seat("agent", "policy", "m", ClientConfig(), Sampling(**configured or {}), SeatConfig())
    ask = Ask(1, 1, "agent", 0, None, 0, [b"{}"], tools, 1.0, options=options)
    return DispatchState(1).add_request(ask, seat, b"seat")


def test_only_options_that_take_effect_change_the_hash():
    plain = request_for().key
    assert request_for(sampling={"stop": None}, tool_choice="auto", response_format={"type": "text"}).key == plain
    assert request_for({"temperature": 0}, sampling={"temperature": 1}).key == plain
    assert request_for({"extra_body": {"tool_choice": "none"}}, tool_choice="required").key == plain
    assert request_for({"extra_body": {"top_k": 1}}, sampling={"top_k": 2, "extra_body": {"top_k": 3}}).key == plain
    assert request_for(tools=b"[]", tool_choice="none").key == request_for(tools=b"[]").key
    others = [{"sampling": {"temperature": 0}}, {"tool_choice": "none"}, {"response_format": SCHEMA}]
    assert len({plain, *(request_for(**options).key for options in others)}) == 4
    one, other = {"top_p": 1, "max_tokens": 5}, {"max_completion_tokens": 5, "top_p": 1.0}
    assert request_for(sampling=one).key == request_for(sampling=other).key


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"sampling": {"temprature": 1}}, "no key 'temprature'; did you mean 'temperature'"),
        ({"sampling": {"top_p": 7}}, "sampling.top_p is wrong"),
        ({"sampling": 0.5}, "sampling is a dict"),
        ({"tool_choice": "add"}, "tool_choice is 'auto'"),
        ({"tool_choice": "required", "tools": b"[]"}, "no tool is offered"),
        ({"response_format": dict}, "response_format is a dict"),
    ],
)
def test_wrong_options_are_named(options, complaint):
    with pytest.raises((ValueError, UnsupportedRequest), match=complaint):
        request_for(**options)


def test_options_reach_the_model_and_the_record_and_are_replayed(ws, model):
    model.script = lambda request: tool_call("add", '{"a": 1}') if "tool_choice" in request.body else "ok"
    ws.write(
        "old.py",
        """
        from evalstream import Harness
        class Twice(Harness):
            async def say(self, chat, content):
                await chat.say(content)
                return await chat.say("again")
        """,
    )
    ws.write("old-1.dist-info/METADATA", "Name: old\nVersion: 1\n")
    ws.write("old-1.dist-info/entry_points.txt", "[evalstream.harnesses]\ntwice = old:Twice\n")
    ws.env["PYTHONPATH"] = str(ws.path)
    own = ws.taskset(f"""
        def add(a: int) -> int:
            return a + 1
        class Own(Taskset):
            def tasks(self):
                return ["good", "bad"]
            async def run(self, task, episode):
                if task == "bad":
                    await episode.chat().say("hi", sampling={{"top_q": 1}})
                sampling = {{"temperature": 1, "stop": ["Q:"], "max_tokens": 9, "seed": 1}}
                await episode.chat(tools=[add]).say("hi", sampling=sampling, tool_choice="required")
                await episode.complete([{{"role": "user", "content": "json"}}], response_format={SCHEMA})
                return float(1 / pathlib.Path("ready").exists())
        """)
    arguments = own, "--sampling.temperature", "0.5", "--env.agent.harness.id", "twice"
    ws.eval(*arguments, status=1)
    forced, answer, again, formatted = (request.body for request in model.requests)
    assert [body.get("tool_choice") for body in (forced, answer, again)] == ["required", None, None]
    for body in (forced, answer, again):
        assert (body["temperature"], body["stop"], body["max_tokens"], type(body["seed"])) == (0.5, ["Q:"], 9, int)
    assert formatted.keys() == {"model", "messages", "temperature", "response_format"}
    assert json.dumps(formatted["response_format"]) == json.dumps(SCHEMA)
    assert ws.records("turn")[0]["options"] == {
        "sampling": {"max_completion_tokens": 9, "seed": 1, "stop": ["Q:"]},
        "tool_choice": "required",
    }
    ws.write("ready", "")
    ws.eval(*arguments, "--resume", status=1)
    assert len(model.requests) == 4
    assert {(e["error"] or {}).get("type") for e in ws.episodes()} == {None, "UnsupportedRequest"}
