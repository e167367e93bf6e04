"""Scripted servers for Responses and Anthropic Messages, held to their makers' SDK types in both directions."""

import collections.abc
import functools
import json

import pytest
from aiohttp import web
from pydantic import ConfigDict, TypeAdapter

from evalstream.dialects.sse import EventParser

anthropic_types = pytest.importorskip("anthropic.types", reason="needs the `peers` group")
responses_types = pytest.importorskip("openai.types.responses", reason="needs the `peers` group")


@functools.cache
def _request_type(api):
    module = anthropic_types.message_create_params if api == "anthropic" else responses_types.response_create_params
    base = module.MessageCreateParamsBase if api == "anthropic" else module.ResponseCreateParamsBase
    return TypeAdapter(list[base], config=ConfigDict(extra="forbid", arbitrary_types_allowed=True))


def check_request(api, body):
    """Fail unless the SDK's type takes this body, with no field that it does not know."""

    def exhaust(value):  # pydantic checks the items of an Iterable only as they are read
        assert not getattr(value, "model_extra", None)  # the SDKs' reply types, which it also takes, allow any field
        if isinstance(value, dict | list | collections.abc.Iterator):
            for item in value.values() if isinstance(value, dict) else value:
                exhaust(item)

    # Anthropic's SDK describes a later version of the API than the one that we ask for, without these three.
    apart = {"stream", *(("temperature", "top_p", "top_k") if api == "anthropic" else ())}
    exhaust(_request_type(api).validate_python([{key: value for key, value in body.items() if key not in apart}]))
    return body


def anthropic_reply(content, stop_reason="end_turn", usage=None):
    usage = usage or {"input_tokens": 10, "output_tokens": 5}
    fields = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    return anthropic_types.Message(**fields, content=content, stop_reason=stop_reason, usage=usage).model_dump()


def responses_reply(output, status="completed", **more):
    usage = {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 15,
    }
    fields = {"id": "resp_1", "object": "response", "created_at": 0, "model": "scripted", "usage": usage}
    fields |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    return responses_types.Response(**fields, output=output, status=status, **more).model_dump()


def output_message(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content, **more}


def serve(model, api, script):
    """Have a ScriptedModel answer one dialect's route with `script(body)`. Returns the list of bodies that it gets."""
    bodies = []

    async def handle(raw):
        if api == "anthropic" and "anthropic-version" not in raw.headers:
            raise web.HTTPBadRequest(text="anthropic-version: header is required")
        bodies.append(await raw.json())
        return script(bodies[-1])

    model.routes["/v1/messages" if api == "anthropic" else "/v1/responses"] = handle
    return bodies


def as_stream(*events):
    return b"".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)


def assemble(dialect, data):
    reader = dialect.stream_reader()
    for event in EventParser().feed(data):
        reader.add(*event)
    return reader.body()
