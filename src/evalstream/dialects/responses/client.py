"""Writes requests to OpenAI's Responses API, and reads its replies."""

from typing import TYPE_CHECKING, Any

from evalstream.dialects import chat
from evalstream.dialects.base import Completion, NoReply, OutgoingRequest, count
from evalstream.dialects.responses.items import parts_of, read_assistant, write_assistant, write_content
from evalstream.dialects.translation import (
    WRONG_SHAPE,
    Json,
    checking_shape,
    cut_at_stop,
    error_body,
    is_error,
    present,
)
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import dumps, loads
from evalstream.system.nested import merge

if TYPE_CHECKING:
    from evalstream.config.client import Sampling

CAP_FIELDS: tuple[str, ...] = ("max_output_tokens",)
DEFAULT_CAP: int | None = None
NOT_CARRIED: tuple[str, ...] = ("seed", "top_k", "min_p", "presence_penalty", "frequency_penalty")

_LAST_EVENTS = ("response.completed", "response.incomplete")

headers = chat.headers


def sampling_fields(sampling: "Sampling") -> Json:
    fields = sampling.model_dump(exclude_none=True, include={"temperature", "top_p", "stop"})
    include = ["message.output_text.logprobs"] * bool(sampling.logprobs)
    if sampling.reasoning_effort:
        fields["reasoning"] = {"effort": sampling.reasoning_effort}
        include.append("reasoning.encrypted_content")  # OpenAI sends it unasked, but other servers may not
    return merge(fields | present({"include": include or None}), sampling.extra_body)


def optional_fields(*, capped: bool, stream: bool) -> list[str]:
    return []


def write_request(request: OutgoingRequest) -> bytes:
    fields: Json = {"model": request.model, "store": False, "max_output_tokens": request.max_tokens, **request.sampling}
    with checking_shape("the request"):
        fields["input"] = [item for message in request.messages for item in _write_items(loads(message))]
        fields["tools"] = [_write_tool(tool) for tool in loads(request.tools)] or None
        if choice := request.tool_choice:
            named = isinstance(choice, dict) and {"type": "function", "name": choice["function"]["name"]}
            fields["tool_choice"] = named or choice
        if wanted := request.response_format:
            flat = {"type": wanted["type"], **wanted.get("json_schema", {})}
            fields["text"] = {**fields.get("text", {}), "format": flat}
    return dumps(present(fields | {"stream": request.stream or None, "stop": None}))


def _write_items(message: Json) -> list[Json]:
    if message["role"] == "assistant":
        return write_assistant(message)
    content = write_content(message.get("content"))
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    return [{"type": "message", "role": message["role"], "content": content}]


def _write_tool(tool: Json) -> Json:
    if (function := tool.get("function")) is None:
        return tool  # one of this API's own
    # Unlike Chat Completions, this API takes a function to be strict unless it says otherwise.
    return {
        "type": "function",
        "parameters": {"type": "object", "properties": {}},
        "strict": False,
        **present(function),
    }


def read_reply(body: Any) -> Completion | NoReply | None:
    try:
        if body.get("error"):
            return None
        items, usage = body["output"], _read_usage(body.get("usage") or {})
        reason = (body.get("incomplete_details") or {}).get("reason") or body["status"]
        if reason not in ("completed", "max_output_tokens", "incomplete"):  # the last is the cap, with no details
            return NoReply("filtered" if reason == "content_filter" else "broken_off", str(reason), usage)
        logprobs = [entry for part in parts_of(items) for entry in part.pop("logprobs", None) or ()]
        reply = Reply(read_assistant(items), logprobs={"content": logprobs} if logprobs else None)
    except WRONG_SHAPE:
        return None
    reply.finish_reason = "length" if reason != "completed" else "tool_calls" if reply.tool_calls else "stop"
    return Completion(reply, usage)


def amend_reply(completion: Completion, request: OutgoingRequest) -> None:
    reply, stop, cap = completion.reply, request.sampling.get("stop") or [], request.max_tokens
    if cap and (completion.usage.completion_tokens or 0) >= cap:  # llama.cpp calls even such a reply completed
        reply.finish_reason = "length"
    completion.reply = cut_at_stop(reply, [stop] if isinstance(stop, str) else stop)  # the API has no stop sequences


def _read_usage(given: Json) -> Usage:
    return Usage(
        count(given, "input_tokens"),
        count(given, "output_tokens"),
        count(given.get("output_tokens_details"), "reasoning_tokens"),
        count(given.get("input_tokens_details"), "cached_tokens"),
        cache_write_tokens=count(given.get("input_tokens_details"), "cache_write_tokens"),
    )


class _StreamReader:
    """The last event holds the whole response, so the pieces before it only show that the server is at work."""

    def __init__(self) -> None:
        self._body: Json | None = None
        self._finished_items: list[Any] = []
        self.ended = False

    def add(self, name: bytes, data: bytes) -> bool:
        if data in (b"", b"[DONE]") or not isinstance(event := loads(data), dict):
            return False
        kind = str(event.get("type"))
        if kind == "response.output_item.done":
            self._finished_items.append(event.get("item"))
        elif kind in _LAST_EVENTS and isinstance(response := event.get("response"), dict):
            # Some gateways leave the items out of the last event.
            self._body, self.ended = response | {"output": response.get("output") or self._finished_items}, True
        elif kind == "response.failed" or is_error(event):
            failed = event.get("response")
            self._body, self.ended = error_body(failed if isinstance(failed, dict) else event), True
        return kind.endswith((".delta", ".added", ".done"))

    def sole_text(self, name: bytes, data: bytes) -> None:
        """Its events are numbered, so none repeats another."""

    def body(self) -> Json | None:
        return self._body


stream_reader = _StreamReader
