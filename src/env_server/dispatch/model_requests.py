"""An episode's model requests. Each goes to the orchestrator, with only the messages that are new."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from env_server.dispatch.abandoned_calls import ReplyWait
from env_server.dispatch.clock import DEFAULT_SECONDS, Clock
from evalstream.errors import EpisodeError, Limit, LimitReached, nearest
from evalstream.limits import REQUEST_BYTES, too_large
from evalstream.messages import CUT_OFF, Reply, decode_reply
from evalstream.system.json_values import canonical
from evalstream.wire.messages import Answer, Ask, Denial, RecordResult, Reject, ResultRecorded, SeatRules, ToClient

UNWANTED = "unwanted"
"""The message with which to cancel a request whose reply can no longer bear on the score."""

_RECENT_TRACES = 32  # how far back `complete` looks for the request that a new one continues


class TooLarge(EpisodeError):
    pass


@dataclass(slots=True)
class Trace:
    """One conversation, as of its latest answered request."""

    number: int
    seat: str
    request: int | None = None
    turn: str = ""
    prompt: list[bytes] = field(default_factory=list)
    reply: bytes | None = None
    """Still encoded, so that a taskset's edits to its `Reply` do not change what `shared` compares with."""
    seconds: float = 0.0
    """How long the model took for that reply."""
    tools: bytes = b"[]"
    by_policy: bool = False
    """The policy's own code wrote its opening, so it may catch a prompt that is too long."""

    def shared(self, prompt: Sequence[bytes]) -> int:
        """Count the messages at the start of `prompt` that are the latest request's, or its reply."""
        if self.reply is None and not self.prompt:
            return 0
        for index, (old, new) in enumerate(zip(self.prompt, prompt, strict=False)):
            if old != new:
                return index
        count = min(len(self.prompt), len(prompt))
        if self.reply is None or count == len(prompt):
            return count
        return count + (prompt[count] == canonical(decode_reply(self.reply).as_message()))


class ModelRequests:
    def __init__(
        self,
        dispatch: int,
        rules: Mapping[str, SeatRules],
        clock: Clock,
        waited: Callable[[], float],
        send: Callable[[ToClient], None],
        on_out_of_time: Callable[[], None],
    ) -> None:
        self._dispatch = dispatch
        self._rules = rules
        self._clock = clock
        self._waited = waited
        self._send = send
        self._on_out_of_time = on_out_of_time
        self._numbers = itertools.count(1)
        self._traces = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._limited_at = 0
        """Requests with lower numbers were under way when a limit was hit, so dropping them is no error."""
        self.abandoned: list[ReplyWait] = []
        self._recent: list[Trace] = []
        self._seat_seconds: dict[str, float] = {}
        self.limit: Limit | None = None
        """The first limit that the policy reached, whether or not the taskset caught it."""
        self.out_of_time = False
        self.policy_has_acted = False
        self.ended_cut_off = False
        """The token cap cut off the policy's latest reply."""

    def check_seat(self, seat: str) -> None:
        if seat not in self._rules:
            raise ValueError(f"the taskset declares no seat {seat!r}; {nearest(seat, self._rules)}")

    def is_oracle(self, seat: str) -> bool:
        return seat in self._rules and self._rules[seat].harness.get("id") == "oracle"

    def new_trace(self, seat: str, by_policy: bool = False) -> Trace:
        self.check_seat(seat)
        return Trace(next(self._traces), seat, by_policy=by_policy)

    async def ask(self, trace: Trace, messages: Sequence[Any], tools: bytes, options: bytes = b"") -> Reply:
        """Get the next reply of a trace, and move the trace on to it."""
        return await self._ask(trace, _encode_prompt(messages, self._rules[trace.seat]), tools, options)

    async def complete(
        self, seat: str, messages: Sequence[Any], tools: bytes, options: bytes = b""
    ) -> tuple[Reply, Trace]:
        """Get a reply for a caller that keeps its own messages, on the recent trace that they continue best."""
        self.check_seat(seat)
        prompt = _encode_prompt(messages, self._rules[seat])
        candidates = ((trace.shared(prompt), trace) for trace in reversed(self._recent) if trace.seat == seat)
        shared, closest = max(candidates, key=lambda pair: pair[0], default=(0, None))
        if closest is None or not shared:
            trace = self.new_trace(seat)
        elif shared > len(closest.prompt):
            trace = closest
            self._recent = [other for other in self._recent if other is not closest]
        else:  # a branch: a trace of its own, whose opening is stored only once
            trace = replace(closest, number=next(self._traces))
        reply = await self._ask(trace, prompt, tools, options)
        self._recent = [*self._recent[-_RECENT_TRACES:], trace]
        return reply, trace

    def hit_limit(self, stop: Limit) -> LimitReached:
        """Note that the policy has hit a limit, and return the exception that tells the taskset."""
        self.limit, self._limited_at = self.limit or stop, next(self._numbers)
        if stop == "timeout" and not self.out_of_time:
            self.out_of_time = True
            self._on_out_of_time()
        return LimitReached(stop)

    def reject(self, request: int | None) -> None:
        """Keep the reply to this request from ever being replayed."""
        if request is not None:  # the oracle's replies come from no request
            self._send(Reject(self._dispatch, request))

    def record_result(self, name: str, value: bytes) -> None:
        """Record a tool's result. The wire keeps order, so it is in the stream before any request that uses it."""
        self._send(RecordResult(self._dispatch, 0, name, value))

    async def record_result_and_wait(self, name: str, value: bytes) -> None:
        with self._clock.paused():
            await self._round_trip(RecordResult(self._dispatch, next(self._numbers), name, value))

    def deliver(self, message: Answer | Denial | ResultRecorded) -> None:
        if message.request in self._waiting and not (waiting := self._answer_to(message.request)).done():
            waiting.set_result(message)

    def close(self) -> None:
        """Drop the callback, to break a reference cycle."""
        self._on_out_of_time = lambda: None

    async def _ask(self, trace: Trace, prompt: list[bytes], tools: bytes, options: bytes) -> Reply:
        seat, rules = trace.seat, self._rules[trace.seat]
        if self.is_oracle(seat):
            raise EpisodeError(f"seat {seat} has no model under the oracle harness, which answers only say()")
        keep, request = trace.shared(prompt), next(self._numbers)
        changed_tools = None if tools == trace.tools else tools
        ask = Ask(
            self._dispatch, request, seat, trace.number, trace.request, keep, prompt[keep:], changed_tools,
            self._seconds_left(seat), trace.by_policy, options,
        )  # fmt: skip
        paused_at, seconds, asked_at = self._clock.pause(), 0.0, self._waited()
        try:
            answer: Answer | Denial = await self._round_trip(ask)
            seconds = answer.seconds if isinstance(answer, Answer) else 0.0
        except asyncio.CancelledError as cancelled:
            if UNWANTED not in cancelled.args and not trace.by_policy and request > self._limited_at:
                self._abandon(request, ReplyWait(seat, rules.role, self._waited, asked_at))
            raise
        finally:
            self._clock.resume(paused_at, seconds if self._is_on_the_clock(seat, paused_at[0]) else 0.0)
        if isinstance(answer, Denial):
            recoverable = trace.by_policy and answer.stop == "context"
            raise LimitReached("context") if recoverable else self.hit_limit(answer.stop)
        self.policy_has_acted |= rules.role == "policy"
        self._seat_seconds[seat] = self._seat_seconds.get(seat, 0.0) + seconds
        trace.request, trace.turn, trace.prompt, trace.tools = request, answer.turn, prompt, tools
        trace.reply, trace.seconds = answer.reply, seconds
        reply = decode_reply(answer.reply)
        reply.usage = answer.usage
        if rules.role == "policy":
            self.ended_cut_off = reply.finish_reason in CUT_OFF
        return reply

    async def _round_trip(self, message: Ask | RecordResult) -> Any:
        waiting = self._waiting[message.request] = asyncio.get_running_loop().create_future()
        self._send(message)
        answer = await waiting
        del self._waiting[message.request]
        return answer

    def _answer_to(self, request: int) -> asyncio.Future[Any]:
        """Return the future of a request's answer. A cancelled one is replaced, so that the answer is still kept."""
        if self._waiting[request].cancelled():
            self._waiting[request] = asyncio.get_running_loop().create_future()
        return self._waiting[request]

    def _abandon(self, request: int, wait: ReplyWait) -> None:
        wait.give_up()
        self.abandoned.append(wait)
        self._answer_to(request).add_done_callback(lambda done: wait.finish(getattr(done.result(), "seconds", None)))

    def _seconds_left(self, seat: str) -> float:
        rules = self._rules[seat]
        if rules.role == "policy":
            return 0.0 if self.out_of_time else self._clock.left()
        own = rules.timeouts.get("rollout", DEFAULT_SECONDS["rollout"]) - self._seat_seconds.get(seat, 0.0)
        return min(own, self._clock.left()) if self._is_on_the_clock(seat, self._clock.phase) else own

    def _is_on_the_clock(self, seat: str, phase: str) -> bool:
        """Whether the seat's time counts. A rollout's timeout is scored, so only the policy may use its time up."""
        return phase != "rollout" or self._rules[seat].role == "policy"


def _with_system_prompt(text: str, messages: Sequence[Any]) -> list[Any]:
    """Put the config's system prompt first. It joins the taskset's own, since many chat templates allow only one."""
    first, *rest = messages
    if first["role"] not in ("system", "developer"):
        return [{"role": "system", "content": text}, *messages]
    own = first.get("content") or ""
    joined = [{"type": "text", "text": f"{text}\n\n"}, *own] if isinstance(own, list) else f"{text}\n\n{own}"
    return [{**first, "content": joined if own else text}, *rest]


def _encode_prompt(messages: Sequence[Any], rules: SeatRules) -> list[bytes]:
    if isinstance(messages, str) or not messages:
        raise ValueError("a model call needs a list of at least one message")
    for message in messages:
        if not isinstance(message, (dict, Mapping)) or "role" not in message:
            raise TypeError(f"a message is a dict with a role and content, not {message!r:.200}")
    if rules.system_prompt:
        messages = _with_system_prompt(rules.system_prompt, messages)
    prompt = [canonical(message) for message in messages]
    if sum(map(len, prompt)) > REQUEST_BYTES:
        raise TooLarge(too_large("the request", REQUEST_BYTES))
    return prompt
