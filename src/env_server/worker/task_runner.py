"""Runs one dispatch, from finding its task to reporting how it ended."""

import asyncio
import copy
import functools
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from env_server.dispatch.abandoned_calls import check_abandoned
from env_server.dispatch.context import DispatchContext
from env_server.dispatch.loop_accounting import EpisodeAccount, LoopAccounting
from env_server.episode.episode import LiveEpisode
from env_server.episode.outcome import as_score, check_score, overran, raised
from env_server.sandbox.seat_setup import SeatSetup
from env_server.worker.task_index import TaskIndex
from evalstream.episode import Link
from evalstream.errors import EpisodeError
from evalstream.limits import REQUEST_BYTES
from evalstream.sandbox import SandboxWrecked
from evalstream.score import Score
from evalstream.system import running_time
from evalstream.system.json_values import dumps
from evalstream.taskset import Taskset
from evalstream.wire.messages import Dispatch, Done, SeatRules, TaskData, ToClient

_UNWIND_SECONDS = 3.0  # for the taskset's own `finally` blocks, once it has been cancelled
_TEARDOWN_SECONDS = 60.0  # for what the episode holds, such as a container
_LATE_SECONDS = 0.1  # a reply that comes just inside the deadline still gets graded


@functools.lru_cache(maxsize=64)
def read_rules(encoded: bytes) -> tuple[dict[str, SeatRules], dict[str, float]]:
    """Decode each seat's rules, and the episode's timeouts: the longest that any seat sets for a phase."""
    rules = msgspec.json.decode(encoded, type=dict[str, SeatRules])
    timeouts: dict[str, float] = {}
    for seat in rules.values():
        for phase, seconds in seat.timeouts.items():
            if phase != "rollout" or seat.role == "policy":
                timeouts[phase] = max(seconds, timeouts.get(phase, 0.0))
    return rules, timeouts


class TaskRunner:
    def __init__(
        self,
        dispatch: Dispatch,
        taskset: Taskset,
        task_index: TaskIndex,
        set_up_seats: Callable[[bytes], Mapping[str, SeatSetup]],
        accounting: LoopAccounting,
        send: Callable[[ToClient], None],
        on_finished: Callable[[Done], None],
    ) -> None:
        """Start the episode. `on_finished` is called once, however it ends."""
        rules, timeouts = read_rules(dispatch.rules)
        self._dispatch = dispatch
        self._taskset = taskset
        self._send = send
        self._task_index = task_index
        self._set_up_seats = set_up_seats
        self._on_finished: Callable[[Done], None] | None = on_finished
        self._account = EpisodeAccount(accounting, dispatch.id, timeouts)
        self.context = DispatchContext(dispatch, rules, self._account, send, self._fail)
        self._episode: LiveEpisode | None = None
        self._tearing_down = False
        self._done: Done | None = None
        """The outcome. The first one that is set stands."""
        self._task = self._account.start(self._run_to_end())
        self._task.add_done_callback(lambda _: self._finish())

    def enforce_deadline(self) -> None:
        account = self._account
        if account.closes_at is not None:
            if running_time.now() > account.closes_at:
                self._finish()
        elif account.clock.running and account.clock.left() <= 0:
            phase = account.clock.phase
            if not (phase == "rollout" and self.context.interrupt()):
                self._cut_off(overran(self._dispatch.id, phase))

    def cancel(self) -> None:
        self._cut_off(raised(self._dispatch.id, EpisodeError("cancelled")))

    def _fail(self, error: EpisodeError) -> None:
        if self._done is None:
            self._done = raised(self._dispatch.id, error)
            self._account.closes_at = running_time.now() + _UNWIND_SECONDS
            # Not at once: this may be the episode's own step, and the cancellation must not reach its teardown.
            asyncio.get_running_loop().call_soon(lambda: self._tearing_down or self._task.cancel())

    def _cut_off(self, done: Done) -> None:
        if self._done is None:
            self._done = done
            self._account.closes_at = running_time.now() + _UNWIND_SECONDS
            self._task.cancel()

    async def _run_to_end(self) -> None:
        dispatch, context, clock = self._dispatch, self.context, self._account.clock
        episode: LiveEpisode | None = None
        try:
            seat_setup = self._set_up_seats(dispatch.rules)
            task = await self._copy_of_task(dispatch.task, dispatch.digest)
            if dispatch.wants_data and len(data := dumps(task)) <= REQUEST_BYTES:
                self._send(TaskData(dispatch.id, data))
            earlier = [
                Link(await self._copy_of_task(link.task, link.digest), as_score(link.verdict))
                for link in dispatch.earlier
            ]
            episode = self._episode = LiveEpisode(context, self._taskset, task, earlier, seat_setup)
            result = await self._run_taskset(episode)
            done = Done(dispatch.id, check_score(result, context.rules, context.requests.ended_cut_off))
        except BaseException as error:
            done = raised(dispatch.id, error)
        if context.requests.abandoned and done.error is None and self._done is None:
            done = await self._check_abandoned(done)
        self._tearing_down = True
        if done.error is None and clock.left() < -_LATE_SECONDS:  # it blocked the loop, so it was not cut off
            done = overran(dispatch.id, clock.phase)
        self._done = self._done or done
        if episode and episode.lease:
            self._account.closes_at = running_time.now() + _TEARDOWN_SECONDS
            self._account.publish_deadline()
            try:
                await episode.lease.close()
            except Exception:
                traceback.print_exc(file=sys.stderr)
        self._finish()

    async def _run_taskset(self, episode: LiveEpisode) -> Any:
        """Return what `run` does. A policy that wrecks its sandbox scores 0."""
        try:
            try:
                return await self._taskset.run(episode.task, episode)
            except ExceptionGroup as group:
                if group.split(SandboxWrecked)[1] is None:
                    raise SandboxWrecked(group.exceptions[0]) from group
                raise
        except SandboxWrecked as wreck:
            return Score(0.0, info={"wrecked": str(wreck)}, reason=str(wreck))

    async def _check_abandoned(self, done: Done) -> Done:
        """Replace the score with an error if the taskset gave up on a reply that the policy did not delay."""
        try:
            with self._account.clock.paused():
                if error := await check_abandoned(self.context.requests.abandoned):
                    raise error
        except BaseException as ending:
            return raised(done.id, ending)
        return done

    async def _copy_of_task(self, key: str, digest: str) -> Any:
        if not self._task_index.has(key, digest):
            with self._account.clock.paused():
                await asyncio.to_thread(self._task_index.find, key, digest)
        return copy.deepcopy(self._task_index.find(key, digest))

    def _finish(self) -> None:
        """Report the outcome, and cancel whatever the episode has left running."""
        if self._on_finished is None or self._done is None:
            return
        on_finished, self._on_finished = self._on_finished, None
        self._account.closes_at = running_time.now() + _UNWIND_SECONDS
        if self._episode and self._episode.lease:
            self._episode.lease.abandon()
        for task in self._account.tasks - {asyncio.current_task()}:
            task.cancel()
        self._done.limit = self.context.requests.limit or self._done.limit
        self._done.diverged = self.context.diverged
        on_finished(self._done)
        # Break the reference cycles, so that the episode's memory is freed now and not at the next collection.
        self.context.requests.close()
        self._episode = None
        del self.context
