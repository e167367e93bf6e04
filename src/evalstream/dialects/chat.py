"""The chat-completions protocol from the server's side: reading a request, and writing a reply. Pure."""

from dataclasses import dataclass
from typing import Any

from evalstream.errors import EpisodeError, LimitReached
from evalstream.messages import CUT_OFF, Reply, Usage, text_of
from evalstream.system.json_values import dumps, loads

_READ = {"model", "messages", "tools", "tool_choice", "stream", "stream_options", "stop", "n", "response_format"}
# A strict client, such as verifiers, refuses a reply with any reason but OpenAI's.
_FINISH = {name: name for name in ("stop", "tool_calls", "content_filter")} | dict.fromkeys(CUT_OFF, "length")


class UnsupportedRequest(EpisodeError):
    """The endpoint cannot do what was asked, and answering otherwise would measure a different agent."""


@dataclass(frozen=True)
class ChatRequest:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    stop: list[str]
    stream: bool
    wants_usage: bool
    ignored: frozenset[str]
    """Its fields that the seat's config decides instead."""


def read_request(data: bytes) -> ChatRequest:
    try:
        body = loads(data)
    except ValueError as error:
        raise UnsupportedRequest(f"the request to the endpoint is not JSON: {error}") from None
    fields = {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else {}
    messages, tools, stop = fields.get("messages"), fields.get("tools", []), fields.get("stop", [])
    stop = [stop] if isinstance(stop, str) else stop
    if not (messages and _is_list(messages, dict) and all("role" in message for message in messages)):
        raise UnsupportedRequest("a request to the endpoint needs `messages`, a list of objects that each have a role")
    if not _is_list(tools, dict) or not _is_list(stop, str):
        raise UnsupportedRequest("in a request to the endpoint, `tools` is a list of objects and `stop` is text")
    served: dict[str, list[Any]] = {
        "n": [1],
        "tool_choice": ["auto", "none"],
        "response_format": [{"type": "text"}],
        "functions": [[]],
    }
    for name, values in served.items():
        if name in fields and fields[name] not in values:
            raise UnsupportedRequest(f"the endpoint cannot serve a request with {name} = {fields[name]!r:.200}")
    options = fields.get("stream_options")
    return ChatRequest(
        messages,
        [] if fields.get("tool_choice") == "none" else tools,
        [text for text in stop if text],
        fields.get("stream") is True,
        isinstance(options, dict) and bool(options.get("include_usage")),
        frozenset(fields.keys() - _READ),
    )


def message_for(reply: Reply) -> dict[str, Any]:
    """The reply as it was received, with what a strict client needs filled in."""
    message = {**reply.message, "role": "assistant"}
    content = message.get("content")
    message["content"] = None if content is None else text_of(content)
    message.pop("tool_calls", None)
    if calls := reply.tool_calls:
        message["tool_calls"] = [
            {**resent, "function": {**resent["function"], "arguments": call.arguments}}
            for resent, call in zip(reply.as_message()["tool_calls"], calls, strict=True)
        ]
    return message


def write_reply(request: ChatRequest, reply: Reply, model: str, number: int) -> bytes:
    """Nothing in it differs on a replay, so a client may copy any of it into a prompt."""
    message = message_for(reply)
    finish = _FINISH.get(reply.finish_reason or "") or ("tool_calls" if reply.tool_calls else "stop")
    if cuts := [at for text in request.stop if (at := (message["content"] or "").find(text)) >= 0]:
        message, finish = {"role": "assistant", "content": message["content"][: min(cuts)]}, "stop"
    head = {"id": f"chatcmpl-{number}", "created": 0, "model": model}
    usage = _usage(reply.usage or Usage())
    choice = {"index": 0, "logprobs": reply.logprobs}
    if not request.stream:
        choices = [{**choice, "message": message, "finish_reason": finish}]
        return dumps({**head, "object": "chat.completion", "choices": choices, "usage": usage})
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": {"role": message.pop("role")}, "finish_reason": None}]},
        {"choices": [{**choice, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        *([{"choices": [], "usage": usage}] if request.wants_usage else []),
    ]
    events = [dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return b"".join(map(event, [*events, b"[DONE]"]))


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def write_error(error: BaseException | str) -> bytes:
    code = None
    if isinstance(error, LimitReached):
        code = "context_length_exceeded" if error.stop == "context" else error.stop
    return dumps({"error": {"message": str(error), "type": "invalid_request_error", "param": None, "code": code}})


def _usage(usage: Usage) -> dict[str, Any]:
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    counts: dict[str, Any] = {"prompt_tokens": prompt, "completion_tokens": completion}
    if usage.cached_tokens is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    if usage.reasoning_tokens is not None:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return counts | {"total_tokens": prompt + completion}


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
