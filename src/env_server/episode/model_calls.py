"""An episode's side of the wire: asks for replies, sending only the messages that are new."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from env_server.episode.abandoned_calls import SLACK_SECONDS, GaveUp, blame_for_wait
from env_server.episode.clock import DEFAULT_SECONDS, Clock
from evalstream.errors import EpisodeError, Limit, LimitReached, nearest
from evalstream.limits import REQUEST_BYTES, too_large
from evalstream.messages import Reply
from evalstream.system.json_values import canonical
from evalstream.wire.messages import Answer, Ask, Denial, RecordResult, Reject, ResultRecorded, SeatRules, ToClient

UNWANTED = "unwanted"
"""The message with which to cancel a call whose reply can no longer bear on the score."""

_read_reply = msgspec.json.Decoder(Reply).decode


class TooLarge(EpisodeError):
    pass


@dataclass(slots=True)
class Trace:
    """One line of conversation, as of its latest call."""

    number: int
    seat: str
    call: int | None = None
    turn: str = ""
    prompt: list[bytes] = field(default_factory=list)
    reply: bytes | None = None
    """As it came, so that nothing the taskset does to its `Reply` changes what later calls count as kept."""
    tools: bytes = b"[]"
    by_policy: bool = False
    """The policy's own code wrote its opening, so a prompt that is too long is the policy's affair."""

    def shared(self, prompt: Sequence[bytes]) -> int:
        """How many of the latest call's messages and reply open this prompt."""
        for index, (old, new) in enumerate(zip(self.prompt, prompt, strict=False)):
            if old != new:
                return index
        count = min(len(self.prompt), len(prompt))
        if self.reply is None or count == len(prompt):
            return count
        return count + (prompt[count] == canonical(_read_reply(self.reply).as_message()))


class Calls:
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
        """Calls with lower numbers were under way at a limit, which is reason enough to drop them."""
        self.abandoned: list[asyncio.Future[GaveUp | None]] = []
        """For each call that the taskset gave up on, as with `asyncio.wait_for`: in time, whose doing that was."""
        self.seat_seconds: dict[str, float] = {}
        self.limit: Limit | None = None
        """The first limit that the policy reached, whether or not the taskset caught it."""
        self.out_of_time = False
        self.policy_has_acted = False

    def check_seat(self, seat: str) -> None:
        if seat not in self._rules:
            raise ValueError(f"the taskset declares no seat {seat!r}; {nearest(seat, self._rules)}")

    def new_trace(self, seat: str, by_policy: bool = False) -> Trace:
        self.check_seat(seat)
        return Trace(next(self._traces), seat, by_policy=by_policy)

    async def ask(self, trace: Trace, messages: Sequence[Any], tools: bytes) -> Reply:
        return await self.ask_encoded(trace, encode_prompt(messages), tools)

    async def ask_encoded(self, trace: Trace, prompt: list[bytes], tools: bytes) -> Reply:
        if self._rules[trace.seat].harness.get("id") == "oracle":
            raise EpisodeError(f"seat {trace.seat} has no model under the oracle harness, which answers only say()")
        keep = trace.shared(prompt)
        call = next(self._numbers)
        changed_tools = None if tools == trace.tools else tools
        ask = Ask(
            self._dispatch, call, trace.seat, trace.number, trace.call, keep, prompt[keep:], changed_tools,
            self._seconds_left(trace.seat), trace.by_policy,
        )  # fmt: skip
        paused_at, seconds, asked_at = self._clock.pause(), 0.0, self._waited()
        try:
            answer: Answer | Denial = await self._exchange(call, ask)
            seconds = answer.seconds if isinstance(answer, Answer) else 0.0
        except asyncio.CancelledError as cancelled:
            if UNWANTED not in cancelled.args and not trace.by_policy and call > self._limited_at:
                self._see_through(call, trace.seat, asked_at)
            raise
        finally:
            self._clock.resume(paused_at, seconds if self._is_on_the_clock(trace.seat, paused_at[0]) else 0.0)
        if isinstance(answer, Denial):
            recoverable = trace.by_policy and answer.stop == "context"
            raise LimitReached("context") if recoverable else self.reach(answer.stop)
        self.policy_has_acted |= self._rules[trace.seat].role == "policy"
        self.seat_seconds[trace.seat] = self.seat_seconds.get(trace.seat, 0.0) + seconds
        trace.call, trace.turn, trace.prompt, trace.tools = call, answer.turn, prompt, tools
        trace.reply = answer.reply
        reply = _read_reply(answer.reply)
        reply.usage = answer.usage
        return reply

    def reach(self, stop: Limit) -> LimitReached:
        self.limit, self._limited_at = self.limit or stop, next(self._numbers)
        if stop == "timeout" and not self.out_of_time:
            self.out_of_time = True
            self._on_out_of_time()
        return LimitReached(stop)

    def close(self) -> None:
        self._on_out_of_time = lambda: None

    def void(self, trace: Trace) -> None:
        if trace.call is not None:  # the oracle's replies come from no call
            self._send(Reject(self._dispatch, trace.call))

    def keep(self, name: str, value: bytes) -> None:
        """Record a result. The wire keeps order, so it is in the stream before any call that uses it."""
        self._send(RecordResult(self._dispatch, 0, name, value))

    async def keep_now(self, name: str, value: bytes) -> None:
        call = next(self._numbers)
        with self._clock.paused():
            await self._exchange(call, RecordResult(self._dispatch, call, name, value))

    def deliver(self, message: Answer | Denial | ResultRecorded) -> None:
        if message.request in self._waiting and not (waiting := self._answer_to(message.request)).done():
            waiting.set_result(message)

    async def _exchange(self, call: int, message: ToClient) -> Any:
        waiting = self._waiting[call] = asyncio.get_running_loop().create_future()
        self._send(message)
        answer = await waiting
        del self._waiting[call]
        return answer

    def _answer_to(self, call: int) -> asyncio.Future[Any]:
        """It outlasts a wait that was cancelled, whether it comes before or after the waiter learns of that."""
        if self._waiting[call].cancelled():
            self._waiting[call] = asyncio.get_running_loop().create_future()
        return self._waiting[call]

    def _see_through(self, call: int, seat: str, asked_at: float) -> None:
        waited = self._waited() - asked_at  # less its own blocking, which a replay would repeat
        if waited <= SLACK_SECONDS:
            return
        self.abandoned.append(blame := asyncio.get_running_loop().create_future())

        def judge(arrived: asyncio.Future[Any]) -> None:
            answer, error = arrived.result(), None
            if isinstance(answer, Answer):
                delay = self._waited() - asked_at - answer.seconds
                error = blame_for_wait(seat, self._rules[seat].role, waited, answer.seconds, delay)
            if not blame.done():
                blame.set_result(error)

        self._answer_to(call).add_done_callback(judge)

    def _seconds_left(self, seat: str) -> float:
        rules = self._rules[seat]
        if rules.role == "policy":
            return 0.0 if self.out_of_time else self._clock.left()
        own = rules.timeouts.get("rollout", DEFAULT_SECONDS["rollout"]) - self.seat_seconds.get(seat, 0.0)
        return min(own, self._clock.left()) if self._is_on_the_clock(seat, self._clock.phase) else own

    def _is_on_the_clock(self, seat: str, phase: str) -> bool:
        """Running out of the rollout's time is scored, so a slow opponent or judge must not use it up."""
        return phase != "rollout" or self._rules[seat].role == "policy"


def encode_prompt(messages: Sequence[Any]) -> list[bytes]:
    if isinstance(messages, str) or not messages:
        raise ValueError("a model call needs a list of at least one message")
    for message in messages:
        if not isinstance(message, Mapping) or "role" not in message:
            raise TypeError(f"a message is a dict with a role and content, not {message!r:.200}")
    prompt = [canonical(message) for message in messages]
    if sum(map(len, prompt)) > REQUEST_BYTES:
        raise TooLarge(too_large("the request", REQUEST_BYTES))
    return prompt
