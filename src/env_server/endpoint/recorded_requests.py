"""Recognises a program's requests on a replay, although it puts the date, paths and command output in them. Pure.

Each request is recorded among the episode's results, which hold for one version of its task. One that is recognised
is replaced by the recorded one, so the orchestrator replays its turn by the usual exact hash.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalstream.dialects.translation import text_and_calls
from evalstream.limits import TOOL_OUTPUT_BYTES
from evalstream.system.json_values import digest, dumps, loads

Json = Mapping[str, Any]

_NAMES_IN_DATES = (
    "Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun|Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?"
    "|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?"
)
_DATE = re.compile(
    rf"\b(?:(?:{_NAMES_IN_DATES})(?:day)?,? +)+\d+\b(?:,? \d{{4}})?"
    r"|\d{4}-\d\d-\d\dT?|\b\d\d?/\d\d?/\d{4}|\d\d?:\d\d(?::[\d.]+)?(?: [A-Z]+ \d{4})?|\b1\d{9}[\d.]*"
)
_MACHINE_MADE = re.compile(r"[\d/]")  # a number, an id or a path


@dataclass(eq=False)
class _Message:
    """A message, linked to those before it in its prompt."""

    id: str
    before: "_Message | None"
    value: Json
    shape: str
    """A digest of the roles and replies up to here."""
    opening_end: "_Message | None"
    """The last message before the prompt's first reply, once there is a reply."""

    def prompt(self) -> list["_Message"]:
        found = [self]
        while found[-1].before:
            found.append(found[-1].before)
        return found[::-1]

    @property
    def opening(self) -> "_Message":
        return self.opening_end or self

    @cached_property
    def text(self) -> str:
        return "\n".join(_strings(self.value.get("content")))

    @cached_property
    def words(self) -> Counter[str]:
        return Counter(_DATE.sub(" ", self.text).split())

    @cached_property
    def dates(self) -> Counter[str]:
        """Only a user's, which may be what tells one sub-agent's task from another's."""
        return Counter(_DATE.findall(self.text) if self.value["role"] == "user" else ())


@dataclass(eq=False)
class _Request:
    last: _Message
    tools: bytes
    kind: str
    """A digest of its tools' names and its options."""
    is_used: bool = False


class RecordedRequests:
    def __init__(self, name: str, recorded: Mapping[str, bytes], record: Callable[[str, bytes], None]) -> None:
        self.count = 0
        """How many requests the program has made."""
        self._name = name
        self._record = record
        self._stored = {
            key.removeprefix(f"{name}:"): value for key, value in recorded.items() if key.startswith(f"{name}:")
        }
        self._messages: dict[str, _Message] = {}
        self._requests: list[_Request] = []
        self._replacements: dict[_Message, _Message] = {}
        self._tool_replacements: dict[bytes, bytes] = {}
        self._replies: list[str] = []
        while entry := self._stored.get(f"request:{len(self._requests)}"):
            last, tools, kind = loads(entry)
            self._requests.append(_Request(self._load(last), self._stored[tools], kind))

    def note(self, reply: Json) -> None:
        self._replies.extend(_strings(text_and_calls(reply)))

    def settle(self, messages: Sequence[Json], tools: bytes, options: bytes) -> tuple[list[Json], bytes]:
        """The messages and tools to send: a recorded request's, or these with what is recognised of them replaced."""
        self.count += 1
        live = sent = None
        for message in messages:
            live = self._link(live, message)
            sent = self._replacements.get(live) or (live if sent is live.before else self._link(sent, message))
        assert live and sent
        kind = digest([sorted(tool.get("function", {}).get("name", "") for tool in loads(tools)), options.hex()])
        request = _Request(sent, self._tool_replacements.get(tools, tools), kind)
        if recorded := self._recognise(request):
            request = recorded
            self._replacements.update(zip(live.prompt(), request.last.prompt(), strict=True))
            self._tool_replacements[tools] = request.tools
        else:
            self._store(request)
        request.is_used = True
        return [message.value for message in request.last.prompt()], request.tools

    def _recognise(self, request: _Request) -> _Request | None:
        last = request.last
        alike = [other for other in self._requests if (other.last.shape, other.kind) == (last.shape, request.kind)]
        unused = [other for other in alike if not other.is_used]
        if not unused:
            return None
        if exact := next((other for other in unused if other.last is last), None):
            return exact
        # Sub-agents may get equal replies, so a request also has to belong to the closest of all the conversations.
        openings = {other.last.opening for other in self._requests if other.last.opening.shape == last.opening.shape}
        own = _closest(last.opening, openings)
        closest = _closest(last, {other.last for other in alike if other.last.opening in own})
        if not closest or any(_distance(closest[0], other)[0] for other in closest):
            return None
        found = next((other for other in unused if other.last in closest), None)
        return found if found and self._has_same_task(last.opening, found.last.opening) else None

    def _has_same_task(self, opening: _Message, recorded: _Message) -> bool:
        """Whether the user's messages differ only in dates, numbers and paths, and not in what the model wrote."""
        for new, old in zip(opening.prompt(), recorded.prompt(), strict=True):
            if new.value["role"] != "user":
                continue
            if not all(map(_MACHINE_MADE.search, _differing(new.words, old.words))):
                return False
            if any((said in new.text) != (said in old.text) for said in self._replies if " " in said):
                return False
        return True

    def _link(self, before: _Message | None, value: Json) -> _Message:
        name = digest([before and before.id, value])
        if name not in self._messages:
            is_reply = value["role"] == "assistant"
            shape = digest([before and before.shape, value["role"], is_reply and text_and_calls(value)])
            opening_end = before and (before.opening if is_reply else before.opening_end)
            self._messages[name] = _Message(name, before, value, shape, opening_end)
        return self._messages[name]

    def _load(self, name: str) -> _Message:
        missing, at = [], name
        while at and at not in self._messages:
            at, value = loads(self._stored[at])
            missing.append(value)
        message = self._messages.get(at)
        for value in reversed(missing):
            message = self._link(message, value)
        assert message is not None
        return message

    def _store(self, request: _Request) -> None:
        """Record what is new in a request, and the request last. A huge one is left to be matched exactly."""
        new = (message for message in request.last.prompt() if message.id not in self._stored)
        parts = {message.id: dumps([message.before and message.before.id, message.value]) for message in new}
        parts[tools := digest(request.tools.hex())] = request.tools
        parts[f"request:{len(self._requests)}"] = dumps([request.last.id, tools, request.kind])
        if max(map(len, parts.values())) <= TOOL_OUTPUT_BYTES:
            self._requests.append(request)
            for name, value in parts.items():
                if name not in self._stored:
                    self._stored[name] = value
                    self._record(f"{self._name}:{name}", value)


def _closest(message: _Message, others: set[_Message]) -> list[_Message]:
    distances = {other: _distance(message, other) for other in others}
    least = min(distances.values(), default=None)
    return [other for other, distance in distances.items() if distance == least]


def _distance(one: _Message, other: _Message) -> tuple[int, int]:
    """How many words differ between two prompts of one shape, and how many dates."""
    pairs = [(a, b) for a, b in zip(one.prompt(), other.prompt(), strict=True) if a is not b]
    words = sum(_differing(a.words, b.words).total() for a, b in pairs)
    return words, sum(_differing(a.dates, b.dates).total() for a, b in pairs)


def _differing(one: Counter[str], other: Counter[str]) -> Counter[str]:
    return (one - other) + (other - one)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
