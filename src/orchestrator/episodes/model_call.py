"""One live model call, from the request to the turn that records it."""

import functools
import time
from collections.abc import Callable

from msgspec import Raw

from evalstream.store.records import ABSENT, EpisodeKey, Failure, Pending, Turn, now
from evalstream.system.json_values import digest, dumps
from orchestrator.client import plain_text
from orchestrator.client.call import CompletionRequest, OutOfTime
from orchestrator.client.faults import Fault
from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.dispatch import ModelRequest
from orchestrator.episodes.prompt_token_ids import store_prompt_token_ids
from orchestrator.models.quirks import quirks_of
from orchestrator.scheduling.stop import Stopped, StopReason

_PENDING_AFTER = 1.0  # a quicker call is recorded as a turn before anyone could have watched it wait
_PENDING_BYTES = 1 << 16


def rounded(seconds: float) -> float:
    """Round to a tenth of a millisecond. `round(seconds, 4)` goes through text, and takes several times as long."""
    return round(seconds * 10_000) / 10_000


class LiveCall:
    """Starts at once, as a task of its own, and is given to `on_end` when that has ended."""

    def __init__(
        self,
        context: SourceContext,
        episode: EpisodeKey,
        request: ModelRequest,
        draw: int,
        replicas: dict[str, int],
        on_end: Callable[["LiveCall"], None],
    ) -> None:
        """`draw` counts the rejected replies to this same request, since each new draw needs a new seed."""
        self.request = request
        self._context = context
        self._episode = episode
        self._turn_id = next(context.turn_ids)
        self._announce_at: float | None = time.monotonic() + _PENDING_AFTER
        seat, ask = request.seat, request.ask
        seed = seat.sampling.seed
        if seed is None and request.options:
            seed = request.options.sampling.seed
        if seed is not None:
            # 31 bits is what every server takes.
            seed = int(digest([seed, episode[2], episode[3], seat.name, request.key[1], draw]), 16) >> 33
        resends = request.parent and request.tools != b"[]" and quirks_of(seat.client).needs_reasoning
        self._sent = CompletionRequest(
            request.messages_with_reasoning() if resends else request.prompt.messages(),
            request.tools,
            seed,
            ask.seconds_left,
            request.earlier_prompt,
            # Not a method: a cycle through it would keep the whole prompt until the next garbage collection.
            functools.partial(_record_failure, context, episode, ask.seat),
            context.admit,
            replicas,
            options=request.options,
        )
        self.task = context.loop.create_task(self._run())
        self.task.add_done_callback(lambda _: on_end(self))

    @property
    def is_sent(self) -> bool:
        """The provider has the request now, and may charge for it."""
        return self._sent.sending

    def cancel_unless_sent(self) -> None:
        if not self.is_sent:
            self.task.cancel()

    def result(self) -> Turn | Stopped | OutOfTime | Fault:
        """The recorded turn, or why there is none. Any other error is raised."""
        if self.task.cancelled():
            return Stopped()
        error = self.task.exception()
        return error if isinstance(error, (Stopped, OutOfTime, Fault)) else self.task.result()

    def announce_if_slow(self) -> None:
        if self._announce_at is not None and time.monotonic() >= self._announce_at and not self.task.done():
            self._announce()

    async def _run(self) -> Turn:
        request, ask, context = self.request, self.request.ask, self._context
        try:
            completion = await plain_text.complete(context.clients[request.seat], self._sent)
        except Fault:
            if self._announce_at is not None:
                self._announce()  # no turn will show what was asked
            raise
        context.open_thoughts[ask.seat].mark(completion.reply)
        turn = Turn(
            now(),
            *self._episode,
            id=self._turn_id,
            trace=ask.trace,
            seat=ask.seat,
            parent=request.parent_id,
            keep=ask.keep,
            messages=[Raw(message) for message in ask.messages],
            request=request.key[0],
            occurrence=request.key[1],
            reply=Raw(dumps(completion.reply)),
            usage=completion.usage,
            seconds=rounded(completion.seconds),
            tools=Raw(ask.tools) if ask.tools else ABSENT,
            seed=self._sent.seed,
            lowered_cap=completion.lowered_cap,
            options=Raw(request.options.encoded) if request.options else ABSENT,
        )
        if completion.prompt_token_ids:
            store_prompt_token_ids(turn, completion.prompt_token_ids, request.parent)
        context.recorder.append(turn)
        if (
            context.needs_cost
            and completion.usage.cost is None
            and not (request.seat.is_embedded or completion.is_rebuilt)
        ):
            text = f"{request.seat.model} reports no cost, so budget.max_cost cannot be kept; set client.prices"
            context.stop.request(StopReason("budget", text))
        return turn

    def _announce(self) -> None:
        """Write a `pending` record, so that readers of the stream see what was asked."""
        self._announce_at = None
        ask, parent = self.request.ask, self.request.parent_id
        # The turn will hold the messages in full, so a huge one is not stored twice.
        shown = [Raw(message) for message in ask.messages if len(message) <= _PENDING_BYTES]
        self._context.recorder.append(
            Pending(now(), *self._episode, self._turn_id, ask.trace, ask.seat, parent, ask.keep, shown)
        )


def _record_failure(context: SourceContext, episode: EpisodeKey, seat: str, fault: Fault) -> None:
    context.recorder.append(Failure(now(), *episode, seat, fault.cause, fault.message[:300], fault.usage))
