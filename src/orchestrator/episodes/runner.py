"""One episode in flight: answers its requests from the journal or the model, and records how it ends."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from evalstream.errors import Limit
from evalstream.store import records
from evalstream.store.plan import PlannedTask
from evalstream.store.records import Error, Outcome, Turn, now
from evalstream.wire import messages as wire
from orchestrator.client.faults import Fault
from orchestrator.client.model import OutOfTime
from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.dispatch import DispatchState, ModelRequest
from orchestrator.episodes.model_call import LiveCall, rounded
from orchestrator.recording.writer import StreamError
from orchestrator.replay.cache import Request
from orchestrator.scheduling.stop import Stopped

log = logging.getLogger("evalstream")

_SUSPECT_AFTER = 3  # deaths with no culprit, and no new turn in between
_GUILTY_AFTER = 2  # deaths of a process that it had to itself


class EpisodeRunner:
    def __init__(
        self,
        context: SourceContext,
        task: PlannedTask,
        rollout: int,
        earlier: list[wire.Earlier],
        on_end: Callable[["EpisodeRunner"], None],
    ) -> None:
        self.context = context
        self.key: records.EpisodeKey = context.source.name, context.step, task.key, rollout
        self.live_calls: dict[Request, LiveCall] = {}
        self.awaits_link = False
        self._task = task
        self._earlier = earlier
        self._on_end = on_end
        self._replay_cache = context.recorder.replay_cache(self.key, task.digest, context.weights)
        self._state: DispatchState | None = None
        self._after_calls: Callable[[], None] | None = None
        self._replicas: dict[str, int] = {}
        self._started = time.monotonic()
        self._strikes = self._isolated_deaths = self._retries = 0

    def dispatch(self) -> None:
        self.guarded(self._dispatch)

    def guarded(self, action: Callable[..., Any], *args: Any) -> None:
        """An exception in a callback would otherwise leave the run waiting for ever."""
        try:
            action(*args)
        except Exception as error:
            self._break_down(error)

    def abandon(self) -> None:
        """Leave the episode owed, and stop waiting for its calls."""
        self._hang_up()
        self._after_calls = None
        for live_call in self.live_calls.values():
            live_call.cancel()

    def _dispatch(self) -> None:
        context, task, link = self.context, self._task, self.context.source.servers
        if context.stop_controller.reason is not None:
            self._end_after_calls(lambda: self._on_end(self))
            return
        self.awaits_link = not link.is_up
        if self.awaits_link:
            return
        self._record(records.Start(now(), *self.key, task.digest, context.weights))
        self._state = DispatchState(link.open(functools.partial(self.guarded, self._receive)))
        rollout, isolated = self.key[3], self._strikes >= _SUSPECT_AFTER
        seed = f"{context.seed}/{task.key}/{rollout}"
        results = self._replay_cache.results
        if context.source.primary.caller is None:  # a rescore grades the very transcript that was recorded
            results = self._replay_cache.outdated_results | results
        link.send(
            wire.Dispatch(
                self._state.id,
                task.key,
                task.digest,
                rollout,
                seed,
                context.rules,
                self._earlier,
                results,
                isolated,
            )
        )

    def _receive(self, message: wire.ToClient) -> None:
        state = self._state
        assert state is not None
        if type(message) is wire.Ask:
            self._on_ask(state, message)
        elif type(message) is wire.Done:
            self._state = None
            self._end_after_calls(functools.partial(self._conclude, state, message))
        elif type(message) is wire.RecordResult:
            self._record(records.Result(now(), *self.key, message.name, Raw(message.value)))
            if message.request:
                self.context.source.servers.send(wire.ResultRecorded(state.id, message.request))
        elif type(message) is wire.Reject:
            exchange = state.exchanges[message.request]
            assert exchange.turn is not None
            self._record(records.Rejection(now(), *self.key, exchange.turn.id))
            state.void(exchange)
        elif type(message) is wire.Entered:
            self._record(records.Phase(now(), *self.key, message.phase))
        elif type(message) is wire.Lost:
            self._on_lost(message)

    def _on_ask(self, state: DispatchState, ask: wire.Ask) -> None:
        seat = self.context.source.seats[ask.seat]
        exchange = state.open(ask, seat, self.context.seat_hashes[ask.seat])
        request = exchange.request
        if turn := self._replay_cache.turns.get(request):
            self._answer(exchange, turn)
        elif live_call := self.live_calls.get(request):
            live_call.exchange = exchange  # a superseded dispatch asked for it, and this one takes it over
        elif stop := self._replay_cache.limits.get(request) or state.limit_for(exchange):
            self._deny(exchange, stop)
        elif seat.caller is None:
            message = f"seat {seat.name} made a request that the run has no reply to, so its prompt has changed"
            self._fail(Error("PromptChanged", message, seat.name))
        else:
            live_call = self.live_calls[request] = LiveCall(
                self.context, self.key, exchange, self._replay_cache.voided(request), self._replicas
            )
            task = asyncio.create_task(live_call.run())
            live_call.cancel = task.cancel
            task.add_done_callback(functools.partial(self.guarded, self._on_call_done, live_call))

    def _on_call_done(self, live_call: LiveCall, task: asyncio.Task[Turn]) -> None:
        exchange = live_call.exchange
        del self.live_calls[exchange.request]
        error = Stopped() if task.cancelled() else task.exception()
        wanted = self._state is not None and self._state.id == exchange.ask.id
        if error is None:
            self._replay_cache.feed(task.result())
            self._strikes = self._strikes if self._strikes >= _SUSPECT_AFTER else 0
            self.context.source.servers.note_progress()
            if wanted:
                self._answer(exchange, task.result())
        elif not isinstance(error, Stopped | OutOfTime | Fault):
            raise error
        else:
            if isinstance(error, Fault) and error.cause == "fatal":
                self.context.stop_controller.request_stop(error.message)
            if wanted:
                self._on_no_reply(exchange, error)
        if not self.live_calls and (then := self._after_calls):
            self._after_calls = None
            then()

    def _on_no_reply(self, exchange: ModelRequest, error: Stopped | OutOfTime | Fault) -> None:
        if isinstance(error, Stopped):
            self._hang_up()
            self._end_after_calls(lambda: self._on_end(self))
        elif isinstance(error, OutOfTime):
            self._deny(exchange, "timeout")
        elif error.cause == "context" and not exchange.opens_conversation:
            self._deny(exchange, "context")
        else:
            self._fail(Error("ProviderError", error.message, exchange.seat.name))

    def _answer(self, exchange: ModelRequest, turn: Turn) -> None:
        assert self._state is not None
        self._state.settle(exchange, turn)
        answer = wire.Answer(self._state.id, exchange.ask.request, turn.id, bytes(turn.reply), turn.usage, turn.seconds)
        self.context.source.servers.send(answer)

    def _deny(self, exchange: ModelRequest, stop: Limit) -> None:
        seat = exchange.seat
        if seat.role != "policy":
            self._fail(Error("SeatLimit", f"the {seat.role} seat {seat.name!r} reached its limit: {stop}", seat.name))
            return
        if exchange.request not in self._replay_cache.limits:
            self._record(records.LimitHit(now(), *self.key, *exchange.request, stop))
        self.context.source.servers.send(wire.Denial(exchange.ask.id, exchange.ask.request, stop))

    def _on_lost(self, lost: wire.Lost) -> None:
        if self._strikes >= _SUSPECT_AFTER:
            self._isolated_deaths += lost.blame != "other"
        else:
            self._strikes += {"this": _SUSPECT_AFTER, "unknown": 1, "other": 0}[lost.blame]
        if self._isolated_deaths >= _GUILTY_AFTER:
            self._fail(Error("WorkerCrash", f"even played alone, its process {lost.cause}"))
        else:
            self._state = None
            self._dispatch()

    def _fail(self, error: Error) -> None:
        """End the episode from this side, so that no `except` in the taskset can turn our failure into a score."""
        state = self._state
        assert state is not None
        self._hang_up()
        self._end_after_calls(lambda: self._conclude(state, wire.Done(state.id, None, error)))

    def _hang_up(self) -> None:
        if self._state is not None:
            self.context.source.servers.send(wire.Cancel(self._state.id))
            self.context.source.servers.forget(self._state.id)
            self._state = None

    def _end_after_calls(self, then: Callable[[], None]) -> None:
        """A call that is at the server has been paid for, whether or not the episode still wants it."""
        if not self.live_calls:
            then()
            return
        self._after_calls = then
        for live_call in self.live_calls.values():
            if not live_call.call.sending:
                live_call.cancel()

    def _conclude(self, state: DispatchState, done: wire.Done) -> None:
        self.context.source.servers.note_progress()
        if self.key[3] >= 0:  # a warm-up has no outcome
            self.context.recorder.append(self._outcome(state, done))
        if error := done.error:
            log.info(
                "%s/%s/%d failed: %s: %s\n%s",
                self.key[0],
                *self.key[2:],
                error.type,
                error.message,
                error.traceback or "",
            )
            if self._may_retry(error):
                self._retries += 1
                self._isolated_deaths = 0
                self._dispatch()
                return
        self._on_end(self)

    def _may_retry(self, error: Error) -> bool:
        source = self.context.source
        own = source.seats[error.seat].config if error.seat else source.primary.config
        retries = own.retries if "retries" in own.model_fields_set else source.primary.config.retries
        return self._retries < retries.max_retries and (not retries.include or error.type in retries.include)

    def _outcome(self, state: DispatchState, done: wire.Done) -> Outcome:
        verdict, turns = done.verdict, state.turns()
        outcome = Outcome(
            now(),
            *self.key,
            status="scored" if verdict else "error",
            reward=verdict.reward if verdict else None,
            passed=verdict.passed if verdict else None,
            stop=done.limit or ("length" if state.was_cut_off() else "done"),
            metrics=verdict.metrics if verdict else {},
            usage=state.policy_spend().total,
            timing=records.EpisodeTiming(
                rounded(time.monotonic() - self._started), rounded(sum(turn.seconds for turn in turns))
            ),
            error=done.error,
            digest=self._task.digest,
            turns=[turn.id for turn in turns],
            weights=self.context.weights,
        )
        if verdict:
            outcome.seats, outcome.answer, outcome.unparsed = verdict.seats, verdict.answer, verdict.unparsed
            outcome.info = Raw(verdict.info) if verdict.info else records.ABSENT
            asked = {exchange.request for exchange in state.exchanges.values()}
            outcome.diverged = done.diverged or not self._replay_cache.expected <= asked
        return outcome

    def _record(self, record: records.AnyRecord) -> None:
        self.context.recorder.append(record)
        assert isinstance(record, records.OfEpisode)
        self._replay_cache.feed(record)

    def _break_down(self, error: Exception) -> None:
        if not isinstance(error, StreamError):
            log.error("Internal error in episode %s", self.key, exc_info=error)
        self.context.stop_controller.request_stop(
            str(error) if isinstance(error, StreamError) else f"internal error: {error!r}", grace=0
        )
