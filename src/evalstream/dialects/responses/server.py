"""Reads requests in the form of OpenAI's Responses API, and writes their replies. Nothing is stored between them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evalstream.dialects import chat
from evalstream.dialects.base import IncomingRequest, message_for
from evalstream.dialects.responses.items import output_parts, read_assistant, read_content, write_assistant
from evalstream.dialects.responses.tools import Declared, as_declared_call, as_function_call, flat_name, read_tools
from evalstream.dialects.sse import write_typed_event
from evalstream.dialects.translation import Json, cannot_serve, checking_shape, for_any_model, present
from evalstream.messages import CUT_OFF, NATIVE, Reply, Usage, text_of
from evalstream.system.json_values import dumps, loads

_HOSTED_FIELDS = ("previous_response_id", "conversation", "prompt", "background")
_WITHOUT_EFFECT = ("store", "include", "stream_options", "prompt_cache_key", "client_metadata")
_CALLS = ("function_call", "custom_tool_call")
_INCOMPLETE = {"content_filter": "content_filter"} | dict.fromkeys(CUT_OFF, "max_output_tokens")
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
# For each kind of part: the names of its own events and of its text's, and its field that holds the text.
_PARTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "reasoning_text": ("content_part", "reasoning_text", "text"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}


@dataclass(frozen=True)
class _Request(IncomingRequest):
    declared: dict[str, Declared]
    """Its tools, by the names under which the model is offered them."""
    echoed: Json
    """The fields that a response repeats."""


def read_request(body: Any) -> IncomingRequest:
    with checking_shape("the Responses request"):
        fields = {name: value for name, value in present(body).items() if name not in _WITHOUT_EFFECT}
        for name in filter(fields.get, _HOSTED_FIELDS):
            raise cannot_serve(f"a request with `{name}`")
        defaults = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        echoed = {name: fields.get(name, default) for name, default in defaults.items()}
        given = fields.pop("input")
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        items = [{"type": "message" if "role" in item else "item_reference", **present(item)} for item in given]
        added = [tool for item in items if item["type"] == "additional_tools" for tool in item["tools"]]
        declared: dict[str, Declared] = {}
        tools = read_tools([*fields.pop("tools", ()), *added], declared)
        messages = [{"role": "system", "content": fields.pop("instructions", "")}, *_read_items(items)]
        if isinstance(choice := fields.get("tool_choice"), dict):
            fields["tool_choice"], tools = _read_choice(choice, tools)
        if wanted := fields.pop("text", {}).get("format"):
            schema = {name: value for name, value in wanted.items() if name != "type"}
            fields["response_format"] = {"type": wanted["type"]} | ({"json_schema": schema} if schema else {})
        effort = fields.pop("reasoning", {}).get("effort")
        fields |= present({"max_tokens": fields.pop("max_output_tokens", None), "reasoning_effort": effort})
        model, stream = fields.pop("model", None), fields.pop("stream", None) is True
        return _Request(model, for_any_model(messages), tools, [], stream, True, fields, declared, echoed)


def _read_items(items: list[Json]) -> Iterator[Json]:
    def is_output(item: Json) -> bool:
        return item["type"] in ("reasoning", *_CALLS) or item.get("role") == "assistant"

    for from_model, group in itertools.groupby(items, is_output):
        if from_model:
            yield read_assistant([as_function_call(item) if item["type"] in _CALLS else item for item in group])
            continue
        for item in group:
            match item["type"]:
                case "message" | "agent_message":  # codex's sub-agents report in the second
                    yield {"role": item.get("role", "user"), "content": read_content(item["content"])}
                case "function_call_output" | "custom_tool_call_output":
                    yield {"role": "tool", "tool_call_id": item["call_id"], "content": read_content(item["output"])}
                case kind if kind != "additional_tools":
                    raise cannot_serve(f"an input item of type {kind!r}")


def _read_choice(choice: Json, tools: list[Json]) -> tuple[Any, list[Json]]:
    """Return the choice as Chat Completions has it, and the tools that it leaves."""
    if choice["type"] == "allowed_tools":
        allowed = {flat_name(tool["name"], tool.get("namespace")) for tool in choice["tools"]}
        return choice["mode"], [tool for tool in tools if tool["function"]["name"] in allowed]
    if choice["type"] not in ("function", "custom"):
        raise cannot_serve(f"a tool_choice of type {choice['type']!r}")
    return {"type": "function", "function": {"name": flat_name(choice["name"], choice.get("namespace"))}}, tools


class _ReplyWriter:
    def __init__(self, request: IncomingRequest, model: str, reply_id: str, created: int = 0) -> None:
        assert isinstance(request, _Request)
        self._request = request
        self._id = reply_id
        self._head = {"id": f"resp_{reply_id}", "object": "response", "created_at": created, "model": model}

    def whole(self, reply: Reply) -> bytes:
        items, reason = self._items(reply), _INCOMPLETE.get(reply.finish_reason or "")
        status = "incomplete" if reason else "completed"
        head = self._head | self._request.echoed | {"error": None, "incomplete_details": None}
        response = head | {"status": status, "output": items, "usage": _write_usage(reply.usage or Usage())}
        if reason:
            response["incomplete_details"] = {"reason": reason}
        if not self._request.stream:
            return dumps(response)
        opening = head | {"status": "in_progress", "output": []}
        events: list[Json] = [
            {"type": "response.created", "response": opening},
            {"type": "response.in_progress", "response": opening},
            *(event | {"output_index": index} for index, item in enumerate(items) for event in _item_events(item)),
            {"type": f"response.{status}", "response": response},
        ]
        return b"".join(write_typed_event(event | {"sequence_number": at}) for at, event in enumerate(events))

    def _items(self, reply: Reply) -> list[Json]:
        native = reply.message.get(NATIVE, {})
        items = write_assistant(message_for(reply) | {NATIVE: native})
        if reply.reasoning not in text_of(reply.message.get("content")) and "responses" not in native:
            items = [{"type": "reasoning", "summary": [{"type": "summary_text", "text": reply.reasoning}]}, *items]
        written = []
        for index, item in enumerate(items):
            if item["type"] == "function_call":
                item = as_declared_call(item, self._request.declared)
            elif item["type"] == "message":
                refusal = reply.message.get("refusal") if not item["content"] else None
                parts = [{"type": "refusal", "refusal": refusal}] if refusal else output_parts(item["content"])
                item = item | {"content": parts}
            made_up = f"{_ID_PREFIXES.get(item['type'], 'item')}_{self._id}_{index}"
            written.append({"id": made_up, "status": "completed"} | item)
        return written


reply_writer = _ReplyWriter


def _item_events(item: Json) -> Iterator[Json]:
    """An item's events: it is added empty, filled, and then given whole."""
    empty = {field: type(item[field])() for field in ("summary", "content", "arguments", "input") if field in item}
    yield {"type": "response.output_item.added", "item": item | empty | {"status": "in_progress"}}
    for field in empty:
        place = {"item_id": item["id"]}
        if isinstance(item[field], str):
            name = f"response.{item['type']}_{field}"
            yield {"type": f"{name}.delta", **place, "delta": item[field]}
            yield {"type": f"{name}.done", **place, "name": item["name"], field: item[field]}
            continue
        for index, part in enumerate(item[field]):
            place[f"{field}_index"] = index
            part_name, text_name, text = _PARTS[part["type"]]
            more: Json = {"logprobs": []} if part["type"] == "output_text" else {}
            yield {"type": f"response.{part_name}.added", **place, "part": part | {text: ""}}
            yield {"type": f"response.{text_name}.delta", **place, **more, "delta": part[text]}
            yield {"type": f"response.{text_name}.done", **place, **more, text: part[text]}
            yield {"type": f"response.{part_name}.done", **place, "part": part}
    yield {"type": "response.output_item.done", "item": item}


def _write_usage(usage: Usage) -> Json:
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    cache = {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
    return {
        "input_tokens": prompt,
        "input_tokens_details": cache,
        "output_tokens": completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": prompt + completion,
    }


def write_error(
    error: BaseException | str, code: str | None = None, *, status: int = 400, stream: bool = False
) -> bytes:
    body = chat.write_error(error, code, status=status)
    if not stream:
        return body
    # The event is flat, but OpenAI's own client raises only on one that also holds `error`.
    nested = loads(body)
    return write_typed_event(nested["error"] | nested | {"type": "error", "sequence_number": 0})
