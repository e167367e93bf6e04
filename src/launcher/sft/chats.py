"""Chat-format training data: reading it, and choosing the tokens to learn from."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalstream.errors import ConfigError, explain_os_errors, nearest
from evalstream.system.json_values import loads
from evalstream.system.text import read_text

Messages = list[dict[str, Any]]

_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")


@dataclass
class Chat:
    messages: Messages
    tools: list[Any] | None
    line: int = field(repr=False, compare=False)


def read_chats(path: Path) -> list[Chat]:
    with explain_os_errors(f"cannot read {path}"):
        text = read_text(path)
    chats = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            chats += [_chat(line, number)] if line.strip() else []
        except ValueError as error:
            raise ConfigError(f"{path}, line {number}: {error}") from None
    if not chats:
        raise ConfigError(f"{path} holds no chats")
    return chats


def _chat(line: str, number: int) -> Chat:
    try:
        row = loads(line)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error}); the file should hold one object a line") from None
    messages = row.get("messages") if isinstance(row, dict) else None
    if not isinstance(messages, list) or not all(isinstance(one, dict) and "role" in one for one in messages):
        raise ValueError('it should be like {"messages": [{"role": "user", "content": "..."}, ...]}')
    for role in (message["role"] for message in messages if message["role"] not in _ROLES):
        raise ValueError(f"there is no role {role!r:.40}; {nearest(str(role), _ROLES)}")  # it would not be learnt
    if not any(message["role"] == "assistant" for message in messages[1:]):
        raise ValueError("it has no assistant reply to learn from")
    tools = loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
    if not isinstance(tools, list | None):
        raise ValueError("`tools` should be a list")
    return Chat([_for_templates(message) for message in messages], tools or None, number)


def _for_templates(message: dict[str, Any]) -> dict[str, Any]:
    """Chat templates take text, and arguments as an object, where the API has null, parts and JSON text."""
    content = message.get("content")
    if not isinstance(content, str | list | None):
        raise ValueError(f"a message's content should be text, not {content!r:.40}")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("the built-in trainer takes text only")
        content = "".join(part["text"] for part in content)
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        with contextlib.suppress(ValueError, TypeError, KeyError):
            call["function"]["arguments"] = loads(call["function"]["arguments"])
    return {key: value for key, value in message.items() if value is not None} | {"content": content or ""}


def examples(messages: Messages, tokenize: Callable[[Messages, bool], list[int]]) -> Iterator[dict[str, list[int]]]:
    """Only replies are learnt, each after just the prompt that it would have at inference.

    `tokenize` is told whether to open a reply. A chat is one example, unless its template rewrites earlier turns.
    """
    ids: list[int] = []
    mask: list[int] = []
    for index, message in enumerate(messages):
        if index == 0 or message["role"] != "assistant":
            continue
        prompt, whole = tokenize(messages[:index], True), tokenize(messages[: index + 1], False)
        without_calls = {key: value for key, value in message.items() if key != "tool_calls"}
        if message.get("tool_calls") and tokenize([*messages[:index], without_calls], False) == whole:
            raise ValueError("it leaves tool calls out, so the model would learn to reply without them")
        differing = (at for at, (one, other) in enumerate(zip(prompt, whole, strict=False)) if one != other)
        shared = next(differing, min(len(prompt), len(whole)))
        if whole[: len(ids)] != ids or shared < len(ids):
            yield {"input_ids": ids, "completion_mask": mask}
            mask = []
        ids, mask = whole, mask + [0] * (shared - len(mask)) + [1] * (len(whole) - shared)
    yield {"input_ids": ids, "completion_mask": mask}
