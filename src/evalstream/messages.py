"""Chat messages and replies, in the OpenAI chat-completions shape."""

from typing import Any, NotRequired, TypedDict, cast

import msgspec

from evalstream.reasoning import split_reasoning
from evalstream.system.json_values import dumps, loads

Content = str | list[dict[str, Any]]

CUT_OFF = ("length", "max_tokens", "model_length")
"""The finish reasons with which servers say that a reply ran into the token cap."""
PAUSED = "pause_turn"
"""The finish reason of a reply that the server paused, and goes on with when it is sent back."""
NATIVE = "native"
"""A reply's field that holds it in its API's own form, where that has more to be sent back, such as signatures."""


class Message(TypedDict):
    role: str
    content: Content | None
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be JSON."""


class Usage(msgspec.Struct, omit_defaults=True, gc=False):
    """What a call consumed. None means that the server did not say."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    cache_write_tokens: int | None = None
    """Prompt tokens that were written to the provider's cache. Like `cached_tokens`, they count in `prompt_tokens`."""
    estimated_cost: float | None = None
    """In US dollars at the provider's list prices. Unlike `cost`, no budget counts it."""


class Reply(msgspec.Struct, omit_defaults=True):
    """One reply, with `message` as the server sent it, or translated from a dialect other than chat."""

    message: dict[str, Any]
    finish_reason: str | None = None
    logprobs: Any = None
    token_ids: Any = None
    usage: Usage | None = None
    all_reasoning: bool = False
    """It was cut off within a thought that the chat template opened, which no mark in its text shows."""

    @property
    def text(self) -> str:
        """The answer, without any reasoning."""
        return self._split()[1]

    @property
    def reasoning(self) -> str:
        for field in ("reasoning", "reasoning_content"):
            if isinstance(found := self.message.get(field), str) and found:
                return found
        return self._split()[0]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [_tool_call(index, call) for index, call in enumerate(self._raw_calls())]

    def as_message(self) -> Message:
        """The assistant message that continues the conversation.

        The stream's `keep` counts on this, so what it returns for a given reply is part of the format.
        """
        if not (calls := self._raw_calls()):
            message: Any = {"role": "assistant", "content": text_of(self.message.get("content"))}
            if NATIVE in self.message:
                message[NATIVE] = self.message[NATIVE]
            return cast(Message, message)
        # Providers check their reasoning fields and signatures when a tool's result comes back.
        message = {key: value for key, value in self.message.items() if value is not None}
        resent = [_resendable(raw, call) for raw, call in zip(calls, self.tool_calls, strict=True)]
        message.update(role="assistant", content=self.message.get("content"), tool_calls=resent)
        return cast(Message, message)

    def _split(self) -> tuple[str, str]:
        content = text_of(self.message.get("content"))
        return (content, "") if self.all_reasoning else split_reasoning(content)

    def _raw_calls(self) -> list[dict[str, Any]]:
        calls = self.message.get("tool_calls")
        return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


decode_reply = msgspec.json.Decoder(Reply).decode


def text_of(content: Any) -> str:
    """The text in a message's content, which may be a string, a list of parts or null."""
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and part.get("type", "text") == "text")
        return "".join(str(part.get("text") or "") for part in parts)
    return "" if content is None else str(content)


def without_native(message: Any) -> Any:
    """A message as plain Chat Completions has it."""
    return {key: value for key, value in message.items() if key != NATIVE}


def parse_arguments(call: ToolCall) -> dict[str, Any] | None:
    """A call's arguments, or None unless they are a JSON object."""
    try:
        arguments = loads(call.arguments.strip() or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def _function(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    return function if isinstance(function, dict) else {}


def _tool_call(index: int, call: dict[str, Any]) -> ToolCall:
    function = _function(call)
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else dumps(arguments).decode()
    return ToolCall(str(call.get("id") or f"call_{index}"), str(function.get("name") or ""), arguments)


def _resendable(raw: dict[str, Any], call: ToolCall) -> dict[str, Any]:
    # Servers parse earlier calls' arguments to fill the chat template, and refuse the request if they cannot.
    usable = call.arguments.strip() and parse_arguments(call) is not None
    function = {**_function(raw), "name": call.name, "arguments": call.arguments if usable else "{}"}
    return {"type": "function", **raw, "id": call.id, "function": function}
