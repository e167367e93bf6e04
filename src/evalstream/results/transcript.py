"""Rebuilds an episode's model calls from its records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from evalstream.messages import Message, Reply, Usage, decode_reply
from evalstream.store.images import images_of
from evalstream.store.records import EpisodeKey, Failure, OfEpisode, Outcome, Pending, Rejection, Result, Start, Turn

_read = msgspec.json.decode
_TOOL_RESULT = re.compile(r"tool:(.+):([0-9]+)")


@dataclass
class Call:
    """One model call as it was recorded. Its prompt is stored as a change to its parent's."""

    id: str
    seat: str
    trace: int
    kept: int
    """How many messages it kept from its parent."""
    new: list[Message]
    tools: list[dict[str, Any]]
    reply: Reply | None
    """None while the call is pending."""
    at: float
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    rejected: bool = False
    parent: "Call | None" = field(default=None, repr=False, compare=False)
    results: dict[int, dict[str, Any]] = field(default_factory=dict)
    """What came of the reply's tool calls, by position: `ok`, and the `content` or the `limit` that was hit."""

    def prompt(self) -> list[Message]:
        """Every message that the model was sent."""
        ancestry: list[Call] = [self]
        while ancestry[-1].parent is not None:
            ancestry.append(ancestry[-1].parent)
        messages: list[Message] = []
        for call in reversed(ancestry):
            if call.parent is not None and call.parent.reply is not None:
                messages.append(call.parent.reply.as_message())
            messages[call.kept :] = call.new
        return messages


@dataclass
class Transcript:
    key: EpisodeKey
    outcome: Outcome | None
    """None while the episode is unfinished, or being played again."""
    calls: list[Call]
    """The calls that the outcome used; without an outcome, all so far."""
    failures: list[Failure]
    unanswered: list[Call] = field(default_factory=list)
    """Requests that were still waiting when the outcome came, such as the one that an error is about."""
    damaged: bool = False
    """A call's line could not be read, so a conversation is missing or lacks its start; or an image could not."""


def build_transcript(key: EpisodeKey, records: Sequence[OfEpisode]) -> Transcript:
    calls: dict[str, Call] = {}
    current: dict[str, None] = {}  # the calls made for the latest version of the task and the weights
    orphans: set[str] = set()
    outcome, version = None, None
    for record in records:
        if isinstance(record, Start):
            same = version == (record.digest, record.weights)
            current = {id: None for id in current if same and calls[id].reply is not None}
            outcome, version = None, (record.digest, record.weights)
        elif isinstance(record, Turn | Pending):
            calls[record.id] = _call(record, calls.get(record.parent or ""))
            if record.parent and (record.parent not in calls or record.parent in orphans):
                orphans.add(record.id)
            current[record.id] = None
            ancestor = calls[record.id].parent
            while ancestor is not None and ancestor.id not in current:  # replayed from an earlier version
                current = {ancestor.id: None, **current}
                ancestor = ancestor.parent
        elif isinstance(record, Rejection) and record.turn in calls:
            calls[record.turn].rejected = True
        elif isinstance(record, Result) and (named := _TOOL_RESULT.fullmatch(record.name)):
            if named[1] in calls and isinstance(result := _read(record.value), dict):
                calls[named[1]].results[int(named[2])] = result
        elif isinstance(record, Outcome):
            outcome = record
    shown = [calls[id] for id in (outcome.turns if outcome else current) if id in calls]
    unanswered = [calls[id] for id in current if calls[id].reply is None] if outcome else []
    lost = outcome is not None and any(id not in calls or calls[id].reply is None for id in outcome.turns)
    damaged = lost or any(call.id in orphans for call in shown) or any(map(images_of, records))
    failures = [record for record in records if isinstance(record, Failure)]
    return Transcript(key, outcome, shown, failures, unanswered, damaged)


def read_messages(record: Turn | Pending) -> list[Message]:
    """The messages that this call added to its parent's."""
    return [_read(message) for message in record.messages]


def _call(record: Turn | Pending, parent: Call | None) -> Call:
    new = read_messages(record)
    tools = parent.tools if parent else []
    call = Call(record.id, record.seat, record.trace, record.keep, new, tools, None, record.at, parent=parent)
    if isinstance(record, Turn):
        call.reply, call.usage, call.seconds = decode_reply(record.reply), record.usage, record.seconds
        call.tools = _read(record.tools) if len(record.tools) else tools
    return call
