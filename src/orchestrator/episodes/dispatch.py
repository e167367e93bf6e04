"""One dispatch of an episode to a worker: the model requests that it has made, and what they add up to. No I/O."""

from dataclasses import dataclass

import msgspec

from evalstream.errors import Limit
from evalstream.messages import CUT_OFF, decode_reply
from evalstream.results.tally import Spend
from evalstream.store.records import Turn
from evalstream.system.json_values import canonical
from evalstream.wire.messages import Ask
from orchestrator.client.call import CallOptions
from orchestrator.client.dropped_start import EarlierPrompt
from orchestrator.episodes.call_options import settle_options
from orchestrator.models.seats import Seat
from orchestrator.replay.cache import RequestKey
from orchestrator.replay.request_hash import Prompt, extend, request_hash


class _Finish(msgspec.Struct):
    finish_reason: str | None = None


_read_finish = msgspec.json.Decoder(_Finish).decode


@dataclass(slots=True)
class ModelRequest:
    """What an episode has asked of a seat's model, with the turn that answered it once there is one."""

    ask: Ask
    seat: Seat
    parent: "ModelRequest | None"
    prompt: Prompt
    tools: bytes
    key: RequestKey
    options: CallOptions | None = None
    turn: Turn | None = None
    rejected: bool = False
    stored_ids: int = 0
    """How many prompt token ids its turn holds, once they have been counted."""

    @property
    def parent_id(self) -> str | None:
        return self.parent.turn.id if self.parent and self.parent.turn else None

    @property
    def opens_conversation(self) -> bool:
        """The prompt holds only the taskset's own text, so the policy is not to blame if it is too long."""
        if self.ask.by_policy:
            return False
        return self.parent is None or (self.parent.ask.trace != self.ask.trace and not self.prompt.has_reply)

    @property
    def earlier_prompt(self) -> EarlierPrompt | None:
        parent = self.parent
        if parent is None or parent.turn is None or self.ask.keep < parent.prompt.length or self.tools != parent.tools:
            return None
        tokens = parent.turn.usage.prompt_tokens
        return EarlierPrompt(parent.prompt.length, tokens) if tokens else None

    def messages_with_reasoning(self) -> list[bytes]:
        """The prompt, with the `reasoning_content` that `Reply.as_message` left out of earlier replies put back."""
        messages, request = self.prompt.messages(), self.parent
        while request and request.turn:
            reply, at = decode_reply(request.turn.reply), request.prompt.length
            if messages[at : at + 1] == [canonical(message := reply.as_message())]:
                messages[at] = canonical({**message, "reasoning_content": reply.message.get("reasoning_content")})
            request = request.parent
        return messages


class Totals(msgspec.Struct):
    """What a dispatch's requests add up to."""

    turn_ids: list[str]
    asked: set[RequestKey]
    policy_spend: Spend
    model_seconds: float = 0.0
    was_cut_off: bool = False
    """A reply of the policy's ran into the token cap."""


class DispatchState:
    def __init__(self, number: int) -> None:
        self.id = number
        self.requests: dict[int, ModelRequest] = {}
        self._occurrences: dict[str, int] = {}
        self._freed: list[RequestKey] = []
        self._calls: dict[str, int] = {}
        self._tokens: dict[str, int] = {}

    def add_request(self, ask: Ask, seat: Seat, seat_hash: bytes) -> ModelRequest:
        """Raises UnsupportedRequest if the call's options are wrong."""
        options = settle_options(ask.options, seat) if ask.options else None
        parent = None if ask.parent is None else self.requests[ask.parent]
        before = parent.prompt if parent else None
        if parent and parent.turn and ask.keep > parent.prompt.length:
            before = Prompt(before, canonical(decode_reply(parent.turn.reply).as_message()), is_reply=True)
        prompt = extend(before, ask.keep, ask.messages)
        tools = ask.tools or (parent.tools if parent else b"[]")
        key = self._next_key(request_hash(seat_hash, tools + options.encoded if options else tools, prompt))
        request = ModelRequest(ask, seat, parent, prompt, tools, key, options)
        self.requests[ask.request] = request
        self._calls[seat.name] = self._calls.get(seat.name, 0) + 1
        return request

    def limit_for(self, request: ModelRequest) -> Limit | None:
        name, limits = request.seat.name, request.seat.config
        if limits.max_turns is not None and self._calls[name] > limits.max_turns:
            return "max_turns"
        if limits.max_total_tokens is not None and self._tokens.get(name, 0) >= limits.max_total_tokens:
            return "max_tokens"
        return "timeout" if request.ask.seconds_left <= 0 else None

    def add_turn(self, request: ModelRequest, turn: Turn) -> None:
        request.turn = turn
        if request.seat.config.max_total_tokens is not None:
            used = (turn.usage.prompt_tokens or 0) + (turn.usage.completion_tokens or 0)
            # Where the server does not count, four bytes to the token still keep the limit in force.
            used = used or (sum(map(len, request.prompt.messages())) + len(turn.reply)) // 4
            self._tokens[turn.seat] = self._tokens.get(turn.seat, 0) + used

    def reject(self, number: int) -> Turn:
        """Discard a request's reply. Asking again reuses its key, so a replay goes straight to the reply that stood."""
        request = self.requests[number]
        assert request.turn is not None
        request.rejected = True
        self._freed.append(request.key)
        return request.turn

    def add_up(self) -> Totals:
        totals = Totals([], set(), Spend())
        for request in self.requests.values():
            totals.asked.add(request.key)
            if (turn := request.turn) is None:
                continue
            totals.turn_ids.append(turn.id)
            totals.model_seconds += turn.seconds
            if request.seat.role == "policy":
                totals.policy_spend.add(turn.usage)
                totals.was_cut_off |= not request.rejected and _read_finish(turn.reply).finish_reason in CUT_OFF
        return totals

    def _next_key(self, digest: str) -> RequestKey:
        for key in self._freed:
            if key[0] == digest:
                self._freed.remove(key)
                return key
        occurrence = self._occurrences.get(digest, 0)
        self._occurrences[digest] = occurrence + 1
        return digest, occurrence
