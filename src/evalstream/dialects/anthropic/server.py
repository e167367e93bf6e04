"""Reads requests in the form of Anthropic's Messages API, and writes their replies."""

from collections.abc import Iterator
from typing import Any

from evalstream.dialects.anthropic.blocks import TOOL_CHOICES, read_assistant, read_content, write_assistant
from evalstream.dialects.base import IncomingRequest, message_for
from evalstream.dialects.sse import write_typed_event
from evalstream.dialects.translation import (
    Json,
    cannot_serve,
    checking_shape,
    first_stop,
    for_any_model,
    function_tool,
    present,
)
from evalstream.messages import CUT_OFF, NATIVE, PAUSED, Reply, Usage
from evalstream.system.json_values import dumps

_HOSTED_FIELDS = ("container", "mcp_servers")
_STOP_REASONS = {"content_filter": "refusal", PAUSED: "pause_turn"} | dict.fromkeys(CUT_OFF, "max_tokens")


def read_request(body: Any) -> IncomingRequest:
    with checking_shape("the Messages request"):
        fields = present(body)
        for name in filter(fields.get, _HOSTED_FIELDS):
            raise cannot_serve(f"a request with `{name}`")
        messages = [{"role": "system", "content": read_content(fields.pop("system", ""))}]
        for message in fields.pop("messages"):
            messages += _read_turn(message["role"], message["content"])
        tools = [_read_tool(tool) for tool in fields.pop("tools", ())]
        if choice := fields.get("tool_choice"):
            named = choice["type"] == "tool" and {"type": "function", "function": {"name": choice["name"]}}
            fields["tool_choice"] = named or {theirs: ours for ours, theirs in TOOL_CHOICES.items()}[choice["type"]]
        config = fields.pop("output_config", {})
        if wanted := config.get("format") or fields.pop("output_format", None):
            schema = {"name": "output", "schema": wanted["schema"], "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        fields |= present({"reasoning_effort": config.get("effort")})
        stop = [str(text) for text in fields.pop("stop_sequences", ()) if text]
        model, stream = fields.pop("model", None), fields.pop("stream", None) is True
        return IncomingRequest(model, for_any_model(messages), tools, stop, stream, True, fields)


def _read_turn(role: str, content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    if role == "assistant":
        # An agent moves its cache marks from turn to turn, which must not make the history look changed.
        return [read_assistant([block | {"cache_control": None} for block in content])]
    results = [
        {"role": "tool", "tool_call_id": block["tool_use_id"], "content": read_content(block.get("content") or "")}
        for block in content
        if block["type"] == "tool_result"
    ]
    rest = [block for block in content if block["type"] != "tool_result"]
    return results + [{"role": role, "content": read_content(rest)}] * bool(rest)


def _read_tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        raise cannot_serve(f"a tool of type {tool['type']!r}")
    return function_tool(tool["name"], tool.get("description"), tool["input_schema"], tool.get("strict"))


class _ReplyWriter:
    def __init__(self, request: IncomingRequest, model: str, reply_id: str, created: int = 0) -> None:
        self._request = request
        self._head = {"id": f"msg_{reply_id}", "type": "message", "role": "assistant", "model": model}

    def whole(self, reply: Reply) -> bytes:
        message, native = message_for(reply), reply.message.get(NATIVE, {})
        reason = _STOP_REASONS.get(reply.finish_reason or "") or ("tool_use" if reply.tool_calls else "end_turn")
        ending = {"stop_reason": reason, "stop_sequence": None}
        blocks = write_assistant(message | {NATIVE: native})
        text = message["content"] or ""
        if stop := first_stop(text, self._request.stop):
            blocks = write_assistant({"content": text[: text.index(stop)]})
            ending = {"stop_reason": "stop_sequence", "stop_sequence": stop}
        elif reply.reasoning not in text and "anthropic" not in native:
            blocks = [{"type": "thinking", "thinking": reply.reasoning, "signature": ""}, *blocks]
        usage = _write_usage(reply.usage or Usage())
        if not self._request.stream:
            return dumps({**self._head, "content": blocks, **ending, "usage": usage})
        opening: Json = {**self._head, "content": [], **dict.fromkeys(ending), "usage": usage | {"output_tokens": 0}}
        events: list[Json] = [
            {"type": "message_start", "message": opening},
            *(event | {"index": index} for index, block in enumerate(blocks) for event in _block_events(block)),
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]
        return b"".join(map(write_typed_event, events))


reply_writer = _ReplyWriter


def _block_events(block: Json) -> Iterator[Json]:
    streamed = [field for field in ("text", "thinking", "signature") if field in block]
    empty: Json = dict.fromkeys(streamed, "")
    deltas = [{"type": f"{field}_delta", field: block[field]} for field in streamed]
    if "input" in block:
        empty["input"] = {}
        deltas.append({"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()})
    yield {"type": "content_block_start", "content_block": block | empty}
    yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop"}


def _write_usage(usage: Usage) -> Json:
    uncached = (usage.prompt_tokens or 0) - (usage.cached_tokens or 0) - (usage.cache_write_tokens or 0)
    thinking = None if usage.reasoning_tokens is None else {"thinking_tokens": usage.reasoning_tokens}
    counts = {
        "input_tokens": max(0, uncached),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.completion_tokens or 0,
        "output_tokens_details": thinking,
    }
    return present(counts)


def write_error(
    error: BaseException | str, code: str | None = None, *, status: int = 400, stream: bool = False
) -> bytes:
    kind = "api_error" if status >= 500 else "invalid_request_error"
    body = {"type": "error", "error": {"type": kind, "message": str(error)}}
    return write_typed_event(body) if stream else dumps(body)
