"""Reading what a server answered, whole or as server-sent events. Pure."""

import math
from dataclasses import dataclass
from typing import Any

from evalstream.config.client import Prices
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import loads

_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")
_WHOLE_FIELDS = {"role", "id", "type", "format"}  # repeated in each chunk, where other strings come in pieces


@dataclass(slots=True)
class Completion:
    reply: Reply
    usage: Usage
    prompt_token_ids: list[int] | None = None
    seconds: float = 0.0
    lowered_cap: int | None = None


def read_completion(body: Any, prices: Prices | None) -> Completion | None:
    """None unless the body holds a reply."""
    choices = body.get("choices") if isinstance(body, dict) else None
    choice = choices[0] if isinstance(choices, list) and choices else None
    if not isinstance(choice, dict) or not isinstance(choice.get("message"), dict):
        return None
    finish = choice.get("finish_reason")
    # A generation that the server broke off is its failure, and not the model's answer.
    if body.get("error") or choice.get("error") or finish in _BROKEN_OFF:
        return None
    if finish is None and all(value is None for key, value in choice["message"].items() if key != "role"):
        return None
    reply = Reply(
        choice["message"],
        None if finish is None else str(finish),
        choice.get("logprobs"),
        choice.get("token_ids"),
    )
    ids = body.get("prompt_token_ids") or choice.get("prompt_token_ids")
    return Completion(reply, _usage(body.get("usage"), prices), ids if isinstance(ids, list) else None)


def _usage(given: Any, prices: Prices | None) -> Usage:
    if not isinstance(given, dict):
        return Usage()
    usage = Usage(
        _count(given, "prompt_tokens"),
        _count(given, "completion_tokens"),
        _count(given.get("completion_tokens_details"), "reasoning_tokens"),
        _count(given.get("prompt_tokens_details"), "cached_tokens"),
    )
    if prices and usage.prompt_tokens is not None and usage.completion_tokens is not None:
        cached = (usage.cached_tokens or 0) if prices.cached_input is not None else 0
        prompt = (usage.prompt_tokens - cached) * prices.input + cached * (prices.cached_input or 0)
        usage.cost = (prompt + usage.completion_tokens * prices.output) / 1e6
    elif isinstance(cost := given.get("cost"), int | float) and 0 <= cost < math.inf:
        usage.cost = float(cost)
    return usage


def _count(table: Any, key: str) -> int | None:
    value = table.get(key) if isinstance(table, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e15 else None


class EventStream:
    """Puts the chunks of a streamed reply together into the body that a whole one would have had."""

    def __init__(self) -> None:
        self._unfinished = self._event = b""
        self._body: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self.ended = False

    def feed(self, data: bytes) -> bool:
        """Returns whether the reply grew, which a keep-alive does not make it do. Raises ValueError."""
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        grew = False
        for line in lines:
            field, _, value = (part.strip() for part in line.partition(b":"))
            if field in (b"event", b""):  # a blank line ends an event
                self._event = value
            elif field == b"error" or (field == b"data" and self._event == b"error"):
                self._body["error"] = value.decode(errors="replace") or "an error event"
            elif field == b"data" and value == b"[DONE]":
                self.ended = True
            elif field == b"data" and value and isinstance(chunk := loads(value), dict):
                grew |= self._absorb({"error": chunk} if chunk.get("object") == "error" else chunk)
        return grew

    def body(self) -> dict[str, Any] | None:
        """None if the stream was cut short."""
        self.feed(b"\n")
        if "error" not in self._body and not self.ended and self._choice.get("finish_reason") is None:
            return None
        if not self._choice:
            return self._body
        message = {"role": "assistant", "content": None, **self._choice.pop("delta", {})}
        for call in message.get("tool_calls") or ():
            call.pop("index", None)
        return {**self._body, "choices": [{**self._choice, "message": message}]}

    def _absorb(self, chunk: dict[str, Any]) -> bool:
        self._body.update({key: value for key, value in chunk.items() if value and key != "choices"})
        choices = chunk.get("choices")
        if isinstance(choices, list) and choices and isinstance(choice := choices[0], dict):
            for key, value in choice.items():
                if key in ("delta", "logprobs", "token_ids"):
                    _grow(self._choice, {key: value})
                elif value is not None:
                    self._choice[key] = value
            delta = choice.get("delta")
            return isinstance(delta, dict) and any(value for key, value in delta.items() if key != "role")
        return False


def _grow(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        old = whole.get(key)
        if value is None:
            continue
        if isinstance(value, dict):
            whole[key] = old if isinstance(old, dict) else {}
            _grow(whole[key], value)
        elif isinstance(value, list):
            whole[key] = items = old if isinstance(old, list) else []
            for item in value:
                if (started := _same_item(items, item)) is None:
                    items.append(item)
                else:
                    _grow(started, item)
        elif isinstance(value, str) and isinstance(old, str) and old:
            if key not in _WHOLE_FIELDS and not (key == "name" and value == old):
                whole[key] = old + value
        else:
            whole[key] = value


def _same_item(items: list[Any], piece: Any) -> dict[str, Any] | None:
    """The tool call or reasoning block that this piece continues."""
    if not isinstance(piece, dict) or "index" not in piece:
        return None
    for item in reversed(items):
        if isinstance(item, dict) and item.get("index") == piece["index"]:
            differs = any(piece.get(key) and item.get(key) and piece[key] != item[key] for key in ("id", "type"))
            return None if differs else item
    return None
