"""Agents that speak Responses or Anthropic Messages to an episode's endpoint."""

import pytest
from pydantic import TypeAdapter

from env_server.endpoint.replay_stable_messages import History
from env_server.endpoint.request import read_request
from evalstream.dialects import anthropic, responses
from evalstream.dialects.base import UnsupportedRequest, message_for
from evalstream.dialects.sse import EventParser
from evalstream.messages import Reply
from evalstream.system.json_values import dumps, loads
from rig.dialects import (
    anthropic_reply,
    anthropic_types,
    check_request,
    output_message,
    responses_reply,
    responses_types,
    serve,
)
from rig.model import tool_call

AGENTS = """
import anthropic, openai

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}

async def by_responses(endpoint, stream):
    async def ask(**fields):
        fields |= {"model": "m", "input": items, "tools": [{"type": "function", "name": "add", "parameters": SCHEMA}]}
        if not stream:
            return await client.responses.create(**fields)
        async with client.responses.stream(**fields) as events:
            return await events.get_final_response()

    async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        items = [{"role": "user", "content": "add"}]
        *earlier, call = (await ask(tool_choice="required")).output
        items += [*earlier, call, {"type": "function_call_output", "call_id": call.call_id, "output": call.arguments}]
        return (await ask(text={"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}})).output_text

async def by_anthropic(endpoint, stream):
    async def ask(**fields):
        fields |= {"model": "m", "max_tokens": 9, "messages": turns, "tools": [{"name": "add", "input_schema": SCHEMA}]}
        if not stream:
            return await client.messages.create(**fields)
        async with client.messages.stream(**fields) as events:
            return await events.get_final_message()

    url, key = (endpoint.anthropic_environ[f"ANTHROPIC_{name}"] for name in ("BASE_URL", "API_KEY"))
    async with anthropic.AsyncAnthropic(base_url=url, api_key=key) as client:
        turns = [{"role": "user", "content": "add"}]
        blocks = (await ask(tool_choice={"type": "any"})).content
        result = {"type": "tool_result", "tool_use_id": blocks[-1].id, "content": '{"a":%(a)d}' % blocks[-1].input}
        turns += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
        return (await ask(output_config={"format": {"type": "json_schema", "schema": SCHEMA}})).content[-1].text

class Agents(Taskset):
    seats = {"agent": "policy", "responses": "policy", "anthropic": "policy"}

    def tasks(self):
        clients = "by_responses", "by_anthropic"
        return [{"by": by, "seat": seat, "stream": s} for by in clients for seat in self.seats for s in (False, True)]

    async def run(self, task, episode):
        async with episode.endpoint(task["seat"]) as endpoint:
            return await globals()[task["by"]](endpoint, task["stream"]) == "two"
"""
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
USE = {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 2}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": '{"a":2}'}


@pytest.mark.slow
def test_each_makers_sdk_works_with_a_model_of_each_dialect_whole_and_streamed(ws):
    def by_anthropic(body):
        first = len(body["messages"]) == 1
        return (
            anthropic_reply([THOUGHT, USE], "tool_use") if first else anthropic_reply([{"type": "text", "text": "two"}])
        )

    ws.model.script = lambda request: "two" if request.turn else tool_call("add", '{"a":2}', reasoning="Hm.")
    to_anthropic = serve(ws.model, "anthropic", by_anthropic)
    to_responses = serve(
        ws.model,
        "responses",
        lambda body: responses_reply([output_message("two")] if body["input"][1:] else [REASONING, CALL]),
    )
    apis = "--env.responses.client.api", "responses", "--env.anthropic.client.api", "anthropic"
    ws.eval(ws.taskset(AGENTS), *apis)
    assert [episode["reward"] for episode in ws.episodes()] == [1] * 12

    to_chat = [request.body for request in ws.model.requests]
    for bodies, forced in (to_chat, "required"), (to_responses, "required"), (to_anthropic, {"type": "any"}):
        assert [body["tool_choice"] for body in bodies if "tool_choice" in body] == [forced] * 4
    second = [body["messages"] for body in to_chat if "response_format" in body]
    assert [(messages[1]["reasoning"], messages[2]["content"]) for messages in second] == [("Hm.", '{"a":2}')] * 4
    second = [check_request("responses", body)["input"] for body in to_responses if "text" in body]
    assert [items[1:3] for items in second] == [[REASONING, CALL]] * 4
    second = [check_request("anthropic", body)["messages"] for body in to_anthropic if "output_config" in body]
    assert [turns[1]["content"] for turns in second] == [[THOUGHT, USE]] * 4


def said(role, *texts):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text} for text in texts]}


def events_of(data):
    return [loads(event) for _, event in EventParser().feed(data)]


def test_custom_tools_namespaces_and_developer_messages_reach_the_model_in_a_form_that_any_takes():
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    group = {"type": "namespace", "name": "team", "description": "", "tools": [{"type": "function", "name": "spawn"}]}
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"}
    body = {"instructions": "Code.", "store": False, "stream": True, "include": ["reasoning.encrypted_content"]}
    body["tools"] = [{"type": "custom", "name": "patch", "format": grammar}, group]
    body["input"] = [
        said("developer", "Rules.", "More."),
        said("user", "Fix it."),
        {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "+x"},
        {"type": "function_call", "call_id": "c2", "name": "spawn", "namespace": "team", "arguments": "{}"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": [image]},
        {"type": "function_call_output", "call_id": "c2", "output": "ok"},
        said("developer", "Hurry."),
    ]
    asked = read_request(responses, dumps(check_request("responses", body)))
    patch, spawn = (tool["function"] for tool in loads(asked.tools))
    assert "start: /.+/" in patch["parameters"]["properties"]["input"]["description"] and spawn["name"] == "team__spawn"
    system, _, calls, *rest = asked.request.messages
    assert system == {"role": "system", "content": "Code.\n\nRules.\nMore."} and not asked.ignored
    assert [(message["role"], message["content"]) for message in rest] == [
        ("tool", ""),
        ("tool", "ok"),
        ("user", [{"type": "image_url", "image_url": {"url": image["image_url"]}}]),
        ("user", "Hurry."),
    ]
    reply = Reply(calls | {"content": "On it.", "reasoning": "Hm."})
    events = events_of(responses.reply_writer(asked.request, "agent", "1").whole(reply))
    TypeAdapter(list[responses_types.ResponseStreamEvent]).validate_python(events)
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"] and done[0]["summary"][0]["text"] == "Hm."
    assert [{key: item[key] for key in item.keys() - {"id", "status"}} for item in done[2:]] == body["input"][2:4]


def test_a_messages_request_reads_the_same_wherever_its_cache_marks_are_and_stop_cuts_the_clients_copy():
    def asked(mark):
        text = {"type": "text", "text": "x", **mark}
        turns = [{"role": "user", "content": [text]}, {"role": "assistant", "content": [text, USE | mark]}]
        body = {"system": [text], "messages": turns, "stop_sequences": ["B", "A"], "stream": True}
        return read_request(anthropic, dumps(body)).request

    assert asked({"cache_control": {"type": "ephemeral"}}) == asked({})
    events = events_of(anthropic.reply_writer(asked({}), "agent", "1").whole(Reply({"content": "xAyB"}, "length")))
    TypeAdapter(list[anthropic_types.RawMessageStreamEvent]).validate_python(events)
    assert events[2]["delta"]["text"] == "x"
    assert events[-2]["delta"] == {"stop_reason": "stop_sequence", "stop_sequence": "A"}


def test_replies_with_the_same_text_each_get_their_own_signature_back():
    history, sent = History("h", {}, None), [{"role": "user", "content": "go"}]
    for signature in "ab":
        reply = anthropic.read_reply(
            anthropic_reply([THOUGHT | {"signature": signature}, {"type": "text", "text": "ok"}])
        )
        history.note(reply.reply, history.steady(sent))
        sent += [message_for(reply.reply), sent[0]]
    assert "native" not in sent[1]
    assert [message["native"]["anthropic"][0]["signature"] for message in history.steady(sent)[1::2]] == ["a", "b"]


TURNS = [{"role": "user", "content": "hello"}]


@pytest.mark.parametrize(
    ("dialect", "body", "named"),
    [
        (responses, {"input": "x", "previous_response_id": "resp_1"}, "previous_response_id"),
        (responses, {"input": "x", "background": True}, "background"),
        (responses, {"input": "x", "tools": [{"type": "web_search"}]}, "web_search"),
        (responses, {"input": [{"id": "msg_1"}]}, "item_reference"),
        (responses, {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "file_id"),
        (responses, {"input": "x", "tool_choice": "required"}, "no tool is offered"),
        (responses, {"input": []}, "no message"),
        (responses, {"messages": TURNS}, "'input' is missing"),
        (responses, [], "malformed"),
        (anthropic, {"messages": TURNS, "tools": [{"type": "web_search_20250305", "name": "w"}]}, "web_search"),
        (anthropic, {"messages": TURNS, "mcp_servers": [{"name": "x"}]}, "mcp_servers"),
        (
            anthropic,
            {"messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "file"}}]}]},
            "file",
        ),
        (anthropic, {"messages": ["hello"]}, "malformed"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(dialect, body, named):
    with pytest.raises(UnsupportedRequest, match=named):
        read_request(dialect, dumps(body))
