"""What a dialect must provide, and the values that go in and out of one.

Messages, tools and replies are always in the Chat Completions shape here, which is also how they are stored. A dialect
translates between that shape and its own API.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import msgspec

from evalstream.errors import EpisodeError
from evalstream.messages import Reply, Usage, text_of, without_native
from evalstream.system.json_values import loads

if TYPE_CHECKING:
    from evalstream.config.client import Sampling

_LONG_PROMPT_TOKEN_IDS = re.compile(rb'"prompt_token_ids": ?(\[)[\d, ]{1000}')


class UnsupportedRequest(EpisodeError):
    """A request is malformed, or asks for something that the server cannot do."""


@dataclass(slots=True)
class OutgoingRequest:
    """One request that the client is about to send."""

    model: str
    messages: list[bytes]
    """Each as JSON, so that a long conversation need not be encoded again for every turn."""
    tools: bytes
    """A JSON list."""
    sampling: dict[str, Any]
    """From `Dialect.sampling_fields`."""
    max_tokens: int | None
    optional: Sequence[str]
    """Those of `Dialect.optional_fields` that the server has not refused."""
    seed: int | None = None
    stream: bool = False
    tool_choice: str | dict[str, Any] | None = None
    """One of "none", "required" or a named function. Like `response_format`, it has the Chat Completions shape."""
    response_format: dict[str, Any] | None = None
    continues: bool = False
    """It goes on from an earlier request of its episode."""


@dataclass(slots=True)
class Completion:
    """What the client got for a request. The client fills in `seconds` and `lowered_cap`."""

    reply: Reply
    usage: Usage
    prompt_token_ids: bytes | None = None
    """A JSON list."""
    seconds: float = 0.0
    lowered_cap: int | None = None
    is_rebuilt: bool = False
    """The client made it from an error that was the model's doing, so no cost came with it."""


@dataclass(slots=True)
class NoReply:
    """A response with status 200 that says why it holds no reply. The client decides what follows from the cause.

    `filtered`: a content filter withheld the reply or a part of it. `broken_off`: the server gave up before the model
    had finished. `malformed_call`: the model wrote a tool call that the server could not parse.
    """

    cause: Literal["filtered", "broken_off", "malformed_call"]
    reason: str
    """In the server's words, such as its finish reason."""
    usage: Usage


@dataclass(frozen=True)
class IncomingRequest:
    """One request that a server of ours has received."""

    model: Any
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    stop: list[str]
    stream: bool
    wants_usage: bool
    options: dict[str, Any]
    """Its other fields, under their Chat Completions names. The server decides which of them it can honour."""


class StreamReader(Protocol):
    """Assembles the events of one streamed reply."""

    ended: bool
    """The last event has come."""

    def add(self, name: bytes, data: bytes) -> bool:
        """Take one event, and return whether the reply grew, which a keep-alive does not. Raises ValueError."""

    def sole_text(self, name: bytes, data: bytes) -> str | None:
        """The text that an event adds, if two such events in a row do the same as one with both of their texts."""

    def body(self) -> dict[str, Any] | None:
        """The body that the same reply or error would have had unstreamed, or None if the stream was cut short."""


class ReplyWriter(Protocol):
    """Writes the reply to one request."""

    def whole(self, reply: Reply) -> bytes:
        """The full body: JSON, or all the events if the request asked for a stream."""


class PieceWriter(ReplyWriter, Protocol):
    """Also streams a reply as it is generated, for the embedded server: `start`, any number of `text`, and `end`."""

    def start(self) -> bytes: ...

    def text(self, piece: str) -> bytes: ...

    def end(self, finish_reason: str | None, usage: Usage) -> bytes: ...


class Dialect(Protocol):
    """The names that a dialect's module defines."""

    PATH: str
    """Where requests are posted, below a base URL that ends in /v1."""

    # The client side.

    CAP_FIELDS: tuple[str, ...]
    """The names that the token cap may go under, the most widely known first."""
    DEFAULT_CAP: int | None
    """The cap to send if none is set, where the API has no unlimited reply."""
    NOT_CARRIED: tuple[str, ...]
    """The sampling keys that it has no field for."""
    amend_reply: Callable[[Completion, OutgoingRequest], None] | None
    """Corrects a reply by what was asked, where the API leaves that to its client."""

    def headers(self, key: str) -> dict[str, str]:
        """The headers that the API needs. `key` is empty if there is none."""

    def sampling_fields(self, sampling: "Sampling") -> dict[str, Any]:
        """The fields that carry all of `sampling` but the cap, the seed and the keys in `NOT_CARRIED`."""

    def optional_fields(self, *, capped: bool, stream: bool) -> list[str]:
        """Fields that some servers refuse. The client sends each until a server does."""

    def write_request(self, request: OutgoingRequest) -> bytes: ...

    def read_reply(self, body: Any) -> Completion | NoReply | None:
        """Read a response's parsed JSON. Returns None for an error or an unknown shape, which the client classifies.

        A reply's finish reason is "length" at the token cap, and None if the server gave none.
        """

    def stream_reader(self) -> StreamReader: ...

    # The server side.

    def read_request(self, body: Any) -> IncomingRequest:
        """Read a request's parsed JSON. Raises UnsupportedRequest if it is malformed."""

    def reply_writer(self, request: IncomingRequest, model: str, reply_id: str, created: int = 0) -> ReplyWriter: ...

    def write_error(
        self, error: BaseException | str, code: str | None = None, *, status: int = 400, stream: bool = False
    ) -> bytes:
        """An error's body, or with `stream` its event."""


def parse_body(data: bytes) -> Any:
    """As `loads`, but a long list of `prompt_token_ids` is left unread, as a `msgspec.Raw`."""
    if (found := _LONG_PROMPT_TOKEN_IDS.search(data)) and (end := data.find(b"]", found.end()) + 1):
        # Anything unexpected, such as a list that stands elsewhere, leaves the whole body to be parsed.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            body = loads(b"%strue%s" % (data[: found.start(1)], data[end:]))
            holder = body if "prompt_token_ids" in body else body["choices"][0]
            if holder["prompt_token_ids"] is True:
                holder["prompt_token_ids"] = msgspec.Raw(data[found.start(1) : end])
                return body
    return loads(data)


def figure(table: Any, key: str) -> float | None:
    """A number in a server's JSON object, or None if there is no believable one."""
    value = table.get(key) if isinstance(table, dict) else None
    return float(value) if isinstance(value, (int, float)) and 0 <= value < 1e15 else None


def count(table: Any, key: str) -> int | None:
    value = table.get(key) if isinstance(table, dict) else None
    return int(value) if isinstance(value, (int, float)) and 0 <= value < 1e15 else None


def message_for(reply: Reply) -> dict[str, Any]:
    """The reply's message as it was received, with the fields that a strict client needs filled in."""
    message: dict[str, Any] = {**without_native(reply.message), "role": "assistant"}
    content = message.get("content")
    message["content"] = None if content is None else text_of(content)
    message.pop("tool_calls", None)
    if calls := reply.tool_calls:
        message["tool_calls"] = [
            {**resent, "function": {**resent["function"], "arguments": call.arguments}}
            for resent, call in zip(reply.as_message()["tool_calls"], calls, strict=True)
        ]
    return message
