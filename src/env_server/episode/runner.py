"""Plays one dispatch, from finding its task to reporting how it ended."""

import asyncio
import copy
import functools
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from env_server.episode.episode import LiveEpisode
from env_server.episode.outcome import as_score, check_score, overran, raised
from env_server.episode.seat_setup import SeatSetup
from env_server.worker.loop_accounting import EpisodeAccount, LoopAccounting
from env_server.worker.task_index import TaskIndex
from evalstream.episode import Link
from evalstream.errors import EpisodeError
from evalstream.sandbox import SandboxWrecked
from evalstream.score import Score
from evalstream.taskset import Taskset
from evalstream.wire.messages import Dispatch, Done, SeatRules, ToClient

_UNWIND_SECONDS = 3.0  # for the taskset's own `finally` blocks, once it has been cancelled
_TEARDOWN_SECONDS = 60.0  # for what the episode holds, such as a container
_LATE_SECONDS = 0.1  # a reply that lands just inside the deadline still gets graded


@functools.lru_cache(maxsize=64)
def read_rules(encoded: bytes) -> tuple[dict[str, SeatRules], dict[str, float]]:
    """Each seat's rules, and the episode's deadlines: the longest that any seat sets for a phase."""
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
        equip: Callable[[bytes], Mapping[str, SeatSetup]],
        steps: LoopAccounting,
        send: Callable[[ToClient], None],
        on_finished: Callable[[Done], None],
    ) -> None:
        rules, timeouts = read_rules(dispatch.rules)
        self._dispatch = dispatch
        self._taskset = taskset
        self._task_index = task_index
        self._equip = equip
        self._playing = True
        self._on_finished: Callable[[Done], None] | None = on_finished
        self._account = EpisodeAccount(steps, dispatch.id, timeouts)
        self._done: Done | None = None
        self.episode = LiveEpisode(dispatch, rules, self._account, send, taskset, self._fail)
        self._task = self._account.start(self._play())
        self._task.add_done_callback(lambda _: self._finish())

    def tick(self) -> None:
        """Enforce the deadlines."""
        account = self._account
        if account.closes_at is not None:
            if time.monotonic() > account.closes_at:
                self._finish()
        elif account.clock.running and account.clock.left() <= 0:
            phase = account.clock.phase
            if not (phase == "rollout" and self.episode.interrupt()):
                self._cut_off(overran(self._dispatch.id, phase))

    def cancel(self) -> None:
        self._cut_off(raised(self._dispatch.id, EpisodeError("cancelled")))

    def _fail(self, error: EpisodeError) -> None:
        if self._done is None:
            self._done = raised(self._dispatch.id, error)
            self._account.closes_at = time.monotonic() + _UNWIND_SECONDS
            # Later, since this may be the episode's own step, and the cancelling must not land in its teardown.
            asyncio.get_running_loop().call_soon(lambda: self._playing and self._task.cancel())

    def _cut_off(self, done: Done) -> None:
        if self._done is None:
            self._done = done
            self._account.closes_at = time.monotonic() + _UNWIND_SECONDS
            self._task.cancel()

    async def _play(self) -> None:
        dispatch, episode, clock = self._dispatch, self.episode, self._account.clock
        try:
            episode.seat_setup = self._equip(dispatch.rules)
            task = episode.task = copy.deepcopy(await self._find(dispatch.task, dispatch.digest))
            episode.earlier = [
                Link(copy.deepcopy(await self._find(link.task, link.digest)), as_score(link.verdict))
                for link in dispatch.earlier
            ]
            done = Done(dispatch.id, check_score(await self._run(task), episode.rules))
        except BaseException as error:
            done = raised(dispatch.id, error)
        if episode.calls.abandoned and done.error is None and self._done is None:
            done = await self._check_abandoned(done)
        self._playing = False
        if done.error is None and clock.left() < -_LATE_SECONDS:  # it blocked, so no tick could cut it off
            done = overran(dispatch.id, clock.phase)
        self._done = self._done or done
        if episode.teardown is not None:
            self._account.closes_at = time.monotonic() + _TEARDOWN_SECONDS
            self._account.publish_deadline()
            try:
                await episode.teardown.aclose()
            except Exception:
                traceback.print_exc(file=sys.stderr)
        self._finish()

    async def _run(self, task: Any) -> Any:
        try:
            try:
                return await self._taskset.run(task, self.episode)
            except ExceptionGroup as group:
                if group.split(SandboxWrecked)[1] is None:
                    raise SandboxWrecked(group.exceptions[0]) from group
                raise
        except SandboxWrecked as wreck:
            return Score(0.0, info={"wrecked": str(wreck)})

    async def _check_abandoned(self, done: Done) -> Done:
        """A deadline of the taskset's own must not turn our back-off into the policy's zero."""
        try:
            with self._account.clock.paused():
                for blame in list(self.episode.calls.abandoned):  # a task left running may add more for ever
                    if error := await blame:
                        raise error
        except BaseException as ending:
            return raised(done.id, ending)
        return done

    async def _find(self, key: str, digest: str) -> Any:
        if self._task_index.has(key, digest):
            return self._task_index.find(key, digest)
        with self._account.clock.paused():
            return await asyncio.to_thread(self._task_index.find, key, digest)

    def _finish(self) -> None:
        if self._on_finished is None or self._done is None:
            return
        on_finished, self._on_finished = self._on_finished, None
        self._account.closes_at = time.monotonic() + _UNWIND_SECONDS
        if self.episode.lease is not None:
            self.episode.lease.abandon()
        for task in self._account.tasks - {asyncio.current_task()}:
            task.cancel()
        self._done.limit = self.episode.calls.limit or self._done.limit
        self._done.diverged = self.episode.diverged
        on_finished(self._done)
        # With these cycles broken, an episode's memory is freed at once, and not when the collector comes round.
        self.episode.calls.close()
        del self.episode
