"""The client side of the Responses dialect, against the types of OpenAI's SDK."""

import pytest
from pydantic import ValidationError

from evalstream.config.client import Sampling
from evalstream.dialects import responses
from evalstream.dialects.base import OutgoingRequest
from evalstream.messages import Usage
from evalstream.system.json_values import canonical, dumps, loads
from orchestrator.client.faults import from_response
from rig.dialects import as_stream, assemble, check_request, output_message, responses_reply

HELLO = {"role": "user", "content": "hello"}
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "e"},
    output_message("Adding.", phase="commentary"),
    {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": '{"a": 2}'},
]


def request(messages, tools=(), sampling=None, cap=99, **more):
    fields = responses.sampling_fields(Sampling(**sampling or {}))
    return OutgoingRequest("m", list(map(canonical, messages)), dumps(list(tools)), fields, cap, [], **more)


def written(*arguments, **more):
    return check_request("responses", loads(responses.write_request(request(*arguments, **more))))


def test_the_check_against_the_sdk_can_fail():
    for wrong in ({"seed": 1}, {"tools": [ADD]}, {"input": [{"role": "tool", "content": "3"}]}):
        with pytest.raises(ValidationError):
            check_request("responses", written([HELLO]) | wrong)


def test_a_conversation_goes_back_with_its_reasoning_and_phase_unchanged():
    completion = responses.read_reply(responses_reply(ITEMS))
    reply = completion.reply
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("Adding.", "Hm.", "tool_calls")
    assert completion.usage == Usage(10, 5, 2, 4, cache_write_tokens=3)
    parts = [{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]
    opening = [{"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "An example."}]
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "3"}
    body = written([*opening, {"role": "user", "content": parts}, reply.as_message(), result], [ADD])
    assert body["input"][:2] == [{"type": "message", **message} for message in opening]
    assert body["input"][2]["content"] == [
        {"type": "input_text", "text": "See."},
        {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"},
    ]
    assert body["input"][3:] == [*ITEMS, {"type": "function_call_output", "call_id": "c1", "output": "3"}]
    assert body["tools"] == [{"type": "function", "name": "add", "parameters": {"type": "object"}, "strict": False}]
    assert body["store"] is False


def test_no_id_goes_back_that_only_a_stored_response_could_resolve():
    reply = responses.read_reply(responses_reply([ITEMS[0] | {"encrypted_content": None}, ITEMS[2]])).reply
    call = {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 2}'}
    assert written([reply.as_message()])["input"] == [call]


def test_sampling_and_a_calls_options_get_the_apis_names():
    schema = {"name": "n", "schema": {"type": "object"}, "strict": True}
    sampling = {"reasoning_effort": "high", "stop": "END", "extra_body": {"reasoning": {"summary": "auto"}}}
    wanted = {"type": "json_schema", "json_schema": schema}
    body = written([HELLO], [ADD], sampling, tool_choice=ADD, response_format=wanted)
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "high", "summary": "auto"}, 99)
    assert body["tool_choice"] == {"type": "function", "name": "add"}
    assert body["text"] == {"format": {"type": "json_schema", **schema}}


def test_logprobs_are_asked_for_and_stored_as_chat_has_them():
    assert written([HELLO], sampling={"logprobs": True})["include"] == ["message.output_text.logprobs"]
    message, entry = output_message("4"), {"token": "4", "bytes": [52], "logprob": -0.5, "top_logprobs": []}
    message["content"][0]["logprobs"] = [entry]
    reply = responses.read_reply(responses_reply([message])).reply
    assert (reply.message, reply.logprobs) == ({"role": "assistant", "content": "4"}, {"content": [entry]})


@pytest.mark.parametrize(
    ("status", "reason", "outcome"),
    [
        ("completed", None, "stop"),
        ("incomplete", "max_output_tokens", "length"),
        ("incomplete", "content_filter", "filtered"),
        ("cancelled", None, "broken_off"),
        ("in_progress", None, "broken_off"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_how_a_response_ended_is_understood(status, reason, outcome, stream):
    body = responses_reply([output_message("x")], status, incomplete_details=reason and {"reason": reason})
    if stream:
        last = {"type": "response.incomplete" if reason else "response.completed", "response": body}
        body = assemble(responses, as_stream({"type": "response.output_text.delta", "delta": "x"}, last))
    read = responses.read_reply(body)
    assert (getattr(read, "cause", None) or read.reply.finish_reason) == outcome


@pytest.mark.parametrize(
    ("stop", "cap", "expected"),
    [(["B", "A"], 5, ("x", "stop")), ("C", 5, ("xAyB", "length")), ("C", 6, ("xAyB", "stop"))],
)
def test_a_reply_is_cut_at_a_stop_sequence_and_known_to_be_at_the_cap_by_its_count(stop, cap, expected):
    completion = responses.read_reply(responses_reply([output_message("xAyB")]))
    responses.amend_reply(completion, request([HELLO], sampling={"stop": stop}, cap=cap))
    assert (completion.reply.text, completion.reply.finish_reason) == expected


def failed(code):
    return {"type": "response.failed", "response": responses_reply([], "failed", error={"code": code, "message": "No"})}


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (failed("server_error"), "server"),
        (failed("rate_limit_exceeded"), "rate_limit"),
        ({"type": "error", "code": "context_length_exceeded", "message": "Too long", "param": "input"}, "context"),
    ],
)
def test_an_error_in_a_stream_has_the_cause_that_it_would_have_had_alone(event, cause):
    body = assemble(responses, as_stream(event))
    assert responses.read_reply(body) is None
    assert from_response(200, dumps(body), None, proven=True).cause == cause
