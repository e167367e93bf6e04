"""Writes requests to Anthropic's Messages API, and reads its replies."""

import contextlib
from typing import TYPE_CHECKING, Any

from evalstream.dialects import chat
from evalstream.dialects.anthropic.blocks import TOOL_CHOICES, read_assistant, write_assistant, write_content
from evalstream.dialects.base import Completion, NoReply, OutgoingRequest, UnsupportedRequest, count
from evalstream.dialects.translation import (
    WRONG_SHAPE,
    Json,
    checking_shape,
    cut_at_stop,
    error_body,
    is_error,
    present,
    with_one_system,
)
from evalstream.messages import PAUSED, Reply, Usage
from evalstream.system.json_values import dumps, loads

if TYPE_CHECKING:
    from evalstream.config.client import Sampling

CAP_FIELDS: tuple[str, ...] = ("max_tokens",)
DEFAULT_CAP: int | None = 32_000
NOT_CARRIED: tuple[str, ...] = ("seed", "min_p", "logprobs", "presence_penalty", "frequency_penalty")

_VERSION = "2023-06-01"  # the next one has no temperature, top_p or top_k
_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": PAUSED,
}
# The field of a block that each kind of delta adds to, and the delta's field that holds the piece.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("input", "partial_json"),
}


def headers(key: str) -> dict[str, str]:
    # Some gateways read only one of the two headers that Anthropic takes a key in.
    return {"anthropic-version": _VERSION} | ({"x-api-key": key, **chat.headers(key)} if key else {})


def sampling_fields(sampling: "Sampling") -> Json:
    fields = sampling.model_dump(exclude_none=True, include={"temperature", "top_p", "top_k"})
    if stop := sampling.stop:
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if sampling.reasoning_effort == "none":
        fields["thinking"] = {"type": "disabled"}
    elif sampling.reasoning_effort:
        fields |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": sampling.reasoning_effort}}
    return fields | sampling.extra_body


def optional_fields(*, capped: bool, stream: bool) -> list[str]:
    return ["cache_control"]


def write_request(request: OutgoingRequest) -> bytes:
    fields: Json = {"model": request.model, "max_tokens": request.max_tokens, **request.sampling}
    # The API refuses a stop sequence that is only white space, so `amend_reply` cuts the reply there.
    fields["stop_sequences"] = [stop for stop in fields.get("stop_sequences") or () if stop.strip()] or None
    with checking_shape("the request"):
        messages = with_one_system([loads(message) for message in request.messages])
        if messages and messages[0]["role"] == "system":
            fields["system"] = messages.pop(0)["content"]
        fields["messages"] = _write_turns(messages)
        fields["tools"] = [_write_tool(tool) for tool in loads(request.tools)] or None
        if choice := request.tool_choice:
            named = isinstance(choice, dict) and {"type": "tool", "name": choice["function"]["name"]}
            fields["tool_choice"] = named or {"type": TOOL_CHOICES[str(choice)]}
        if wanted := request.response_format:
            fields["output_config"] = {**fields.get("output_config", {}), "format": _write_format(wanted)}
    # Writing to the cache costs extra, so a prompt is cached only if a later turn is likely to begin with it.
    if "cache_control" in request.optional and (fields["tools"] or request.continues):
        fields.setdefault("cache_control", {"type": "ephemeral"})
    fields["cache_control"], fields["stream"] = fields.get("cache_control") or None, request.stream or None
    return dumps(present(fields))


def _write_turns(messages: list[Json]) -> list[Json]:
    """Join the messages of one side into one turn, as the results of parallel tool calls have to be."""
    turns: list[Json] = []
    for message in messages:
        role = message["role"]
        if role == "assistant":
            blocks = _without_blanks(write_assistant(message))
        elif role == "tool":
            content = _without_blanks(write_content(message.get("content"))) or None
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
            role, blocks = "user", [present(result)]
        else:
            blocks = _without_blanks(write_content(message.get("content"))) or [{"type": "text", "text": "(empty)"}]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _without_blanks(blocks: list[Json]) -> list[Json]:
    """The API refuses a text block that holds only white space."""
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _write_tool(tool: Json) -> Json:
    if (function := tool.get("function")) is None:
        return tool  # one of Anthropic's own
    schema = {"type": "object", **(function.get("parameters") or {})}
    fields = {"name": function["name"], "description": function.get("description"), "input_schema": schema}
    return present(fields | {"strict": function.get("strict") or None})


def _write_format(wanted: Json) -> Json:
    if wanted["type"] != "json_schema":
        raise UnsupportedRequest(f"Anthropic's API has no response_format {wanted['type']!r}; give a json_schema")
    return {"type": "json_schema", "schema": wanted["json_schema"]["schema"]}


def amend_reply(completion: Completion, request: OutgoingRequest) -> None:
    if unsent := [stop for stop in request.sampling.get("stop_sequences") or () if stop.isspace()]:
        completion.reply = cut_at_stop(completion.reply, unsent)


def read_reply(body: Any) -> Completion | NoReply | None:
    try:
        reason, usage = body.get("stop_reason"), _read_usage(body.get("usage") or {})
        if reason == "refusal":  # a classifier's, since the model's own refusals end like any reply
            return NoReply("filtered", reason, usage)
        if reason == "schema_enforcement_failed":  # the API says to discard it
            return NoReply("broken_off", reason, usage)
        return Completion(Reply(read_assistant(body["content"]), reason and _FINISH.get(reason, str(reason))), usage)
    except WRONG_SHAPE:
        return None


def _read_usage(given: Json) -> Usage:
    uncached = count(given, "input_tokens")
    read, written = count(given, "cache_read_input_tokens"), count(given, "cache_creation_input_tokens")
    prompt = None if uncached is None else uncached + (read or 0) + (written or 0)
    thinking = count(given.get("output_tokens_details"), "thinking_tokens")
    return Usage(prompt, count(given, "output_tokens"), thinking, read, cache_write_tokens=written)


class _StreamReader:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self.ended = False

    def add(self, name: bytes, data: bytes) -> bool:
        try:
            return data not in (b"", b"[DONE]") and self._add_event(loads(data))
        except WRONG_SHAPE:
            raise ValueError(f"an event is malformed: {data[:200]!r}") from None

    def _add_event(self, event: Json) -> bool:
        match event.get("type"):
            case "message_start":
                self._message = dict(event["message"])
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
                return True
            case "content_block_delta":
                delta, block = event["delta"], self._blocks[event["index"]]
                if delta["type"] == "citations_delta":
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                elif delta["type"] in _DELTAS:
                    field, source = _DELTAS[delta["type"]]
                    self._pieces.setdefault((event["index"], field), []).append(str(delta[source]))
                return True
            case "message_delta":  # its counts are totals so far
                usage = (self._message.get("usage") or {}) | present(event.get("usage") or {})
                self._message |= event["delta"] | {"usage": usage}
            case "message_stop":
                self.ended = True
            case _ if is_error(event):
                self._message, self.ended = error_body(event), True
        return False

    def sole_text(self, name: bytes, data: bytes) -> str | None:
        with contextlib.suppress(ValueError, *WRONG_SHAPE):
            if (event := loads(data))["type"] == "content_block_delta":
                return str(event["delta"][_DELTAS[event["delta"]["type"]][1]])
        return None

    def body(self) -> Json | None:
        if "error" in self._message:
            return self._message
        if not self.ended and self._message.get("stop_reason") is None:
            return None
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            block[field] = _read_input(text) if field == "input" else f"{block.get(field) or ''}{text}"
        return self._message | {"content": list(self._blocks.values())}


stream_reader = _StreamReader


def _read_input(text: str) -> Any:
    """A tool call's streamed input, or its text if that is no JSON object, as when it ran into the token cap."""
    try:
        return found if isinstance(found := loads(text or "{}"), dict) else text
    except ValueError:
        return text
