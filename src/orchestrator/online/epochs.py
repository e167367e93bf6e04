"""Evaluates each checkpoint that is due, one at a time, until the trainer has ended and none is left."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from evalstream.config.sft import OnlineEvalConfig
from evalstream.store.records import Epoch, now
from orchestrator.client.model import ModelClient
from orchestrator.models.seats import Seat
from orchestrator.online.checkpoint_queue import CheckpointQueue
from orchestrator.online.policy_server import Policy
from orchestrator.online.schedule import Due
from orchestrator.online.weight_reload import ReloadError
from orchestrator.orchestrator import Orchestrator
from orchestrator.recording.recorder import Recorder
from orchestrator.recording.writer import StreamError
from orchestrator.scheduling.stop import GRACE_SECONDS, StopReason
from orchestrator.source import Source

log = logging.getLogger("evalstream")

EpochStatus = Literal["started", "complete", "incomplete", "cancelled", "skipped", "failed"]

_POLL_SECONDS = 0.2
_FRUITLESS_RELOADS = 3  # in a row, each followed by a restart before any reply
_WENT_BACK = "training went back to an earlier step"


class EpochReporter(Protocol):
    """Shows the epochs to the user."""

    redact: Callable[[str], str]

    def playing(self, step: int) -> AbstractAsyncContextManager[None]: ...

    def recorded(self, epoch: Epoch) -> None: ...


class Epochs:
    def __init__(
        self,
        config: OnlineEvalConfig,
        sources: Sequence[Source],
        orchestrator: Orchestrator,
        recorder: Recorder,
        checkpoints: CheckpointQueue,
        policy: Policy,
        reporter: EpochReporter,
    ) -> None:
        self.halted: StopReason | None = None
        self._config = config
        self._sources = sources
        self._orchestrator = orchestrator
        self._recorder = recorder
        self._checkpoints = checkpoints
        self._policy = policy
        self._reporter = reporter
        self._tried: set[Due] = set()
        """An epoch that falls short waits for a resume."""
        self._outdated: str | None = None
        """Why the epoch under way is no longer wanted."""
        self._evaluating = False
        self._given_up: set[str] = set()

    async def run(self, trainer_ended: Callable[[], bool]) -> None:
        """Evaluate checkpoints as they become due. Raises StreamError; any other failure ends only its epoch."""
        due: Due | None = None
        playing: asyncio.Task[None] | None = None
        try:
            while playing or not self.halted:
                await self._checkpoints.scan(final=trainer_ended())
                if playing is not None and playing.done():
                    playing.result()
                    playing = None
                if playing is None:
                    self._record_lost()
                    if due := self._next():
                        playing = asyncio.create_task(self._epoch(due))
                    elif self._checkpoints.is_final:
                        await self._checkpoints.prune(spared=None)
                        return
                elif due is not None:
                    self._cancel_if_outdated(due, playing)
                await self._checkpoints.prune(spared=due.step if due else None)
                await (asyncio.wait([playing], timeout=_POLL_SECONDS) if playing else asyncio.sleep(_POLL_SECONDS))
        finally:
            if playing is not None:
                playing.cancel()
                await asyncio.gather(playing, return_exceptions=True)

    def halt(self, reason: StopReason, grace: float) -> None:
        self.halted = self.halted or reason
        self._orchestrator.stop(reason, grace)

    def _queue(self) -> list[Due]:
        return [due for due in self._checkpoints.pending() if due not in self._tried]

    def _next(self) -> Due | None:
        while self._orchestrator.stopped is None and (queue := self._queue()):
            due, newest = queue[0], queue[-1]
            self._tried.add(due)
            if not self._checkpoints.known[due.step].is_intact():
                self._drop(due, "its checkpoint was removed before it could be evaluated")
            elif self._config.cancel_on_new_checkpoint and due != newest:
                self._drop(due, f"step {newest.step} was already due")
            else:
                return due
        return None

    def _cancel_if_outdated(self, due: Due, playing: asyncio.Task[None]) -> None:
        if self.halted and not self._evaluating:  # it is waiting for a server, with no call to lose
            playing.cancel()
        later = [other.step for other in self._queue() if other.step > due.step]
        if due.step in self._checkpoints.lost:
            self._outdated = _WENT_BACK
        elif self._checkpoints.known[due.step].weights != due.weights:
            self._outdated = "the step was published again, with other weights"
        elif later and self._config.cancel_on_new_checkpoint:
            self._outdated = f"step {later[-1]} became due"
        if self._outdated:
            self._orchestrator.interrupt(StopReason("training", self._outdated), GRACE_SECONDS)

    async def _epoch(self, due: Due) -> None:
        self._outdated = None
        self._record(due, "started")
        status: EpochStatus = "incomplete"
        try:
            reason = await self._play(due)
        except asyncio.CancelledError:
            reason = self.halted.text if self.halted else "interrupted"
        except StreamError:
            raise
        except ReloadError as error:
            status, reason = "failed", str(error)
        except Exception as error:
            log.error("Internal error at step %d", due.step, exc_info=error)
            status, reason = "failed", f"internal error: {error!r}"
        if not any(tally.owed for tally in self._recorder.tally.at_step(due.step).values()):
            status, reason = "complete", None
        elif self._outdated and status != "failed":
            status, reason = "cancelled", self._outdated
        self._record(due, status, reason)

    async def _play(self, due: Due) -> str | None:
        checkpoint, tally, fruitless = self._checkpoints.known[due.step], self._recorder.tally, 0
        while True:
            calls = tally.spend.calls
            async with self._policy.holding(checkpoint, self._on_restart) as (clients, detector):
                reachable = await self._reachable(due)
                reason = (
                    None if detector.restart_sign or self._outdated else await self._evaluate(due, reachable, clients)
                )
            if detector.restart_sign is None or self._outdated or self._orchestrator.stopped:
                lost = ", ".join(name for name in due.sources if name not in reachable)
                return reason or (f"lost the env-server of {lost}" if lost else None)
            fruitless = 0 if tally.spend.calls > calls else fruitless + 1
            if fruitless >= _FRUITLESS_RELOADS:
                raise ReloadError(f"the server keeps failing: {detector.restart_sign}")
            log.warning(
                "Step %d: %s; loading its weights again", due.step, self._reporter.redact(detector.restart_sign)
            )

    def _on_restart(self, sign: str) -> None:
        self._orchestrator.interrupt(StopReason("provider", sign), 0)

    async def _evaluate(self, due: Due, only: list[str], clients: Mapping[Seat, ModelClient]) -> str | None:
        self._evaluating = True
        try:
            async with self._reporter.playing(due.step):
                stopped = await self._orchestrator.evaluate(due.step, due.weights, only, clients)
                return stopped.text if stopped else None
        finally:
            self._evaluating = False

    async def _reachable(self, due: Due) -> list[str]:
        """The due sources whose env-servers are up, after waiting for any that has not been given up on before."""
        sources = [source for source in self._sources if source.name in due.sources]
        started = time.monotonic()
        for source in sources:
            deadline = started + source.config.serve.reconnect_timeout
            while not source.servers.is_up and source.name not in self._given_up and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        self._given_up |= {source.name for source in sources if not source.servers.is_up}
        return [source.name for source in sources if source.servers.is_up]

    def _record_lost(self) -> None:
        for step in sorted(self._checkpoints.lost):
            self._record(Due(step, self._checkpoints.lost.pop(step), ()), "cancelled", _WENT_BACK)

    def _drop(self, due: Due, reason: str) -> None:
        before = self._recorder.tally.epochs.get(due.step)
        self._record(due, "cancelled" if before and before.weights == due.weights else "skipped", reason)

    def _record(self, due: Due, status: EpochStatus, reason: str | None = None) -> None:
        epoch = Epoch(now(), due.step, due.weights, list(due.sources), status, reason and self._reporter.redact(reason))
        self._recorder.append(epoch)
        log.info("Step %d (weights %s): %s%s", due.step, due.weights, status, f": {epoch.reason}" if reason else "")
        self._reporter.recorded(epoch)
