"""OpenAI's text completions API, for base models. `base.Dialect` says what each public name here is for.

A conversation is written out as a plain dialogue. A message with the role `prompt` is sent as it is.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evalstream.dialects import chat
from evalstream.dialects.base import Completion, IncomingRequest, NoReply, OutgoingRequest, UnsupportedRequest
from evalstream.dialects.chat_stream import ChatStreamReader
from evalstream.dialects.sse import write_event
from evalstream.messages import CUT_OFF, Reply, Usage, text_of
from evalstream.system.json_values import dumps, loads

if TYPE_CHECKING:
    from evalstream.config.client import Sampling

PATH = "completions"
CAP_FIELDS: tuple[str, ...] = ("max_tokens",)
DEFAULT_CAP: int | None = 1024  # without one, this API stops after 16 tokens
NOT_CARRIED: tuple[str, ...] = ("reasoning_effort",)

_LABELS = {"system": "", "developer": "", "user": "User: ", "assistant": "Assistant: "}
_NEXT_TURN = "\nUser:"  # a base model would go on to write both sides of the dialogue

headers = chat.headers
write_error = chat.write_error


# The client side.


def sampling_fields(sampling: "Sampling") -> dict[str, Any]:
    fields = chat.sampling_fields(sampling.model_copy(update=dict.fromkeys(NOT_CARRIED)))
    if isinstance(fields.get("logprobs"), bool) and fields.pop("logprobs"):
        fields["logprobs"] = 1  # here it is a count of the likeliest tokens to list
    return fields


def optional_fields(*, capped: bool, stream: bool) -> list[str]:
    return ["stream_options"] if stream else []


def write_request(request: OutgoingRequest) -> bytes:
    if request.tools != b"[]":
        raise _cannot_carry("tools")
    if request.response_format:
        raise _cannot_carry("response_format")
    messages = [loads(message) for message in request.messages]
    fields = {"model": request.model, **request.sampling, "max_tokens": request.max_tokens or DEFAULT_CAP}
    if messages[-1]["role"] == "prompt" and all(message["role"] == "system" for message in messages[:-1]):
        fields["prompt"] = "\n\n".join(map(_text, messages))
    else:
        stop = fields.get("stop") or []
        fields |= {"prompt": _dialogue(messages), "stop": [*([stop] if isinstance(stop, str) else stop), _NEXT_TURN]}
    if "stream_options" in request.optional:
        fields["stream_options"] = {"include_usage": True}
    if request.seed is not None:
        fields["seed"] = request.seed
    if request.stream:
        fields["stream"] = True
    return dumps(fields)


def _dialogue(messages: Sequence[dict[str, Any]]) -> str:
    """Write out a conversation, up to where the model goes on: a new reply, or the last one if it ends in one."""
    turns = []
    for message in messages:
        if message.get("tool_calls") or message["role"] == "tool":
            raise _cannot_carry("tool calls")
        if message["role"] not in _LABELS:
            raise _cannot_carry(f"a message with the role {message['role']!r} in a conversation")
        turns.append(_LABELS[message["role"]] + _text(message))
    if messages[-1]["role"] != "assistant":
        turns.append(_LABELS["assistant"])
    # Tokenizers join a space to the word after it, so a prompt that ends in one gets an unlikely reply.
    return "\n\n".join(turns).rstrip(" ")


def _text(message: dict[str, Any]) -> str:
    content = message.get("content")
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and (kind := part.get("type", "text")) != "text":
            raise _cannot_carry("images" if kind == "image_url" else f"content of type {kind!r}")
    return text_of(content)


def _cannot_carry(what: str) -> UnsupportedRequest:
    return UnsupportedRequest(f'client.api = "completions" sends only plain text, and cannot carry {what}')


def read_reply(body: Any) -> Completion | NoReply | None:
    return chat.read_reply(_as_chat(body))


def amend_reply(completion: Completion, request: OutgoingRequest) -> None:
    """In a dialogue, drop the white space that only sets the reply apart from the labels."""
    role, message = loads(request.messages[-1])["role"], completion.reply.message
    if role != "prompt":
        text = text_of(message.get("content")).rstrip()
        message["content"] = text if role == "assistant" else text.removeprefix(" ")


def _as_chat(body: Any) -> Any:
    """Put each choice's text where Chat Completions has it. The two APIs' replies are otherwise alike."""
    choices = body.get("choices") if isinstance(body, dict) else None
    for choice in choices if isinstance(choices, list) else ():
        if isinstance(choice, dict) and isinstance(choice.get("text"), str):
            choice["message"] = {"role": "assistant", "content": choice.pop("text")}
    return body


class _StreamReader(ChatStreamReader):
    reads_text = True

    def body(self) -> dict[str, Any] | None:
        body = super().body()
        for choice in (body or {}).get("choices", ()):
            choice["text"] = choice.pop("message")["content"]
        return body


stream_reader = _StreamReader


# The server side.


def read_request(body: Any) -> IncomingRequest:
    """Each prompt becomes a message with the role `prompt`, whose content is text or a list of token ids."""
    fields = dict(body) if isinstance(body, dict) else {}
    prompt = fields.pop("prompt", None)
    prompts = prompt if isinstance(prompt, list) and not _is_token_ids(prompt) else [prompt]
    if not all(isinstance(one, str) or _is_token_ids(one) for one in prompts):
        raise UnsupportedRequest("a completions request needs `prompt`: text, token ids, or a list of either")
    return chat.read_request(fields | {"messages": [{"role": "prompt", "content": one} for one in prompts]})


def _is_token_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


class _ReplyWriter:
    def __init__(self, request: IncomingRequest, model: str, reply_id: str, created: int = 0) -> None:
        self._request = request
        self._head = {"id": f"cmpl-{reply_id}", "object": "text_completion", "created": created, "model": model}

    def whole(self, reply: Reply, *others: Reply) -> bytes:
        """`others` answer the further prompts of a request that has several."""
        if self._request.stream:
            text = self.text(text_of(reply.message.get("content")))
            return text + self.end(reply.finish_reason, reply.usage or Usage())
        replies = [reply, *others]
        choices = [
            _choice(text_of(one.message.get("content")), _finish(one.finish_reason), index, one.logprobs)
            for index, one in enumerate(replies)
        ]
        return dumps({**self._head, "choices": choices, "usage": _total([one.usage or Usage() for one in replies])})

    def start(self) -> bytes:
        return b""

    def text(self, piece: str) -> bytes:
        return self._chunk(choices=[_choice(piece, None)])

    def end(self, finish_reason: str | None, usage: Usage) -> bytes:
        counts = self._chunk(choices=[], usage=_total([usage])) if self._request.wants_usage else b""
        return self._chunk(choices=[_choice("", _finish(finish_reason))]) + counts + write_event(b"[DONE]")

    def _chunk(self, **fields: Any) -> bytes:
        return write_event(dumps(self._head | fields))


reply_writer = _ReplyWriter


def _choice(text: str, finish_reason: str | None, index: int = 0, logprobs: Any = None) -> dict[str, Any]:
    return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason}


def _finish(reason: str | None) -> str:
    return "length" if reason in CUT_OFF else "content_filter" if reason == "content_filter" else "stop"


def _total(usages: Sequence[Usage]) -> dict[str, int]:
    prompt = sum(usage.prompt_tokens or 0 for usage in usages)
    completion = sum(usage.completion_tokens or 0 for usage in usages)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
