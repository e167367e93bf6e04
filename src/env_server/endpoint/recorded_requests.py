"""Recognises a program's requests on a replay, although it puts the date, paths and command output in them. Pure.

Each request is recorded among the episode's results, which hold for one version of its task. One that is recognised
is replaced by the recorded one, so the orchestrator replays its turn by the usual exact hash.

A prompt's *opening* is all that comes before the model's first reply. It says which conversation this is, so it has to
equal the recorded one, but for the parts that `run_specific_text` finds. What follows the replies may differ freely.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from env_server.endpoint import run_specific_text
from evalstream.dialects.translation import text_and_calls
from evalstream.errors import EpisodeError
from evalstream.limits import TOOL_OUTPUT_BYTES
from evalstream.system.json_values import digest, dumps, loads
from evalstream.system.nested import strings_in

Json = Mapping[str, Any]
_Distance = tuple[int, int]
"""How far a request is from a recorded one, in the opening and after it."""
_SAME: _Distance = (0, 0)


class ReplayMismatch(EpisodeError):
    def __init__(self) -> None:
        super().__init__(
            "on this replay, one of the agent's requests was taken for a recorded one that a later request fits "
            "better. The episode is not scored, and its next try replays only requests that are exactly as recorded."
        )


@dataclass(eq=False)
class _Message:
    """A message, linked to those before it in its prompt."""

    id: str
    before: "_Message | None"
    value: Json
    shape: str
    """A digest of the roles and replies up to here."""

    def prompt(self) -> list["_Message"]:
        found = [self]
        while found[-1].before:
            found.append(found[-1].before)
        return found[::-1]

    @cached_property
    def text(self) -> str:
        return "\n".join(strings_in([self.value.get("name"), self.value.get("content")]))

    @cached_property
    def word_pairs(self) -> Counter[tuple[str, str]]:
        return Counter(itertools.pairwise(["", *self.text.split(), ""]))


@dataclass(eq=False)
class _Request:
    last: _Message
    tools: bytes
    kind: str
    """A digest of its tools' names and its options."""
    taken_at: _Distance | None = None
    """How far from it the request was that it has stood for in this run."""


class RecordedRequests:
    def __init__(
        self,
        name: str,
        recorded: Mapping[str, bytes],
        record: Callable[[str, bytes], None],
        task: str,
        places: Sequence[str],
    ) -> None:
        """`task` is the program's input. `places` say where it runs this time, as its folder does."""
        self.count = 0
        """How many requests the program has made."""
        while f"{name}:mismatch" in recorded:
            name += "+"
        self._name = name
        self._record = record
        self._stored = {
            key.removeprefix(f"{name}:"): value for key, value in recorded.items() if key.startswith(f"{name}:")
        }
        self._messages: dict[str, _Message] = {}
        self._requests: list[_Request] = []
        self._replacements: dict[_Message, _Message] = {}
        self._tool_replacements: dict[bytes, bytes] = {}
        self._asked: set[_Message] = set()
        self._replies: set[str] = set()
        self._said = [task]
        while entry := self._stored.get(f"request:{len(self._requests)}"):
            last, tools, kind = loads(entry)
            self._requests.append(_Request(self._load(last), self._stored[tools], kind))
        self._keep({f"places:{digest(places)}": dumps(places)})
        runs = [set(loads(value)) for key, value in self._stored.items() if key.startswith("places:")]
        self._changed_places = set.union(*runs) - set.intersection(*runs)

    def note(self, reply: Json) -> None:
        self._replies.add(digest(said := text_and_calls(reply)))
        self._said.extend(strings_in(said))

    def settle(self, messages: Sequence[Json], tools: bytes, options: bytes) -> tuple[list[Json], bytes]:
        """The messages and tools to send: a recorded request's, or these with what is recognised of them replaced.

        Raises ReplayMismatch if this request shows that an earlier one was wrongly recognised.
        """
        self.count += 1
        live = sent = None
        for message in messages:
            live = self._link(live, message)
            sent = self._replacements.get(live) or (live if sent is live.before else self._link(sent, message))
        assert live and sent
        kind = digest([sorted(tool.get("function", {}).get("name", "") for tool in loads(tools)), options.hex()])
        request = _Request(sent, self._tool_replacements.get(tools, tools), kind, _SAME)
        if recorded := self._recognise(request, live):
            request = recorded
            self._replacements.update(zip(live.prompt(), request.last.prompt(), strict=True))
            self._tool_replacements[tools] = request.tools
        else:
            self._store(request)
        self._asked.add(live)
        return [message.value for message in request.last.prompt()], request.tools

    def _recognise(self, request: _Request, live: _Message) -> _Request | None:
        """Take the recorded request that is closest to this one, unless it is taken or another is as close."""
        alike = [one for one in self._requests if (one.last.shape, one.kind) == (request.last.shape, request.kind)]
        if all(one.taken_at == _SAME for one in alike):
            return None
        opening = list(itertools.takewhile(lambda message: not self._is_reply(message), live.prompt()))
        rest = request.last.prompt()[len(opening) :]
        ends = {one: one.last.prompt()[len(opening) - 1] for one in alike}
        # Sub-agents may get equal replies, so conversations that were recorded less far compete too.
        others = {*ends.values(), *(one.last for one in self._requests if one.last.shape == opening[-1].shape)}
        apart = {end: count for end in others if (count := self._changes(opening, end.prompt())) is not None}
        nearest = min(apart.values(), default=0)
        distances = {
            one: (nearest, _distance(rest, recorded))
            for one, end in ends.items()
            if apart.get(end) == nearest and self._relays_the_same(rest, recorded := one.last.prompt()[len(opening) :])
        }
        least = min(distances.values(), default=_SAME)
        closest = [one for one, distance in distances.items() if distance == least]
        if len({tuple(_said_to_model(one.last)) for one in closest}) != 1:
            return None
        if found := next((one for one in closest if one.taken_at is None), None):
            found.taken_at = least
        elif live not in self._asked and all(one.taken_at and least < one.taken_at for one in closest):
            self._keep({"mismatch": b"true"})
            raise ReplayMismatch
        return found

    def _is_reply(self, message: _Message) -> bool:
        """Whether the model wrote this message, unlike an example's answer that the program put in the prompt."""
        if message.value["role"] != "assistant" or message.before is None:
            return False
        return message.before in self._asked or digest(text_and_calls(message.value)) in self._replies

    def _changes(self, opening: Sequence[_Message], recorded: Sequence[_Message]) -> int | None:
        """How many run-specific parts differ between two openings, or None if anything else does."""
        count = 0
        for new, old in _unequal(opening, recorded):
            pattern = run_specific_text.pattern(new.value["role"], self._changed_places)
            now, then = pattern.split(new.text), pattern.split(old.text)
            if now[::2] != then[::2]:
                return None
            changed = [part for part, was in zip(now, then, strict=True) if part != was]
            # A date or id that the task or the model gave is what this request is about.
            if any(part in said for part in set(changed) - self._changed_places for said in self._said):
                return None
            count += len(changed)
        return count

    def _relays_the_same(self, messages: Sequence[_Message], recorded: Sequence[_Message]) -> bool:
        """Whether both pass on the same words of the model's, as when it instructs a sub-agent that shares its past."""
        pairs = [(new.text, old.text) for new, old in _unequal(messages, recorded) if new.value["role"] == "user"]
        return all((said in new) == (said in old) for new, old in pairs for said in self._said if " " in said)

    def _link(self, before: _Message | None, value: Json) -> _Message:
        name = digest([before and before.id, value])
        if name not in self._messages:
            reply = value["role"] == "assistant" and text_and_calls(value)
            self._messages[name] = _Message(
                name, before, value, digest([before and before.shape, value["role"], reply])
            )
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
            self._keep(parts)

    def _keep(self, parts: Mapping[str, bytes]) -> None:
        for name, value in parts.items():
            if name not in self._stored:
                self._stored[name] = value
                self._record(f"{self._name}:{name}", value)


def _unequal(one: Sequence[_Message], other: Sequence[_Message]) -> Iterable[tuple[_Message, _Message]]:
    return ((a, b) for a, b in zip(one, other, strict=True) if a is not b and a.text != b.text)


def _distance(one: Sequence[_Message], other: Sequence[_Message]) -> int:
    """How many pairs of neighbouring words differ."""
    return sum(((a.word_pairs - b.word_pairs) + (b.word_pairs - a.word_pairs)).total() for a, b in _unequal(one, other))


def _said_to_model(last: _Message) -> Iterator[str]:
    """A prompt's text, but for the system's, in which equal requests may state different times."""
    return (message.text for message in last.prompt() if message.value["role"] not in ("system", "developer"))
