"""One episode in flight: answers its requests from the journal or the model, and records how it ends."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from evalstream import records
from evalstream.errors import Limit
from evalstream.plan import PlannedTask
from evalstream.records import Error, Outcome, Turn, now
from evalstream.wire import messages as wire
from orchestrator.brake import Stopped
from orchestrator.client.faults import Fault
from orchestrator.client.model import OutOfTime
from orchestrator.flight import Flight, rounded
from orchestrator.journal import Request
from orchestrator.stage import Stage
from orchestrator.take import Exchange, Take
from orchestrator.writer import StreamError

log = logging.getLogger("evalstream")

_SUSPECT_AFTER = 3  # deaths with no culprit, and no new turn in between
_GUILTY_AFTER = 2  # deaths of a process that it had to itself


class Play:
    def __init__(
        self,
        stage: Stage,
        task: PlannedTask,
        rollout: int,
        earlier: list[wire.Earlier],
        on_end: Callable[["Play"], None],
    ) -> None:
        self.stage = stage
        self.key: records.EpisodeKey = stage.source.name, stage.step, task.key, rollout
        self.flights: dict[Request, Flight] = {}
        self.awaits_link = False
        self._task = task
        self._earlier = earlier
        self._on_end = on_end
        self._journal = stage.ledger.journal(self.key, task.digest, stage.weights)
        self._take: Take | None = None
        self._after_flights: Callable[[], None] | None = None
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
        self._after_flights = None
        for flight in self.flights.values():
            flight.cancel()

    def _dispatch(self) -> None:
        stage, task, link = self.stage, self._task, self.stage.source.link
        if stage.brake.reason is not None:
            self._end_after_flights(lambda: self._on_end(self))
            return
        self.awaits_link = not link.is_up
        if self.awaits_link:
            return
        self._record(records.Start(now(), *self.key, task.digest, stage.weights))
        self._take = Take(link.open(functools.partial(self.guarded, self._receive)))
        rollout, isolated = self.key[3], self._strikes >= _SUSPECT_AFTER
        seed = f"{stage.seed}/{task.key}/{rollout}"
        results = self._journal.results
        if stage.source.primary.caller is None:  # a rescore grades the very transcript that was recorded
            results = self._journal.outdated_results | results
        link.send(
            wire.Dispatch(
                self._take.id,
                task.key,
                task.digest,
                rollout,
                seed,
                stage.rules,
                self._earlier,
                results,
                isolated,
            )
        )

    def _receive(self, message: wire.ToClient) -> None:
        take = self._take
        assert take is not None
        if type(message) is wire.Ask:
            self._on_ask(take, message)
        elif type(message) is wire.Done:
            self._take = None
            self._end_after_flights(functools.partial(self._conclude, take, message))
        elif type(message) is wire.Keep:
            self._record(records.Result(now(), *self.key, message.name, Raw(message.value)))
            if message.call:
                self.stage.source.link.send(wire.Kept(take.id, message.call))
        elif type(message) is wire.Void:
            exchange = take.exchanges[message.call]
            assert exchange.turn is not None
            self._record(records.Rejection(now(), *self.key, exchange.turn.id))
            take.void(exchange)
        elif type(message) is wire.Entered:
            self._record(records.Phase(now(), *self.key, message.phase))
        elif type(message) is wire.Lost:
            self._on_lost(message)

    def _on_ask(self, take: Take, ask: wire.Ask) -> None:
        seat = self.stage.source.seats[ask.seat]
        exchange = take.open(ask, seat, self.stage.seat_hashes[ask.seat])
        request = exchange.request
        if turn := self._journal.turns.get(request):
            self._answer(exchange, turn)
        elif flight := self.flights.get(request):
            flight.exchange = exchange  # a superseded dispatch asked for it, and this one takes it over
        elif stop := self._journal.limits.get(request) or take.limit_for(exchange):
            self._deny(exchange, stop)
        elif seat.caller is None:
            message = f"seat {seat.name} made a request that the run has no reply to, so its prompt has changed"
            self._fail(Error("PromptChanged", message, seat.name))
        else:
            flight = self.flights[request] = Flight(
                self.stage, self.key, exchange, self._journal.voided(request), self._replicas
            )
            task = asyncio.create_task(flight.fly())
            flight.cancel = task.cancel
            task.add_done_callback(functools.partial(self.guarded, self._on_landed, flight))

    def _on_landed(self, flight: Flight, task: asyncio.Task[Turn]) -> None:
        exchange = flight.exchange
        del self.flights[exchange.request]
        error = Stopped() if task.cancelled() else task.exception()
        wanted = self._take is not None and self._take.id == exchange.ask.id
        if error is None:
            self._journal.feed(task.result())
            self._strikes = self._strikes if self._strikes >= _SUSPECT_AFTER else 0
            self.stage.source.link.note_progress()
            if wanted:
                self._answer(exchange, task.result())
        elif not isinstance(error, Stopped | OutOfTime | Fault):
            raise error
        else:
            if isinstance(error, Fault) and error.cause == "fatal":
                self.stage.brake.pull(error.message)
            if wanted:
                self._on_no_reply(exchange, error)
        if not self.flights and (then := self._after_flights):
            self._after_flights = None
            then()

    def _on_no_reply(self, exchange: Exchange, error: Stopped | OutOfTime | Fault) -> None:
        if isinstance(error, Stopped):
            self._hang_up()
            self._end_after_flights(lambda: self._on_end(self))
        elif isinstance(error, OutOfTime):
            self._deny(exchange, "timeout")
        elif error.cause == "context" and not exchange.opens_conversation:
            self._deny(exchange, "context")
        else:
            self._fail(Error("ProviderError", error.message, exchange.seat.name))

    def _answer(self, exchange: Exchange, turn: Turn) -> None:
        assert self._take is not None
        self._take.settle(exchange, turn)
        answer = wire.Answer(self._take.id, exchange.ask.call, turn.id, bytes(turn.reply), turn.usage, turn.seconds)
        self.stage.source.link.send(answer)

    def _deny(self, exchange: Exchange, stop: Limit) -> None:
        seat = exchange.seat
        if seat.role != "policy":
            self._fail(Error("SeatLimit", f"the {seat.role} seat {seat.name!r} reached its limit: {stop}", seat.name))
            return
        if exchange.request not in self._journal.limits:
            self._record(records.LimitHit(now(), *self.key, *exchange.request, stop))
        self.stage.source.link.send(wire.Denial(exchange.ask.id, exchange.ask.call, stop))

    def _on_lost(self, lost: wire.Lost) -> None:
        if self._strikes >= _SUSPECT_AFTER:
            self._isolated_deaths += lost.blame != "other"
        else:
            self._strikes += {"this": _SUSPECT_AFTER, "unknown": 1, "other": 0}[lost.blame]
        if self._isolated_deaths >= _GUILTY_AFTER:
            self._fail(Error("WorkerCrash", f"even played alone, its process {lost.cause}"))
        else:
            self._take = None
            self._dispatch()

    def _fail(self, error: Error) -> None:
        """End the episode from this side, so that no `except` in the taskset can turn our failure into a score."""
        take = self._take
        assert take is not None
        self._hang_up()
        self._end_after_flights(lambda: self._conclude(take, wire.Done(take.id, None, error)))

    def _hang_up(self) -> None:
        if self._take is not None:
            self.stage.source.link.send(wire.Cancel(self._take.id))
            self.stage.source.link.forget(self._take.id)
            self._take = None

    def _end_after_flights(self, then: Callable[[], None]) -> None:
        """A call that is at the server has been paid for, whether or not the episode still wants it."""
        if not self.flights:
            then()
            return
        self._after_flights = then
        for flight in self.flights.values():
            if not flight.call.sending:
                flight.cancel()

    def _conclude(self, take: Take, done: wire.Done) -> None:
        self.stage.source.link.note_progress()
        if self.key[3] >= 0:  # a warm-up has no outcome
            self.stage.ledger.append(self._outcome(take, done))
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
        source = self.stage.source
        own = source.seats[error.seat].config if error.seat else source.primary.config
        retries = own.retries if "retries" in own.model_fields_set else source.primary.config.retries
        return self._retries < retries.max_retries and (not retries.include or error.type in retries.include)

    def _outcome(self, take: Take, done: wire.Done) -> Outcome:
        verdict, turns = done.verdict, take.turns()
        outcome = Outcome(
            now(),
            *self.key,
            status="scored" if verdict else "error",
            reward=verdict.reward if verdict else None,
            passed=verdict.passed if verdict else None,
            stop=done.limit or ("length" if take.was_cut_off() else "done"),
            metrics=verdict.metrics if verdict else {},
            usage=take.policy_spend().total,
            timing=records.EpisodeTiming(
                rounded(time.monotonic() - self._started), rounded(sum(turn.seconds for turn in turns))
            ),
            error=done.error,
            digest=self._task.digest,
            turns=[turn.id for turn in turns],
            weights=self.stage.weights,
        )
        if verdict:
            outcome.seats, outcome.answer, outcome.unparsed = verdict.seats, verdict.answer, verdict.unparsed
            outcome.info = Raw(verdict.info) if verdict.info else records.ABSENT
            asked = {exchange.request for exchange in take.exchanges.values()}
            outcome.diverged = done.diverged or not self._journal.expected <= asked
        return outcome

    def _record(self, record: records.AnyRecord) -> None:
        self.stage.ledger.append(record)
        assert isinstance(record, records.OfEpisode)
        self._journal.feed(record)

    def _break_down(self, error: Exception) -> None:
        if not isinstance(error, StreamError):
            log.error("Internal error in episode %s", self.key, exc_info=error)
        self.stage.brake.pull(str(error) if isinstance(error, StreamError) else f"internal error: {error!r}", grace=0)
