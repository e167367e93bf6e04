"""OpenAI's Chat Completions API. `base.Dialect` says what each public name here is for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from evalstream.dialects.base import (
    Completion,
    IncomingRequest,
    NoReply,
    OutgoingRequest,
    UnsupportedRequest,
    count,
    figure,
    message_for,
)
from evalstream.dialects.chat_stream import ChatStreamReader
from evalstream.dialects.sse import write_event
from evalstream.errors import LimitReached
from evalstream.messages import CUT_OFF, Reply, Usage, without_native
from evalstream.system.json_values import dumps, loads

if TYPE_CHECKING:
    from evalstream.config.client import Sampling

PATH = "chat/completions"
# Some servers silently ignore the name that they do not know, so both are sent until one is refused.
CAP_FIELDS: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
DEFAULT_CAP: int | None = None
NOT_CARRIED: tuple[str, ...] = ()
amend_reply: Callable[[Completion, OutgoingRequest], None] | None = None

_ABORTED = ("error", "abort", "aborted", "insufficient_system_resource", "network_error")
# Gateways pass on the finish reasons of Google, Anthropic, Bedrock and Zhipu.
_FILTERED = (
    "content_filter", "content_filtered", "safety", "recitation", "prohibited_content", "blocklist", "spii",
    "refusal", "guardrail_intervened", "sensitive",
)  # fmt: skip
# A strict client, such as verifiers, refuses a reply with any finish reason but OpenAI's.
_FINISH = {name: name for name in ("stop", "tool_calls", "content_filter")} | dict.fromkeys(CUT_OFF, "length")


# The client side.


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def sampling_fields(sampling: "Sampling") -> dict[str, Any]:
    fields = sampling.model_dump(exclude_none=True, exclude={"max_completion_tokens", "seed", "extra_body"})
    if sampling.stop == []:  # how a config drops a task's stops. Some models refuse the field, even empty.
        del fields["stop"]
    return fields | sampling.extra_body


def optional_fields(*, capped: bool, stream: bool) -> list[str]:
    return [*(CAP_FIELDS if capped else ()), *(["stream_options"] if stream else ())]


def write_request(request: OutgoingRequest) -> bytes:
    fields: dict[str, Any] = {"model": request.model, **request.sampling}
    for name in request.optional:
        fields[name] = request.max_tokens if name in CAP_FIELDS else {"include_usage": True}
    if request.seed is not None:
        fields["seed"] = request.seed
    if request.stream:
        fields["stream"] = True
    if request.tool_choice:
        fields["tool_choice"] = request.tool_choice
    if request.response_format:
        fields["response_format"] = request.response_format
    tools = b"" if request.tools == b"[]" else b',"tools":' + request.tools
    messages = b",".join(request.messages)
    if b'"native":{' in messages:  # a reply from a seat with another dialect
        messages = b",".join(dumps(without_native(loads(message))) for message in request.messages)
    return b"".join((dumps(fields)[:-1], tools, b',"messages":[', messages, b"]}"))


def read_reply(body: Any) -> Completion | NoReply | None:
    choices = body.get("choices") if isinstance(body, dict) else None
    choice = choices[0] if isinstance(choices, list) and choices else None
    if not isinstance(choice, dict):
        return None
    message, usage = choice.get("message"), _read_usage(body.get("usage"))
    finish = str(choice.get("finish_reason") or "") or None
    # Google adds its own reason after a colon, and OpenRouter keeps the provider's in a field of its own.
    for reason in (finish, choice.get("native_finish_reason")):
        if reason is None or reason == "stop":
            continue
        kind, _, detail = str(reason).lower().partition(": ")
        if (detail or kind) == "malformed_function_call":
            return NoReply("malformed_call", f"finish reason {reason}", usage)
        if kind in _FILTERED:
            return NoReply("filtered", f"finish reason {reason}", usage)
    if body.get("error") or choice.get("error") or not isinstance(message, dict):
        return None
    if finish in _ABORTED:
        return NoReply("broken_off", f"finish reason {finish}", usage)
    if finish is None and not any(value for key, value in message.items() if key != "role"):
        return NoReply("broken_off", "it is empty, and has no finish reason", usage)
    reply = Reply(message, finish, choice.get("logprobs"), choice.get("token_ids"))
    ids = body.get("prompt_token_ids") or choice.get("prompt_token_ids")
    return Completion(reply, usage, dumps(ids) if ids and isinstance(ids, (list, Raw)) else None)


def _read_usage(given: Any) -> Usage:
    if not isinstance(given, dict):
        return Usage()
    prompt, completion = count(given, "prompt_tokens"), count(given, "completion_tokens")
    reasoning = count(given.get("completion_tokens_details"), "reasoning_tokens")
    # Google and xAI bill for reasoning, and count it in the total alone.
    if prompt is not None and (unlisted := (count(given, "total_tokens") or 0) - prompt - (completion or 0)) > 0:
        completion, reasoning = (completion or 0) + unlisted, reasoning or (None if completion is None else unlisted)
    cost = figure(given, "cost")
    # With the user's own key at OpenRouter, `cost` is only its fee.
    if given.get("is_byok") and (upstream := figure(given.get("cost_details"), "upstream_inference_cost")):
        cost = (cost or 0) + upstream
    cache = given.get("prompt_tokens_details")
    return Usage(prompt, completion, reasoning, count(cache, "cached_tokens"), cost, count(cache, "cache_write_tokens"))


stream_reader = ChatStreamReader


# The server side.


def read_request(body: Any) -> IncomingRequest:
    fields = {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else {}
    messages, tools, stop = fields.pop("messages", None), fields.pop("tools", []), fields.pop("stop", [])
    stop = [stop] if isinstance(stop, str) else stop
    if not (messages and _is_list(messages, dict) and all("role" in message for message in messages)):
        raise UnsupportedRequest("a chat request needs `messages`, a list of objects that each have a role")
    if not _is_list(tools, dict) or not _is_list(stop, str):
        raise UnsupportedRequest("in a chat request, `tools` is a list of objects and `stop` is text")
    model, stream, options = fields.pop("model", None), fields.pop("stream", None), fields.pop("stream_options", None)
    wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
    return IncomingRequest(model, messages, tools, list(filter(None, stop)), stream is True, wants_usage, fields)


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


class _ReplyWriter:
    def __init__(self, request: IncomingRequest, model: str, reply_id: str, created: int = 0) -> None:
        self._request = request
        self._head = {"id": f"chatcmpl-{reply_id}", "created": created, "model": model}

    def whole(self, reply: Reply) -> bytes:
        message, usage = message_for(reply), reply.usage or Usage()
        finish = _FINISH.get(reply.finish_reason or "") or ("tool_calls" if reply.tool_calls else "stop")
        if cuts := [at for text in self._request.stop if (at := (message["content"] or "").find(text)) >= 0]:
            message, finish = {"role": "assistant", "content": message["content"][: min(cuts)]}, "stop"
        if not self._request.stream:
            choices = [{"index": 0, "logprobs": reply.logprobs, "message": message, "finish_reason": finish}]
            return dumps({**self._head, "object": "chat.completion", "choices": choices, "usage": _write_usage(usage)})
        del message["role"]
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
        return self.start() + self._delta(message, logprobs=reply.logprobs) + self.end(finish, usage)

    def start(self) -> bytes:
        return self._delta({"role": "assistant"})

    def text(self, piece: str) -> bytes:
        return self._delta({"content": piece})

    def end(self, finish_reason: str | None, usage: Usage) -> bytes:
        counts = self._chunk(choices=[], usage=_write_usage(usage)) if self._request.wants_usage else b""
        return self._delta({}, finish_reason) + counts + write_event(b"[DONE]")

    def _delta(self, delta: dict[str, Any], finish_reason: str | None = None, **more: Any) -> bytes:
        return self._chunk(choices=[{"index": 0, **more, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: Any) -> bytes:
        return write_event(dumps({**self._head, "object": "chat.completion.chunk", **fields}))


reply_writer = _ReplyWriter


def _write_usage(usage: Usage) -> dict[str, Any]:
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    counts: dict[str, Any] = {"prompt_tokens": prompt, "completion_tokens": completion}
    if usage.cached_tokens is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    if usage.reasoning_tokens is not None:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return counts | {"total_tokens": prompt + completion}


def write_error(
    error: BaseException | str, code: str | None = None, *, status: int = 400, stream: bool = False
) -> bytes:
    if isinstance(error, LimitReached):
        code = {"context": "context_length_exceeded", "filtered": "content_filter"}.get(error.stop, error.stop)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    body = dumps({"error": {"message": str(error), "type": kind, "param": None, "code": code}})
    return write_event(body) if stream else body
