"""The client side of the Anthropic dialect, against the types of Anthropic's SDK."""

import pytest
from pydantic import TypeAdapter, ValidationError

from evalstream.config.client import Sampling
from evalstream.dialects import anthropic, chat
from evalstream.dialects.base import OutgoingRequest, UnsupportedRequest
from evalstream.messages import Usage
from evalstream.system.json_values import canonical, dumps, loads
from orchestrator.client.faults import from_response
from rig.dialects import anthropic_reply, anthropic_types, as_stream, assemble, check_request

HELLO = {"role": "user", "content": "hello"}
ADD = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}
BLOCKS = [
    {"type": "thinking", "thinking": "Both at once.", "signature": "c2ln"},
    {"type": "text", "text": "Adding."},
    {"type": "tool_use", "id": "t1", "name": "add", "input": {"b": 1, "a": "é"}},
    {"type": "redacted_thinking", "data": "b3BhcXVl"},
    {"type": "tool_use", "id": "t2", "name": "add", "input": {}},
]


def written(messages, tools=(), sampling=None, **more):
    fields, optional = anthropic.sampling_fields(Sampling(**sampling or {})), ["cache_control"]
    request = OutgoingRequest("m", list(map(canonical, messages)), dumps(list(tools)), fields, 99, optional, **more)
    return check_request("anthropic", loads(anthropic.write_request(request)))


def text(content):
    return {"type": "text", "text": content}


def test_the_check_against_the_sdk_can_fail():
    for wrong in ({"stop": ["x"]}, {"messages": [{"role": "user", "content": [text("x") | {"extra": 1}]}]}):
        with pytest.raises((ValidationError, AssertionError)):
            check_request("anthropic", written([HELLO]) | wrong)


def test_a_conversation_with_images_and_parallel_calls_goes_back_with_its_thinking_unchanged():
    urls = "data:image/png;base64,AAAA", "https://example.com/a.png"
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    reply = anthropic.read_reply(anthropic_reply(BLOCKS, "tool_use")).reply
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("Adding.", "Both at once.", "tool_calls")
    assert [(call.id, call.arguments) for call in reply.tool_calls] == [("t1", '{"b":1,"a":"é"}'), ("t2", "{}")]
    results = [{"role": "tool", "tool_call_id": id, "content": content} for id, content in (("t1", "3"), ("t2", ""))]
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [text("See."), *images]}]
    body = written([*opening, reply.as_message(), *results, {"role": "system", "content": "Hurry."}], [ADD])
    assert body["system"] == "Be brief."
    assert body["tools"] == [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}]
    asked, answered, continued = (turn["content"] for turn in body["messages"])
    assert [block["source"] for block in asked[1:]] == [
        {"type": "base64", "media_type": "image/png", "data": "AAAA"},
        {"type": "url", "url": urls[1]},
    ]
    assert answered == BLOCKS
    assert continued == [
        {"type": "tool_result", "tool_use_id": "t1", "content": [text("3")]},
        {"type": "tool_result", "tool_use_id": "t2"},
        text("Hurry."),
    ]


def test_thinking_goes_back_without_a_tool_call_too_but_not_after_an_edit_or_to_another_api():
    message = anthropic.read_reply(anthropic_reply(BLOCKS[:2])).reply.as_message()
    assert written([HELLO, message, HELLO])["messages"][1]["content"] == BLOCKS[:2]
    assert written([HELLO, message | {"content": "Edited."}, HELLO])["messages"][1]["content"] == [text("Edited.")]
    elsewhere = loads(chat.write_request(OutgoingRequest("m", [canonical(message)], b"[]", {}, None, [])))
    assert elsewhere["messages"] == [{"role": "assistant", "content": "Adding."}]


def test_a_plain_reply_is_stored_as_a_plain_chat_message_with_the_whole_prompt_counted():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    usage |= {"output_tokens": 9, "output_tokens_details": {"thinking_tokens": 4}}
    completion = anthropic.read_reply(anthropic_reply([text("4")], usage=usage))
    assert completion.reply.message == {"role": "assistant", "content": "4"}
    assert completion.usage == Usage(321, 9, 4, 20, cache_write_tokens=300)


def test_no_blank_text_is_sent_since_the_api_refuses_it():
    body = written([HELLO, {"role": "assistant", "content": " "}, {"role": "user", "content": ""}])
    assert body["messages"] == [{"role": "user", "content": [text("hello"), text("(empty)")]}]


def test_a_stop_that_is_only_white_space_is_not_sent_and_the_reply_is_cut_there():
    assert written([HELLO], sampling={"stop": ["\n", "END"]})["stop_sequences"] == ["END"]
    assert "stop_sequences" not in written([HELLO], sampling={"stop": "\n"})
    completion = anthropic.read_reply(anthropic_reply([text("4\nbecause")], "max_tokens"))
    sampling = anthropic.sampling_fields(Sampling(stop="\n"))
    anthropic.amend_reply(completion, OutgoingRequest("m", [canonical(HELLO)], b"[]", sampling, 99, []))
    assert (completion.reply.text, completion.reply.finish_reason) == ("4", "stop")


def test_sampling_and_a_calls_options_get_the_apis_names():
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
    sampling = {"stop": "END", "reasoning_effort": "high", "top_k": 5}
    body = written([HELLO], [ADD], sampling, tool_choice="required", response_format=schema)
    assert (body["stop_sequences"], body["top_k"], body["max_tokens"]) == (["END"], 5, 99)
    assert (body["thinking"], body["tool_choice"]) == ({"type": "adaptive"}, {"type": "any"})
    assert body["output_config"] == {"effort": "high", "format": {"type": "json_schema", "schema": {"type": "object"}}}
    assert written([HELLO], [ADD], tool_choice=ADD)["tool_choice"] == {"type": "tool", "name": "add"}
    assert written([HELLO], sampling={"reasoning_effort": "none"})["thinking"] == {"type": "disabled"}
    with pytest.raises(UnsupportedRequest, match="json_object"):
        written([HELLO], response_format={"type": "json_object"})
    with pytest.raises(UnsupportedRequest, match="tool_call_id"):
        written([{"role": "tool", "content": "3"}])


def test_only_a_prompt_that_a_later_turn_may_begin_with_is_cached():
    assert "cache_control" not in written([HELLO])
    for body in written([HELLO], [ADD]), written([HELLO], continues=True):
        assert body["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in written([HELLO], [ADD], {"extra_body": {"cache_control": False}})


def test_every_stop_reason_is_understood():
    def outcome(reason):
        read = anthropic.read_reply(anthropic_reply([text("x")], reason))
        return getattr(read, "cause", None) or read.reply.finish_reason

    assert {reason: outcome(reason) for reason in anthropic_types.StopReason.__args__} == {
        "end_turn": "stop",
        "stop_sequence": "stop",
        "tool_use": "tool_calls",
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "pause_turn": "pause_turn",
        "refusal": "filtered",
        "schema_enforcement_failed": "broken_off",
    }


def stream(*blocks, stop_reason):
    opening = anthropic_reply([], None, {"input_tokens": 10, "cache_read_input_tokens": 7, "output_tokens": 1})
    events = [{"type": "message_start", "message": opening}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}})
    typed = TypeAdapter(list[anthropic_types.RawMessageStreamEvent]).validate_python(
        [*events, {"type": "message_stop"}]
    )
    return as_stream({"type": "ping"}, *(event.model_dump() for event in typed))


def pieces(kind, field, *texts):
    return [{"type": kind, field: piece} for piece in texts]


def test_a_stream_gives_the_same_reply_as_a_whole_body():
    thinking = pieces("thinking_delta", "thinking", "Both ", "at once.") + pieces(
        "signature_delta", "signature", "c2ln"
    )
    data = stream(
        [{"type": "thinking", "thinking": "", "signature": ""}, *thinking],
        [text(""), *pieces("text_delta", "text", "Add", "ing.")],
        [BLOCKS[2] | {"input": {}}, *pieces("input_json_delta", "partial_json", "", '{"b": 1,', ' "a": "é"}')],
        [BLOCKS[3]],
        [BLOCKS[4], *pieces("input_json_delta", "partial_json", "")],
        stop_reason="tool_use",
    )
    got = anthropic.read_reply(assemble(anthropic, data))
    assert got.reply == anthropic.read_reply(anthropic_reply(BLOCKS, "tool_use")).reply
    assert got.usage == Usage(17, 5, None, 7)
    assert assemble(anthropic, data[: data.index(b"event: message_delta")]) is None


def test_a_tool_call_that_ran_into_the_cap_keeps_its_text_and_can_be_sent_back():
    data = stream(
        [BLOCKS[0]], [BLOCKS[4], *pieces("input_json_delta", "partial_json", '{"a')], stop_reason="max_tokens"
    )
    reply = anthropic.read_reply(assemble(anthropic, data)).reply
    assert (reply.tool_calls[0].arguments, reply.finish_reason) == ('{"a', "length")
    assert written([HELLO, reply.as_message()])["messages"][1]["content"] == [BLOCKS[0], BLOCKS[4]]


@pytest.mark.parametrize(
    ("kind", "message", "cause"),
    [
        ("overloaded_error", "Overloaded", "server"),
        ("rate_limit_error", "Slow down", "rate_limit"),
        ("invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum", "context"),
        ("billing_error", "Pay up", "fatal"),
    ],
)
def test_an_error_in_a_stream_has_the_cause_that_it_would_have_had_alone(kind, message, cause):
    body = assemble(anthropic, as_stream({"type": "error", "error": {"type": kind, "message": message}}))
    assert anthropic.read_reply(body) is None
    assert from_response(200, dumps(body), None, proven=True).cause == cause
