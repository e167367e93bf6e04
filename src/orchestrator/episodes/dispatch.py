"""One dispatch of an episode: which requests it has made, and what they add up to. Pure."""

from dataclasses import dataclass

import msgspec

from evalstream.errors import Limit
from evalstream.messages import CUT_OFF, Reply
from evalstream.results.tally import Spend
from evalstream.store.records import Turn
from evalstream.system.json_values import canonical
from evalstream.wire.messages import Ask
from orchestrator.models.seats import Seat
from orchestrator.replay.cache import Request
from orchestrator.replay.request_hash import Prompt, extend, request_hash

_read_reply = msgspec.json.Decoder(Reply).decode


class _Finish(msgspec.Struct):
    finish_reason: str | None = None


_read_finish = msgspec.json.Decoder(_Finish).decode


@dataclass(slots=True)
class ModelRequest:
    """A request, and in time its turn."""

    ask: Ask
    seat: Seat
    parent: "ModelRequest | None"
    prompt: Prompt
    tools: bytes
    request: Request
    turn: Turn | None = None
    voided: bool = False

    @property
    def parent_id(self) -> str | None:
        return self.parent.turn.id if self.parent and self.parent.turn else None

    @property
    def opens_conversation(self) -> bool:
        if self.ask.by_policy:
            return False
        return self.parent is None or (self.parent.ask.trace != self.ask.trace and not self.prompt.has_reply)

    @property
    def follows_lowered_cap(self) -> bool:
        return bool(self.parent and self.parent.turn and self.parent.turn.lowered_cap)

    def prompt_token_ids(self) -> list[int]:
        """In full, from the pieces that this turn and its ancestors recorded."""
        turns = []
        exchange: ModelRequest | None = self
        while exchange and exchange.turn and len(exchange.turn.prompt_token_ids):
            turns.append(exchange.turn)
            exchange = exchange.parent
        ids: list[int] = []
        for turn in reversed(turns):
            ids[turn.prompt_tokens_kept :] = msgspec.json.decode(turn.prompt_token_ids)
        return ids


class DispatchState:
    def __init__(self, number: int) -> None:
        self.id = number
        self.exchanges: dict[int, ModelRequest] = {}
        self._occurrences: dict[str, int] = {}
        self._freed: list[Request] = []
        self._calls: dict[str, int] = {}
        self._tokens: dict[str, int] = {}

    def open(self, ask: Ask, seat: Seat, seat_hash: bytes) -> ModelRequest:
        parent = None if ask.parent is None else self.exchanges[ask.parent]
        before = parent.prompt if parent else None
        if parent and parent.turn and ask.keep > parent.prompt.length:
            before = Prompt(before, canonical(_read_reply(parent.turn.reply).as_message()), is_reply=True)
        prompt = extend(before, ask.keep, ask.messages)
        tools = ask.tools or (parent.tools if parent else b"[]")
        exchange = ModelRequest(ask, seat, parent, prompt, tools, self._number(request_hash(seat_hash, tools, prompt)))
        self.exchanges[ask.request] = exchange
        self._calls[seat.name] = self._calls.get(seat.name, 0) + 1
        return exchange

    def limit_for(self, exchange: ModelRequest) -> Limit | None:
        name, limits = exchange.seat.name, exchange.seat.config
        if limits.max_turns is not None and self._calls[name] > limits.max_turns:
            return "max_turns"
        if limits.max_total_tokens is not None and self._tokens.get(name, 0) >= limits.max_total_tokens:
            return "max_tokens"
        return "timeout" if exchange.ask.seconds_left <= 0 else None

    def settle(self, exchange: ModelRequest, turn: Turn) -> None:
        exchange.turn = turn
        if exchange.seat.config.max_total_tokens is not None:
            used = (turn.usage.prompt_tokens or 0) + (turn.usage.completion_tokens or 0)
            # Where the server does not count, four bytes to the token still keep the limit in force.
            used = used or (sum(map(len, exchange.prompt.messages())) + len(turn.reply)) // 4
            self._tokens[turn.seat] = self._tokens.get(turn.seat, 0) + used

    def void(self, exchange: ModelRequest) -> None:
        """Asking again takes the same occurrence, so that a replay goes straight to the reply that stood."""
        exchange.voided = True
        self._freed.append(exchange.request)

    def turns(self) -> list[Turn]:
        return [exchange.turn for exchange in self.exchanges.values() if exchange.turn]

    def policy_spend(self) -> Spend:
        spend = Spend()
        for exchange in self.exchanges.values():
            if exchange.turn and exchange.seat.role == "policy":
                spend.add(exchange.turn.usage)
        return spend

    def was_cut_off(self) -> bool:
        """A reply of the policy's ran into the token cap."""
        return any(
            _read_finish(exchange.turn.reply).finish_reason in CUT_OFF
            for exchange in self.exchanges.values()
            if exchange.turn and exchange.seat.role == "policy" and not exchange.voided
        )

    def _number(self, digest: str) -> Request:
        for request in self._freed:
            if request[0] == digest:
                self._freed.remove(request)
                return request
        occurrence = self._occurrences.get(digest, 0)
        self._occurrences[digest] = occurrence + 1
        return digest, occurrence
