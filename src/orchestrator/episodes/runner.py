"""One episode from its start to its record: sends it to an env-server, and answers each of its model requests."""

import asyncio
import itertools
import logging
import time

from msgspec import Raw

from evalstream.dialects.base import UnsupportedRequest
from evalstream.errors import Limit
from evalstream.store import records
from evalstream.store.plan import PlannedTask
from evalstream.store.records import Error, Outcome, Turn, now
from evalstream.wire import messages as wire
from orchestrator.client.blame import ending_for, error_for_limit
from orchestrator.client.call import OutOfTime
from orchestrator.client.faults import Fault
from orchestrator.episodes.context import SourceContext
from orchestrator.episodes.crashes import CrashCount
from orchestrator.episodes.dispatch import DispatchState, ModelRequest
from orchestrator.episodes.model_call import LiveCall, rounded
from orchestrator.episodes.retry_budget import RetryBudget
from orchestrator.replay.cache import RequestKey
from orchestrator.scheduling.stop import Stopped, StopReason

log = logging.getLogger("evalstream")


class _Failed(Exception):
    """Ends the episode from this side, so that no `except` in the taskset can turn our failure into a score."""

    def __init__(self, error: Error) -> None:
        self.error = error


class EpisodeRunner:
    _retry_budget: RetryBudget | None = None
    _failed_status: int | None = None
    """The HTTP status behind the latest try's error, if it had one."""

    def __init__(self, context: SourceContext, task: PlannedTask, rollout: int, earlier: list[wire.Earlier]) -> None:
        self.context = context
        self.key: records.EpisodeKey = context.source.name, context.step, task.key, rollout
        self.live_calls: dict[RequestKey, LiveCall] = {}
        self._task = task
        self._earlier = earlier
        self._servers = context.source.servers
        self._cache = context.recorder.replay_cache(self.key, task.digest, context.weights)
        self._serving: tuple[DispatchState, asyncio.Future[wire.Done | wire.Lost | None]] | None = None
        """The dispatch that is under way, and how it ends: with None if the run stops."""
        self._crashes = CrashCount()
        self._replicas: dict[str, int] = {}
        self._started = time.monotonic()

    async def run(self) -> None:
        """Play the episode and record its outcome, unless the run stops first. Raises StreamError."""
        try:
            for retries in itertools.count():
                error = await (self._replay_or_redo() if self._is_to_be_redone(retries) else self._try_once())
                if error is None or not self._may_retry(error):
                    return
        except Stopped:
            await self._finish_live_calls()
        finally:
            for call in self.live_calls.values():
                call.task.cancel()

    async def _try_once(self) -> Error | None:
        """Play the episode to an outcome, record that, and return its error if it is one."""
        self._crashes.note_retry()
        state, done = await self._play()
        if self.live_calls:
            await self._finish_live_calls()
        self._record_outcome(state, done)
        return done.error

    async def _replay_or_redo(self) -> Error | None:
        """Replay an episode that was an error. If it fails again and gets no further, draw all its replies anew."""
        recorded = list(self._cache.turns.values())
        error = await self._try_once()
        if error and recorded and recorded == list(self._cache.turns.values()) and self.context.stop.reason is None:
            for turn in reversed(recorded):  # so that a crash in between leaves a whole start to replay
                self._record(records.Rejection(now(), *self.key, turn.id, redo=True))
            return await self._try_once()
        return error

    def _is_to_be_redone(self, retries: int) -> bool:
        context, (source, step, task, rollout) = self.context, self.key
        if not context.redo_errors or retries or rollout < 0 or context.source.primary not in context.clients:
            return False
        return context.recorder.tally.source_tallies[source, step].episodes[task][rollout] is not None

    async def _play(self) -> tuple[DispatchState, wire.Done]:
        """Dispatch the episode, and again whenever its worker is lost. Each new dispatch replays what is recorded."""
        while True:
            if not self._servers.is_up:
                await self.context.stop.wait_for(self._servers.up)
            if self.context.stop.reason is not None:
                raise Stopped
            state, ending = self._serving = self._dispatch(), self.context.loop.create_future()
            try:
                end = await ending  # meanwhile, `_receive` answers its requests
            finally:
                self._serving = None
                self._servers.cancel(state.id)
            if end is None:
                raise Stopped
            if isinstance(end, wire.Done):
                return state, end
            self.context.last_dispatched = None  # the task's contents may have been lost with it
            if self._crashes.add(end):
                error = Error("WorkerCrash", f"even played alone, its process {end.cause}")
                return state, wire.Done(state.id, None, error)

    def _dispatch(self) -> DispatchState:
        context, task, rollout = self.context, self._task, self.key[3]
        context.recorder.append_soon(start := records.Start(now(), *self.key, task.digest, context.weights))
        self._cache.feed(start)
        state = DispatchState(self._servers.open(self._receive))
        results = self._cache.results
        if context.source.primary not in context.clients:  # a rescore grades the very transcript that was recorded
            results = self._cache.outdated_results | results
        wants_data = task.digest != context.last_dispatched and task.digest not in context.recorder.tally.task_data
        context.last_dispatched = task.digest
        seed, alone = f"{context.seed}/{task.key}/{rollout}", self._crashes.is_suspect
        self._servers.send(
            wire.Dispatch(
                state.id, task.key, task.digest, rollout, seed, context.rules, self._earlier, results, alone, wants_data
            )
        )
        return state

    def _receive(self, item: wire.ToClient | LiveCall) -> None:
        """Take a message from the env-server, or a live call that has ended, and end the dispatch if it is the last."""
        state, ending = self._serving if self._serving and not self._serving[1].done() else (None, None)
        end: wire.Done | wire.Lost | None = None
        try:
            if isinstance(item, LiveCall):
                result = self._collect(item)
                if state and item.request.ask.id == state.id:
                    self._reply(state, item.request, result)
                return
            if not state or item.id != state.id or not (end := self._handle_message(state, item)):
                return
        except _Failed as failed:
            end = wire.Done(0, None, failed.error)
        except Stopped:
            pass
        except Exception as error:
            self.context.stop.request_for_error(error, f"in episode {self.key}")
        if ending:
            ending.set_result(end)

    def _handle_message(self, state: DispatchState, message: wire.ToClient) -> wire.Done | wire.Lost | None:
        """Return the message if it is the dispatch's last. Raises _Failed or Stopped."""
        if type(message) is wire.Ask:
            self._handle_request(state, message)
        elif type(message) is wire.Done or type(message) is wire.Lost:
            return message
        elif type(message) is wire.TaskData:
            if self._task.digest not in self.context.recorder.tally.task_data:  # another rollout may have sent it
                self.context.recorder.append_soon(records.TaskData(now(), self._task.digest, Raw(message.data)))
        elif type(message) is wire.RecordResult:
            self._record(records.Result(now(), *self.key, message.name, Raw(message.value)))
            if message.request:
                self._servers.send(wire.ResultRecorded(state.id, message.request))
        elif type(message) is wire.Reject:
            self._record(records.Rejection(now(), *self.key, state.reject(message.request).id))
        elif type(message) is wire.Entered:
            self._record(records.Phase(now(), *self.key, message.phase))
        return None

    def _handle_request(self, state: DispatchState, ask: wire.Ask) -> None:
        """Answer from the record, refuse at a limit, or call the model."""
        seat = self.context.source.seats[ask.seat]
        try:
            request = state.add_request(ask, seat, self.context.seat_hashes[ask.seat])
        except UnsupportedRequest as error:
            raise _Failed(Error(type(error).__name__, str(error), seat.name)) from None
        key = request.key
        if turn := self._cache.turns.get(key):
            self._reply(state, request, turn)
        elif call := self.live_calls.get(key):
            call.request = request  # an earlier dispatch started the call, and this one takes it over
        elif limit := self._cache.limits.get(key) or state.limit_for(request):
            self._deny(request, limit)
        elif seat not in self.context.clients:
            message = f"seat {seat.name} made a request that the run has no reply to, so its prompt has changed"
            raise _Failed(Error("PromptChanged", message, seat.name))
        else:
            draw = self._cache.rejections(key)
            self.live_calls[key] = LiveCall(self.context, self.key, request, draw, self._replicas, self._receive)

    def _collect(self, call: LiveCall) -> Turn | Stopped | OutOfTime | Fault:
        """Take note of a call that has ended, whether or not the episode still wants it."""
        del self.live_calls[call.request.key]
        result = call.result()
        if isinstance(result, Turn):
            self._cache.feed(result)
            self._crashes.note_progress()
            self._servers.note_progress()
        elif isinstance(result, Fault) and result.cause == "fatal":
            self.context.stop.request(StopReason("provider", result.message))
        return result

    def _reply(self, state: DispatchState, request: ModelRequest, result: Turn | Stopped | OutOfTime | Fault) -> None:
        if isinstance(result, Turn):
            state.add_turn(request, result)
            self._servers.send(
                wire.Answer(state.id, request.ask.request, result.id, bytes(result.reply), result.usage, result.seconds)
            )
        elif isinstance(result, Stopped):
            raise result
        elif isinstance(result, OutOfTime):
            self._deny(request, "timeout")
        else:
            seat = request.seat
            ending = ending_for(result, seat.name, seat.config, opens_conversation=request.opens_conversation)
            if isinstance(ending, Error):
                self._failed_status = result.status
                raise _Failed(ending)
            self._deny(request, ending)

    def _deny(self, request: ModelRequest, limit: Limit) -> None:
        if error := error_for_limit(limit, request.seat.name, request.seat.role):
            raise _Failed(error)
        if request.key not in self._cache.limits:
            self._record(records.LimitHit(now(), *self.key, *request.key, limit))
        self._servers.send(wire.Denial(request.ask.id, request.ask.request, limit))

    async def _finish_live_calls(self) -> None:
        """Wait for the calls that a provider already has: they are paid for, so their turns must be recorded."""
        for call in self.live_calls.values():
            call.cancel_unless_sent()
        while self.live_calls:
            await asyncio.wait([call.task for call in self.live_calls.values()])

    def _record_outcome(self, state: DispatchState, done: wire.Done) -> None:
        self._servers.note_progress()
        source, _, task, rollout = self.key
        if rollout >= 0:  # a warm-up has no outcome
            self.context.recorder.append(self._outcome(state, done))
        if error := done.error:
            what = f"{error.type}: {error.message}\n{error.traceback or ''}"
            log.error("%s/%s/%d failed: %s", source, task, rollout, what, extra={"log_only": True})

    def _outcome(self, state: DispatchState, done: wire.Done) -> Outcome:
        verdict, played = done.verdict, state.add_up()
        outcome = Outcome(
            now(),
            *self.key,
            status="scored" if verdict else "error",
            reward=verdict.reward if verdict else None,
            passed=verdict.passed if verdict else None,
            stop=done.limit or ("length" if played.was_cut_off else "done"),
            metrics=verdict.metrics if verdict else {},
            usage=played.policy_spend.total,
            timing=records.EpisodeTiming(rounded(time.monotonic() - self._started), rounded(played.model_seconds)),
            error=done.error,
            digest=self._task.digest,
            turns=played.turn_ids,
            weights=self.context.weights,
        )
        if verdict:
            outcome.seats, outcome.answer, outcome.unparsed = verdict.seats, verdict.answer, verdict.unparsed
            outcome.gold, outcome.reason = verdict.gold, verdict.reason
            if not self.context.recorder.tally.plan.sources[outcome.source].is_graded:
                outcome.reward = outcome.passed = None
            outcome.info = Raw(verdict.info) if verdict.info else records.ABSENT
            outcome.diverged = done.diverged or not self._cache.expected <= played.asked
        return outcome

    def _may_retry(self, error: Error) -> bool:
        source = self.context.source
        own = source.seats[error.seat].config if error.seat else source.primary.config
        retries = own.retries if "retries" in own.model_fields_set else source.primary.config.retries
        status, self._failed_status = self._failed_status, None
        self._retry_budget = self._retry_budget or RetryBudget()
        return self._retry_budget.spend(retries, error, status)

    def _record(self, record: records.AnyRecord) -> None:
        self.context.recorder.append(record)
        assert isinstance(record, records.OfEpisode)
        self._cache.feed(record)
