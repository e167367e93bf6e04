"""One recorded episode, as `open_run`, the monitors and `export` hand it out."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from evalstream.messages import Message, without_native
from evalstream.results.transcript import Call, Transcript
from evalstream.store.plan import PlannedTask, SourcePlan
from evalstream.store.records import EpisodeKey, Outcome
from evalstream.system.json_values import loads

Conversation = dict[str, Any]
"""`seat`, `role`, `messages` and `tools`."""

LAST_COLUMNS = ("gold", "reason", "example")
"""These end a row in every export, so that the other columns keep their positions for programs that rely on them."""


def episode_id(key: EpisodeKey) -> str:
    source, step, task, rollout = key
    return f"{source}/{task}/{rollout}" + ("" if step is None else f"@{step}")


@dataclass(kw_only=True)
class EpisodeResult:
    """An episode's outcome. Its `messages`, `conversations` and `calls` are read from the stream on first use."""

    id: str
    """`source/task/rollout`, and `@step` in an online run."""
    source: str
    step: int | None
    task: str
    rollout: int
    status: Literal["scored", "error", "unfinished"] = "unfinished"
    reward: float | None = None
    passed: bool | None = None
    stop: str | None = None
    answer: str | None = field(default=None, repr=False)
    unparsed: bool = field(default=False, repr=False)
    diverged: bool = field(default=False, repr=False)
    tags: list[str] = field(default_factory=list, repr=False)
    metrics: dict[str, float] = field(default_factory=dict, repr=False)
    seats: dict[str, float] = field(default_factory=dict, repr=False)
    """Each seat's reward, where the taskset gives one."""
    info: dict[str, Any] = field(default_factory=dict, repr=False)
    error: dict[str, Any] | None = field(default=None, repr=False)
    usage: dict[str, Any] = field(default_factory=dict, repr=False)
    timing: dict[str, float] = field(default_factory=dict, repr=False)
    gold: str | None = field(default=None, repr=False)
    """The answer that was expected."""
    reason: str | None = field(default=None, repr=False)
    """One line on why it got this reward."""
    example: str = field(default="", repr=False)
    """What `compare` pairs by: the same for one row of data under any prompt, examples or grader."""
    _plan: SourcePlan = field(repr=False, compare=False)
    _read: Callable[[], Transcript] = field(repr=False, compare=False)
    _read_data: Callable[[], bytes | None] = field(repr=False, compare=False)

    @functools.cached_property
    def data(self) -> Any:
        """The task's contents, as JSON holds them. None where they are not on record, and for a monitor."""
        return loads(encoded) if (encoded := self._read_data()) else None

    @property
    def calls(self) -> list[dict[str, Any]]:
        """Every model call, with its whole prompt."""
        return [
            {
                "seat": call.seat,
                "prompt": call.prompt(),
                "tools": call.tools,
                "reply": call.reply.message,
                "finish_reason": call.reply.finish_reason,
                "logprobs": call.reply.logprobs,
                "token_ids": call.reply.token_ids,
                "usage": msgspec.structs.asdict(call.usage),
                "seconds": call.seconds,
                "rejected": call.rejected,
            }
            for call in self._transcript.calls
            if call.reply is not None
        ]

    @functools.cached_property
    def conversations(self) -> list[Conversation]:
        """Every conversation in full, one for each branch. Replies that the taskset rejected are left out."""
        return _conversations(self._transcript.calls, {name: seat.role for name, seat in self._plan.seats.items()})

    @property
    def messages(self) -> list[Message]:
        """The first conversation of the model under test."""
        return next((found["messages"] for found in self.conversations if found["role"] == "policy"), [])

    @property
    def turns(self) -> int:
        """How many replies the model under test gave."""
        policy = self._plan.policy_seats
        return sum(call.seat in policy and call.reply is not None for call in self._transcript.calls)

    def to_dict(self, *, conversations: bool = True) -> dict[str, Any]:
        """A row of `evalstream export`."""
        row = {name: getattr(self, name) for name in self.__dataclass_fields__ if not name.startswith("_")}
        last = {name: row.pop(name) for name in LAST_COLUMNS}
        return row | ({"turns": self.turns, "conversations": self.conversations} if conversations else {}) | last

    @functools.cached_property
    def _transcript(self) -> Transcript:
        return self._read()


def is_damaged(episode: EpisodeResult) -> bool:
    """Whether some of the episode's calls could not be read. Not public API."""
    return episode._transcript.damaged


def build_result(
    key: EpisodeKey,
    outcome: Outcome | None,
    plan: SourcePlan,
    planned: PlannedTask,
    read: Callable[[], Transcript],
    read_data: Callable[[], bytes | None] = lambda: None,
) -> EpisodeResult:
    source, step, task, rollout = key
    result = EpisodeResult(
        id=episode_id(key),
        source=source,
        step=step,
        task=task,
        rollout=rollout,
        _plan=plan,
        _read=read,
        _read_data=read_data,
    )
    result.tags, result.example = [*planned.tags], planned.example or task
    if outcome is not None:
        result.status, result.stop = outcome.status, outcome.stop
        result.reward, result.passed = outcome.reward, outcome.passed
        result.answer, result.unparsed, result.diverged = outcome.answer, outcome.unparsed, outcome.diverged
        result.gold, result.reason = outcome.gold, outcome.reason
        result.metrics, result.seats = outcome.metrics, outcome.seats
        result.info = loads(bytes(outcome.info)) if len(outcome.info) else {}
        result.error = msgspec.structs.asdict(outcome.error) if outcome.error else None
        result.usage, result.timing = msgspec.structs.asdict(outcome.usage), msgspec.structs.asdict(outcome.timing)
    return result


def _conversations(calls: Sequence[Call], roles: Mapping[str, str]) -> list[Conversation]:
    found: list[Conversation] = []
    ending_with: dict[str, Conversation] = {}
    for call in calls:
        if call.reply is None or call.rejected:
            continue
        reply: Any = call.reply.as_message()
        if call.reply.reasoning and "reasoning_content" not in reply:
            reply = {key: value for key, value in reply.items() if key != "reasoning"}
            reply |= {"content": call.reply.text, "reasoning_content": call.reply.reasoning}
        current = ending_with.get(call.parent.id) if call.parent else None
        if call.parent and current and current["seat"] == call.seat and call.kept == len(current["messages"]):
            del ending_with[call.parent.id]
            current["messages"] += map(without_native, [*call.new, reply])
        else:
            messages = list(map(without_native, [*call.prompt(), reply]))
            current = {"seat": call.seat, "role": roles.get(call.seat), "messages": messages}
            found.append(current)
        current["tools"] = call.tools
        ending_with[call.id] = current
    return found
