"""Puts the chunks of a Chat Completions stream together, into the body that the reply would have had unstreamed."""

from typing import Any, Literal

import msgspec

from evalstream.dialects.base import parse_body
from evalstream.system.json_values import loads

_REPEATED_FIELDS = {"role", "id", "type", "format"}  # whole in each chunk, whereas other strings come in pieces
_TEXT_FIELDS = {"content", "reasoning", "reasoning_content"}
_TEXT_PARTS = ("text", "thinking")  # each keeps its text under the name of its type
_HELD_CHARACTERS = 1000


class _Choice(msgspec.Struct, gc=False):
    delta: dict[str, Any] | None = None
    text: str | None = None
    logprobs: Any = None
    token_ids: Any = None
    finish_reason: Literal[""] | None = None
    native_finish_reason: None = None
    error: None = None
    prompt_token_ids: None = None


class _MiddleChunk(msgspec.Struct, gc=False):
    """A chunk that only makes the reply longer, as nearly all do. It is several times quicker to read than a dict.

    It names each field that `chat.read_reply` reads. A chunk that sets one whose type is None is not of this kind.
    """

    choices: tuple[_Choice]
    usage: Any = None
    error: None = None
    prompt_token_ids: None = None


_read_middle_chunk = msgspec.json.Decoder(_MiddleChunk).decode


class ChatStreamReader:
    reads_text = False
    """A choice's `text` is a piece of the content, as in the text completions API."""

    def __init__(self) -> None:
        self._body: dict[str, Any] = {}
        self._choice: dict[str, Any] = {}
        self._message: dict[str, Any] = {}
        self._held: dict[str, str] = {}
        """The latest text of each field. Adding each token to the message would copy the whole reply for each."""
        self.ended = False

    def add(self, name: bytes, data: bytes) -> bool:
        if name == b"error":
            self._body["error"] = _parse(data) or data.decode(errors="replace") or "an error event"
            return False
        if not self._choice:
            return self._add_any_chunk(data)
        try:
            chunk = _read_middle_chunk(data)
        except (ValueError, RecursionError):
            return self._add_any_chunk(data)
        [choice] = chunk.choices
        if chunk.usage:
            self._body["usage"] = chunk.usage
        if choice.logprobs is not None or choice.token_ids is not None:
            _merge(self._choice, {"logprobs": choice.logprobs, "token_ids": choice.token_ids})
        return self._add_delta(choice.delta, choice.text)

    def sole_text(self, name: bytes, data: bytes) -> str | None:
        try:
            [choice] = _read_middle_chunk(data).choices
        except (ValueError, RecursionError):
            return None
        if name or choice.logprobs or choice.token_ids:
            return None
        if self.reads_text:
            return choice.text
        match [(key, value) for key, value in (choice.delta or {}).items() if value and key != "role"]:
            case [(key, str(text))] if key in _TEXT_FIELDS:
                return text
            case [("tool_calls", [{"function": {"arguments": str(text), **rest}, **call}])]:
                return None if any(rest.values()) or call.keys() - {"index", *_REPEATED_FIELDS} else text
        return None

    def body(self) -> dict[str, Any] | None:
        if "error" in self._body:
            return {"error": self._body["error"]}
        if not self.ended and not self._choice.get("finish_reason"):
            return None
        if not self._choice:
            return self._body
        self._add_held_text()
        message = {"role": "assistant", "content": None, **self._message}
        if isinstance(calls := message.get("tool_calls"), list):
            if len(calls) > 1 and _only_repeats_name(calls[-1], calls[-2]):
                calls.pop()
            for call in calls:
                call.pop("index", None)
        return {**self._body, "choices": [{**self._choice, "message": message}]}

    def _add_any_chunk(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.ended = True
            return False
        if not data or not isinstance(chunk := parse_body(data), dict):
            return False
        if chunk.get("object") == "error":
            chunk = {"error": chunk}
        choices = chunk.pop("choices", None)
        self._body.update({key: value for key, value in chunk.items() if value})
        if not (isinstance(choices, list) and choices and isinstance(choice := choices[0], dict)):
            return False
        self._choice["message"] = self._message
        delta, text = choice.pop("delta", None), choice.pop("text", None)
        for key, value in choice.items():
            if key in ("logprobs", "token_ids"):
                _merge(self._choice, {key: value})
            elif value not in (None, ""):
                self._choice[key] = value
        return self._add_delta(delta, text)

    def _add_delta(self, delta: Any, text: Any) -> bool:
        if self.reads_text and isinstance(text, str):
            delta = {"content": text}
        grew, held = False, self._held
        for key, value in delta.items() if type(delta) is dict else ():
            if type(value) is str and key in _TEXT_FIELDS:
                held[key] = recent = held.get(key, "") + value
                if len(recent) > _HELD_CHARACTERS:
                    self._add_held_text()
            elif value is not None:
                if key in held:
                    self._add_held_text()
                _merge_field(self._message, key, value)
            if value and key != "role":
                grew = True
        return grew

    def _add_held_text(self) -> None:
        for key, text in self._held.items():
            _merge_field(self._message, key, text)
        self._held.clear()


def _merge_field(message: dict[str, Any], key: str, value: Any) -> None:
    if key == "content" and isinstance(value, (str, list)):
        message[key] = _joined(message.get(key), value)
    elif key == "tool_calls" and isinstance(value, list):
        calls = message.setdefault(key, [])
        for piece in (piece for piece in value if isinstance(piece, dict)):
            call = next((call for call in reversed(calls) if _has_index(call, piece.get("index"))), None)
            if call is None or _starts_another_call(call, piece):
                calls.append(call := {})
            _merge(call, piece)
    else:
        _merge(message, {key: value})


def _joined(old: Any, new: Any) -> Any:
    """Content with a further piece. Each is a string or a list of parts, and a stream may switch between the two."""
    if not old or not new:
        return old or new
    if isinstance(old, str) and isinstance(new, str):
        return old + new
    parts, more = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in (old, new))
    for part in more:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in _TEXT_PARTS and isinstance(last := parts[-1], dict) and last.get("type") == kind:
            parts[-1] = {**last, **part, kind: _joined(last.get(kind), part.get(kind))}
        else:
            parts.append(part)
    return parts


def _has_index(call: dict[str, Any], index: Any) -> bool:
    return index is None or call.get("index", index) == index


def _starts_another_call(call: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Whether a piece with this call's index belongs to the next call. Some servers give all one index and no id."""
    if call.get("id") and piece.get("id"):
        return bool(call["id"] != piece["id"])
    (name, arguments), (new_name, _) = _function(call), _function(piece)
    if not (name and new_name):
        return False
    is_whole = not isinstance(arguments, str) or _parse(arguments) is not None
    return is_whole or ("id" in piece and new_name != name)


def _only_repeats_name(call: dict[str, Any], before: dict[str, Any]) -> bool:
    """Whether the last call is just a closing chunk, from a server that names the tool in every chunk."""
    same_place = not call.get("id") and call.get("index") == before.get("index")
    return same_place and _function(call) == (_function(before)[0], "")


def _function(call: dict[str, Any]) -> tuple[Any, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else {}
    return function.get("name"), function.get("arguments", "")


def _parse(text: str | bytes) -> Any:
    try:
        return loads(text)
    except ValueError:
        return None


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Add a chunk's piece to what has come so far: strings are joined, and lists and objects are merged."""
    for key, value in piece.items():
        old = whole.get(key)
        if value is None or (old and value == ""):
            continue
        if isinstance(value, dict):
            whole[key] = old if isinstance(old, dict) else {}
            _merge(whole[key], value)
        elif isinstance(value, list):
            whole[key] = items = old if isinstance(old, list) else []
            for item in value:
                if (started := _continued_item(items, item)) is None:
                    items.append(item)
                else:
                    _merge(started, item)
        elif isinstance(value, str) and isinstance(old, str) and old:
            if key not in _REPEATED_FIELDS and not (key == "name" and value == old):
                whole[key] = old + value
        else:
            whole[key] = value


def _continued_item(items: list[Any], piece: Any) -> dict[str, Any] | None:
    """The reasoning block that this piece continues."""
    if not isinstance(piece, dict) or "index" not in piece:
        return None
    for item in reversed(items):
        if isinstance(item, dict) and item.get("index") == piece["index"]:
            differs = any(piece.get(key) and item.get(key) and piece[key] != item[key] for key in ("id", "type"))
            return None if differs else item
    return None
