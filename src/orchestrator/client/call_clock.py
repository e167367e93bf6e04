"""Times a model call, counting only the time in which this process ran and the call's host was working.

A silent host may be writing a long reply, or may have stalled. Where that bears on an episode's deadline, a probe
tells which: a request for one token, which a working host answers quickly.
"""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, cast

from evalstream.system import running_time

_SILENT_SECONDS = 60.0  # how long a host is probed once a call is out of time
_LEAST_SECONDS = 1.0  # no shorter wait, for a reply or for a probe, is taken for a sign of trouble
_UNUSUAL = 2.0  # a wait is unusual from this many times the usual one
# As shares of the time that a call may take: a silence that is not worth a probe, and one that always is.
_NEGLIGIBLE, _ALARMING = 0.1, 0.75


class _Silence(NamedTuple):
    began: float
    probed: float
    ended: float


class Liveness:
    """When one host was working, as its replies, its streamed tokens and its answers to probes show."""

    def __init__(self, probe: Callable[[], Awaitable[bool]]) -> None:
        self.heard_at = -math.inf
        self.usual_seconds = math.inf
        """A moving average of the time that a reply takes."""
        self._probe = probe
        self._probe_seconds = math.inf
        """What a probe takes when the host works. Until one has measured that, the quickest reply stands in."""
        self._silences: deque[_Silence] = deque(maxlen=256)
        self._unanswered: _Silence | None = None
        self._next_probe_at = 0.0
        self._probes: set[asyncio.Task[None]] = set()
        self._answered = asyncio.Event()
        self._timing: asyncio.Task[None] | None = None

    def heard(self, now: float) -> None:
        self.heard_at = now
        if self._unanswered is not None:
            self._silences.append(self._unanswered._replace(ended=now))
            self._unanswered, self._next_probe_at, self._timing = None, 0.0, None
            self._answered.set()
            for probe in self._probes:
                probe.cancel()

    def replied(self, began: float) -> float:
        """Note a reply to a call that was sent at `began`, and return the seconds that the host worked on it."""
        self.heard(now := running_time.now())
        seconds = now - began
        self._probe_seconds = min(self._probe_seconds, seconds)
        if self._silences:
            seconds -= sum(stall.ended - max(stall.began, began) for stall in self._stalls_since(began))
        self.usual_seconds = seconds if self.usual_seconds == math.inf else 0.8 * self.usual_seconds + 0.2 * seconds
        return seconds

    def probe_if_due(self, silent_since: float) -> None:
        """Send a probe. While none is answered, more follow at doubling intervals, since a host may drop requests."""
        if (now := running_time.now()) < self._next_probe_at:
            return
        self._unanswered = self._unanswered or _Silence(silent_since, now, math.inf)
        self._next_probe_at = now + min(max(_LEAST_SECONDS, now - self._unanswered.probed), _SILENT_SECONDS)
        self._answered.clear()
        self._probes.add(probe := asyncio.create_task(self._listen_for_probe()))
        probe.add_done_callback(self._probes.discard)

    async def wait_for_answer(self, silent_since: float) -> bool:
        """Probe until the host answers anything, and return whether it did within _SILENT_SECONDS."""
        give_up_at = running_time.now() + _SILENT_SECONDS
        while self.heard_at <= silent_since and running_time.now() < give_up_at:
            self.probe_if_due(silent_since)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), _LEAST_SECONDS)
        return self.heard_at > silent_since

    async def stalled(self, began: float, ended: float, may_have_blocked: bool) -> bool:
        """Whether the host stalled during a call that was given up at `ended`.

        A host that serves one call at a time answers a probe as soon as that call is given up. With
        `may_have_blocked`, a silence that ends so is no stall.
        """
        if any(one.ended > began and one.ended - one.probed > _LEAST_SECONDS for one in self._silences):
            # The host may be this slow with every request, so time one more.
            self._timing = self._timing or asyncio.create_task(self._time_a_probe())
            await asyncio.shield(self._timing)
        return any(
            not (may_have_blocked and ended <= stall.ended <= ended + self._patience)
            for stall in self._stalls_since(began)
        )

    @property
    def _patience(self) -> float:
        return max(_LEAST_SECONDS, _UNUSUAL * self._probe_seconds)

    def _stalls_since(self, began: float) -> list[_Silence]:
        return [one for one in self._silences if one.ended > began and one.ended - one.probed > self._patience]

    async def _listen_for_probe(self) -> None:
        if await self._probe():
            self.heard(running_time.now())

    async def _time_a_probe(self) -> None:
        sent = running_time.now()
        self._probe_seconds = running_time.now() - sent if await self._probe() else 0.0


class CallClock:
    """Raises TimeoutError in its block after `seconds_left` in all, or after `timeout` with no progress."""

    def __init__(self, host: Liveness, seconds_left: float, timeout: float) -> None:
        self.began = self._progress_at = running_time.now()
        self._is_out_of_time = False
        """It was `seconds_left` that ran out."""
        self._host = host
        self._seconds_left = seconds_left
        self._timeout = timeout
        self._has_expired = False
        self._task = cast("asyncio.Task[object]", asyncio.current_task())

    def __enter__(self) -> None:
        # Neither a deadline nor a probe is due sooner, and a quick call never needs the full check.
        first = min(_NEGLIGIBLE * self._seconds_left, self._timeout)
        self._timer = self._task.get_loop().call_later(max(0.0, first), self._check)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        if self._has_expired and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def note_progress(self) -> None:
        self._progress_at = running_time.now()
        self._host.heard(self._progress_at)

    async def explain(self, follows_stall: bool) -> Literal["timeout", "silent", "stalled", "deadline"]:
        """Say why the block was ended. Only with "deadline" did the host work all the while that it had."""
        if not self._is_out_of_time:
            return "timeout"
        host, deadline = self._host, self.began + self._seconds_left
        is_just_heard = deadline - host.heard_at <= min(_LEAST_SECONDS, _NEGLIGIBLE * self._seconds_left)
        if not (is_just_heard or await host.wait_for_answer(max(self.began, host.heard_at))):
            return "silent"
        return "stalled" if await host.stalled(self.began, deadline, may_have_blocked=follows_stall) else "deadline"

    def _check(self) -> None:
        """End the block or probe, if either is due. The loop's timers run on in a suspension, so this may be early."""
        now, allowed, host = running_time.now(), self._seconds_left, self._host
        deadline = self.began + allowed
        if now >= (end := min(deadline, self._progress_at + self._timeout)):
            self._has_expired, self._is_out_of_time = True, end == deadline
            self._task.cancel()
            return
        unusual = max(_LEAST_SECONDS, _UNUSUAL * host.usual_seconds)
        worth_a_probe = max(_NEGLIGIBLE * allowed, min(unusual, _ALARMING * allowed))
        silent_since = max(self.began, host.heard_at)
        if now >= (check_at := silent_since + worth_a_probe):
            host.probe_if_due(silent_since)
            check_at = now + _LEAST_SECONDS
        self._timer = self._task.get_loop().call_later(min(end, check_at) - now, self._check)
