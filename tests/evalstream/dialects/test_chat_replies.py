"""Streams and usage, in the shapes that providers send."""

import json

import pytest

from evalstream.config.client import Sampling
from evalstream.dialects import chat
from evalstream.messages import Usage
from rig.model import completion


def streamed(*deltas):
    reader = chat.stream_reader()
    for delta in deltas:
        reader.add(b"", json.dumps({"choices": [{"delta": delta, "finish_reason": None}]}).encode())
    for finish in ("stop", ""):
        reader.add(b"", json.dumps({"choices": [{"delta": {}, "finish_reason": finish}]}).encode())
    reply = chat.read_reply(reader.body()).reply
    assert reply.finish_reason == "stop"
    return reply


def text(piece):
    return {"type": "text", "text": piece}


def thinking(piece):
    return {"type": "thinking", "thinking": [text(piece)]}


@pytest.mark.parametrize(
    ("pieces", "whole"),
    [
        (
            ["", [thinking("2 and ")], [thinking("2"), text("It ")], "is", " 4", ""],
            [thinking("2 and 2"), text("It is 4")],
        ),
        (["It ", [text("is")], None, " 4", []], [text("It is 4")]),
        ([[text("4")], ""], [text("4")]),
        (["4", [], ""], "4"),
    ],
)
def test_content_that_changes_shape_is_put_together_as_if_unstreamed(pieces, whole):
    assert streamed(*({"content": piece} for piece in pieces)).message["content"] == whole


def piece(name, arguments, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


SAME = {"index": 0, "id": ""}
TWO_ADDS = {
    "one index and empty ids": [piece("add", '{"a":1}', **SAME), piece("add", '{"a":2}', **SAME)],
    "and arguments in pieces": [
        *(piece("add", "", **SAME), piece(None, '{"a"', **SAME), piece("", ":1}", **SAME)),
        *(piece("add", "", **SAME), piece(None, '{"a":2}', **SAME)),
    ],
    "the name in every chunk": [piece("add", part, **SAME) for part in ('{"a"', ":1}", '{"a"', ":2}", "")],
    "no index": [piece("add", '{"a"', id="x"), piece(None, ":1}"), piece("add", '{"a":2}', id="y")],
    "interleaved": [piece("add", '{"a"', index=0), piece("add", '{"a":2}', index=1), piece(None, ":1}", index=0)],
}


@pytest.mark.parametrize("case", TWO_ADDS)
def test_parallel_calls_stay_apart(case):
    calls = streamed(*({"tool_calls": [one]} for one in TWO_ADDS[case])).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("add", '{"a":1}'), ("add", '{"a":2}')]
    assert calls[0].id != calls[1].id


COUNTS = {"prompt_tokens": 8, "completion_tokens": 43}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 2}}


@pytest.mark.parametrize(
    ("given", "usage"),
    [
        ({**COUNTS, "total_tokens": 501}, Usage(8, 493, 450)),
        ({**COUNTS, "total_tokens": 51}, Usage(8, 43)),
        ({**COUNTS, "total_tokens": 0}, Usage(8, 43)),
        ({"prompt_tokens": 8, "total_tokens": 501}, Usage(8, 493)),
        ({"is_byok": True, "cost": 0, **UPSTREAM}, Usage(cost=2)),
        ({"is_byok": True, "cost": 0.5, **UPSTREAM}, Usage(cost=2.5)),
        ({"is_byok": False, "cost": 2, **UPSTREAM}, Usage(cost=2)),
    ],
)
def test_all_that_is_billed_is_counted_once(given, usage):
    assert chat.read_reply(completion("4") | {"usage": given}).usage == usage


def test_an_empty_list_of_stops_is_not_sent():
    assert chat.sampling_fields(Sampling(stop=[], temperature=0)) == {"temperature": 0}


def test_a_long_stream_keeps_what_comes_with_each_token():
    reader, words = chat.stream_reader(), [f" word{number}" for number in range(600)]
    for number, word in enumerate(words):
        delta = {"reasoning" if number < 300 else "content": word}
        choice = {"delta": delta, "token_ids": [number], "logprobs": {"content": [{"token": word}]}}
        chunk = {"choices": [choice], "usage": {"completion_tokens": number + 1}}
        assert reader.add(b"", json.dumps(chunk | {"prompt_token_ids": [7, 8] if number == 1 else None}).encode())
    assert not reader.add(b"", b'{"choices":[{"delta":{"content":""}}]}')
    assert reader.body() is None
    reader.add(b"", b"[DONE]")
    got = chat.read_reply(reader.body())
    assert (got.reply.reasoning, got.reply.text) == ("".join(words[:300]), "".join(words[300:]))
    assert (got.reply.token_ids, got.reply.logprobs) == ([*range(600)], {"content": [{"token": w} for w in words]})
    assert (got.usage.completion_tokens, got.prompt_token_ids) == (600, b"[7,8]")
