"""What the dialects share whose messages are not in the Chat Completions shape."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from evalstream.dialects.base import UnsupportedRequest
from evalstream.messages import NATIVE, Reply, parse_arguments, text_of

Json = dict[str, Any]

WRONG_SHAPE = (KeyError, IndexError, TypeError, AttributeError)
"""What reading JSON raises when it is not shaped as its API says."""

# An error in a stream comes after the status 200. These would have had another, and no retry mends most of them.
_STATUSES = {
    "invalid_request_error": 400, "context_length_exceeded": 400, "invalid_prompt": 400, "authentication_error": 401,
    "billing_error": 402, "rate_limit_error": 429, "rate_limit_exceeded": 429,
}  # fmt: skip


@contextlib.contextmanager
def checking_shape(what: str) -> Iterator[None]:
    try:
        yield
    except WRONG_SHAPE as error:
        problem = f"the field {error} is missing" if isinstance(error, KeyError) else str(error)
        raise UnsupportedRequest(f"{what} is malformed: {problem}") from None


def cannot_serve(what: str) -> UnsupportedRequest:
    return UnsupportedRequest(f"the endpoint cannot serve {what:.200}: only the API's own hosted service can")


def is_error(event: Json) -> bool:
    # llama.cpp's has a code and a message, under a type of its own.
    return event.get("type") == "error" or bool(event.get("error")) or {"code", "message"} <= event.keys()


def error_body(event: Json) -> Json:
    """The body for an error that came in a stream, with the status that it would have had by itself."""
    error = event.get("error") or event
    names = (error.get("code"), error.get("type")) if isinstance(error, dict) else ()
    return present({"error": error, "status": next(filter(None, (_STATUSES.get(str(name)) for name in names)), None)})


def present(fields: Mapping[str, Any]) -> Json:
    """The fields that are not null."""
    return {name: value for name, value in fields.items() if value is not None}


def function_tool(name: str, description: str | None, parameters: Any, strict: bool | None = None) -> Json:
    function = {"name": name, "description": description, "parameters": parameters, "strict": strict or None}
    return {"type": "function", "function": present(function)}


def assistant_message(text: str | None, reasoning: Sequence[str], calls: Sequence[tuple[str, str, str]]) -> Json:
    """`calls` are each an id, a name and arguments."""
    message: Json = {"role": "assistant", "content": text}
    if any(reasoning):
        message["reasoning_content"] = "\n\n".join(filter(None, reasoning))
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in calls
        ]
    return message


def text_and_calls(message: Mapping[str, Any]) -> list[Any]:
    """The part of an assistant message that every dialect carries."""
    calls = Reply(dict(message)).tool_calls
    return [text_of(message.get("content")), [[call.id, call.name, parse_arguments(call) or {}] for call in calls]]


def native_form(message: Json, api: str, read: Callable[[list[Json]], Json]) -> list[Json] | None:
    """The blocks or items in which `api` gave this assistant message, unless its text or calls were edited since."""
    native: list[Json] | None = message.get(NATIVE, {}).get(api)
    return native if native and text_and_calls(read(native)) == text_and_calls(message) else None


def first_stop(text: str, stops: Sequence[str]) -> str | None:
    """The stop sequence that comes first in the text, if any does."""
    return min((stop for stop in stops if stop and stop in text), key=text.index, default=None)


def cut_at_stop(reply: Reply, stops: Sequence[str]) -> Reply:
    """The reply as a server would have ended it, had it been sent these stop sequences."""
    text = reply.message["content"] or ""
    if not (found := first_stop(text, stops)):
        return reply
    return Reply(assistant_message(text[: text.index(found)], [reply.message.get("reasoning_content", "")], []), "stop")


def content_from(parts: list[Json]) -> str | list[Json]:
    """Content parts as one string if they are all text, since some servers take nothing else."""
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def with_one_system(messages: list[Json]) -> list[Json]:
    """Join the opening system and developer messages, and make later ones the user's, which every model takes."""
    is_system = [message["role"] in ("system", "developer") for message in messages]
    opening = [*is_system, False].index(False)
    text = "\n\n".join(filter(None, (text_of(message.get("content")) for message in messages[:opening])))
    rest = [{**one, "role": "user"} if system else one for one, system in zip(messages, is_system, strict=True)]
    return [{"role": "system", "content": text}] * bool(text) + rest[opening:]


def for_any_model(messages: list[Json]) -> list[Json]:
    """Rearrange an agent's messages where its API allows more than Chat Completions servers do."""
    arranged: list[Json] = []
    for are_results, group in itertools.groupby(with_one_system(messages), lambda message: message["role"] == "tool"):
        attached = []  # a tool's result holds only text, so its images follow in a message of the user's
        for message in group:
            if are_results and isinstance(parts := message["content"], list):
                attached += [part for part in parts if part["type"] != "text"]
                message = {**message, "content": text_of(parts)}
            arranged.append(message)
        if attached:
            arranged.append({"role": "user", "content": attached})
    if not arranged:
        raise UnsupportedRequest("the request holds no message")
    return arranged
