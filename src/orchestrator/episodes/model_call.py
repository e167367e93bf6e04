"""One live model call, from the request to the turn that records it."""

import functools
import time
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from evalstream.store.records import ABSENT, EpisodeKey, Failure, Pending, Turn, now
from evalstream.system.json_values import digest, dumps
from orchestrator.client.faults import Fault
from orchestrator.client.model import CompletionRequest
from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.dispatch import ModelRequest

_PENDING_AFTER = 1.0  # a quicker call is in the stream as a turn before anyone could have watched it wait
_PENDING_BYTES = 1 << 16


def rounded(seconds: float) -> float:
    """To a tenth of a millisecond. `round(seconds, 4)` goes through text, and takes several times as long."""
    return round(seconds * 10_000) / 10_000


class LiveCall:
    def __init__(
        self, context: SourceContext, key: EpisodeKey, exchange: ModelRequest, voided: int, replicas: dict[str, int]
    ) -> None:
        self.exchange = exchange
        self.cancel: Callable[[], Any] = lambda: None
        self._context = context
        self._key = key
        self._id = next(context.turn_ids)
        self._announce_at: float | None = time.monotonic() + _PENDING_AFTER
        seat, ask = exchange.seat, exchange.ask
        seed = seat.sampling.seed
        if seed is not None:
            # 31 bits is what every server takes.
            seed = int(digest([seed, key[2], key[3], seat.name, exchange.request[1], voided]), 16) >> 33
        self.call = CompletionRequest(
            exchange.prompt.messages(),
            exchange.tools,
            seed,
            ask.seconds_left,
            exchange.opens_conversation or exchange.follows_lowered_cap,
            # Not a method: a cycle through it would keep the whole prompt until the collector came round.
            functools.partial(_record_failure, context, key, ask.seat),
            context.stop_controller.admit,
            replicas,
        )

    async def run(self) -> Turn:
        """Returns once the turn is in the stream."""
        exchange, ask, context = self.exchange, self.exchange.ask, self._context
        assert exchange.seat.caller is not None
        try:
            completion = await exchange.seat.caller.complete(self.call)
        except Fault:
            self.announce(overdue_only=False)  # no turn will show what was asked
            raise
        turn = Turn(
            now(),
            *self._key,
            id=self._id,
            trace=ask.trace,
            seat=ask.seat,
            parent=exchange.parent_id,
            keep=ask.keep,
            messages=[Raw(message) for message in ask.messages],
            request=exchange.request[0],
            occurrence=exchange.request[1],
            reply=Raw(dumps(completion.reply)),
            usage=completion.usage,
            seconds=rounded(completion.seconds),
            tools=Raw(ask.tools) if ask.tools else ABSENT,
            seed=self.call.seed,
            lowered_cap=completion.lowered_cap,
        )
        if ids := completion.prompt_token_ids:
            before = exchange.parent.prompt_token_ids() if exchange.parent else []
            differing = (index for index, (old, new) in enumerate(zip(before, ids, strict=False)) if old != new)
            turn.prompt_tokens_kept = next(differing, min(len(before), len(ids)))
            turn.prompt_token_ids = Raw(dumps(ids[turn.prompt_tokens_kept :]))
        context.recorder.append(turn)
        if context.needs_cost and completion.usage.cost is None and not exchange.seat.is_embedded:
            context.stop_controller.request_stop(
                f"{exchange.seat.model} reports no cost, so budget.max_cost cannot be kept; set client.prices"
            )
        return turn

    def announce(self, overdue_only: bool = True) -> None:
        """Show a slow call to those who watch the stream."""
        if self._announce_at is None or (overdue_only and time.monotonic() < self._announce_at):
            return
        self._announce_at = None
        ask = self.exchange.ask
        # The turn will hold the messages in full, so a huge one is not stored twice.
        shown = [Raw(message) for message in ask.messages if len(message) <= _PENDING_BYTES]
        self._context.recorder.append(
            Pending(now(), *self._key, self._id, ask.trace, ask.seat, self.exchange.parent_id, ask.keep, shown)
        )


def _record_failure(context: SourceContext, key: EpisodeKey, seat: str, fault: Fault) -> None:
    context.recorder.append(Failure(now(), *key, seat, fault.cause, fault.message[:300]))
