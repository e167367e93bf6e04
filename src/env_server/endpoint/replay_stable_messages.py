"""Makes the messages that foreign code sends the same on a replay as they were at first. Pure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalstream.dialects.base import message_for
from evalstream.dialects.translation import text_and_calls
from evalstream.limits import TOOL_OUTPUT_BYTES
from evalstream.messages import NATIVE, Reply
from evalstream.system.json_values import digest, dumps, loads

_ADDED_BY_CLIENTS = ("index", "parsed_arguments")


class History:
    def __init__(self, name: str, recorded: Mapping[str, bytes], record: Callable[[str, bytes], None] | None) -> None:
        """Without `record`, tool results are left as they come."""
        self._name = name
        self._recorded = recorded
        self._record = record
        self._replies: dict[str, Mapping[str, Any]] = {}
        self._by_text_and_calls: dict[str, Mapping[str, Any]] = {}
        self._has_native = False
        self._call_ids: set[str] = set()
        self._results: dict[str, dict[str, Any]] = {}

    def note(self, reply: Reply, prompt: Sequence[Mapping[str, Any]] = ()) -> None:
        """Remember the reply to a prompt, to recognise it and its tool calls in later requests."""
        self._replies[digest(_bare(message_for(reply)))] = reply.as_message()
        for key in _loose_keys(reply.as_message(), prompt):
            self._by_text_and_calls.setdefault(key, reply.as_message())
        self._has_native |= NATIVE in reply.message
        self._call_ids.update(call.id for call in reply.tool_calls)

    def steady(self, messages: Sequence[Mapping[str, Any]], translated: bool = False) -> list[Mapping[str, Any]]:
        """Put unedited replies back in their recorded form, and give tool results the text that was recorded.

        Where the agent's messages are `translated` from another dialect, or the model's replies were, a reply is known
        by its text and calls alone. That is how its signed reasoning gets back to the model.
        """
        steadied: list[Mapping[str, Any]] = []
        place = self._name
        for message in messages:
            if message["role"] == "assistant" and (translated or self._has_native):
                message = next(filter(None, map(self._by_text_and_calls.get, _loose_keys(message, steadied))), message)
            elif message["role"] == "assistant":
                message = self._replies.get(digest(_bare(message)), message)
            elif message["role"] == "tool" and str(message.get("tool_call_id")) in self._call_ids:
                at = digest([place, message["tool_call_id"]])
                message = {**message, "content": self._first_result(at, message.get("content"))}
            steadied.append(message)
            place = digest([place, message])
        return steadied

    def _first_result(self, place: str, content: Any) -> Any:
        if self._record is None:
            return content
        # One place can hold several texts, as when an agent shortens old results: they match up in order.
        seen, text = self._results.setdefault(place, {}), digest(content)
        if text not in seen:
            name = f"endpoint:{place}:{len(seen)}"
            if (recorded := self._recorded.get(name)) is not None:
                content = loads(recorded)
            elif len(value := dumps(content)) <= TOOL_OUTPUT_BYTES:
                self._record(name, value)
            seen[text] = content
        return seen[text]


def _loose_keys(reply: Mapping[str, Any], prompt: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """Keys for a reply where it was given, and anywhere. Replies with the same text may differ in their reasoning."""
    said = digest(text_and_calls(reply))
    return digest([said, len(prompt), prompt[-1:]]), said


def _bare(value: Any) -> Any:
    """Remove the empty and derived fields that client libraries add to a message or drop from it."""
    if isinstance(value, Mapping):
        kept = (key for key, item in value.items() if item not in (None, "", []) and key not in _ADDED_BY_CLIENTS)
        return {key: _bare(value[key]) for key in kept}
    return [_bare(item) for item in value] if isinstance(value, list) else value
