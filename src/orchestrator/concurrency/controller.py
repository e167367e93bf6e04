"""Adapts the cap on one endpoint's episodes in flight. It does no I/O: callers report each event with its time.

It works in rounds. A round is as many tries as there were episodes in flight, so that each has had about one
call answered, whether that takes a millisecond or ten minutes. A lower cap only delays new episodes,
so after a rate limit it also asks for the calls to be spaced out, until those episodes have ended.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

Reason = Literal["rate limit", "timeouts", "preemptions", "queue", "kv cache", "headroom", "probe"]

# A step raises the cap by a share of itself, and a cut lowers it. Doubling finds a limit of 1,000 in seven rounds,
# and overshoots it by no more than one cut can undo.
_LARGEST_STEP = 1.0
_DEEPEST_CUT = 0.5

# Providers drop or refuse the odd call whatever the load, and no cut would cure that. So timeouts, and 429s that
# ask for no particular wait, count only when a round has this many, and they are this share of its tries.
_STRAY_FAULTS = 3
_STRAY_SHARE = 0.1
_BARE_PAUSE_SECONDS = 0.4  # what the client's first back-off averages
# Pauses that take up less than this share of the time cost less than a cut would, so they are ignored.
_TOLERATED_PAUSES = 0.02
# If episodes spent a share of their time paused, a cap lower by that share would have done the same work, and the
# limit lies between the two. A little past the middle, since another refusal costs more than a slot does.
_PAUSED_SHARE_CUT = 0.6
# Only this much of a pause counts towards a cut. A longer one is a penalty, or the rest of a minute's window, and
# does not mean that the cap was further over the limit.
_LONGEST_COUNTED_PAUSE = 2.0
# After a cut the cap rests: it does not rise until the lower cap has cost this many times the pause that led to it.
# So a deep cut is soon tested again.
_REST_COST = 2.0
# After a shallow cut, rest this many seconds for each second lost, so that probing costs under 5%.
_REST_PER_LOST_SECOND = 20.0
_LONGEST_REST = 300.0  # so that a limit which the provider has raised is still found
# The limit lies within the last cut, so the first step wins back a part of that. If it has moved, the steps grow,
# and a dozen of the smallest triple the cap.
_CUT_WON_BACK = 0.1
_SMALLEST_STEP = 0.02
_STEP_GROWTH = 1.25
# A token bucket hides a small excess until it has drained, so each step gets this long to be refused. It also gets
# as long as the last refusal cost, since a costly limit is worth approaching slowly.
_STEP_SECONDS = 3.0
# For the same reason, a probe crosses the limit well before it is refused, and only this share of its gain is
# kept. With none kept, a cap that was once cut too deep could never recover.
_PROBE_KEPT = 0.3

# Requests grow as they run, so the engine preempts soon after its KV cache is filled completely.
_KV_TARGET = 0.85
_KV_TOO_FULL = 0.95
# At a preemption the running requests fill the whole cache, so keep about the share of them that meets the target.
_CUT_AFTER_PREEMPTION = 0.9
# Queue lengths, as shares of the running requests. A short queue refills a slot the moment it is free; a long one
# only adds delay.
_QUEUE_EMPTY = 0.1
_QUEUE_TARGET = 0.15
_QUEUE_TOO_LONG = 0.3
# The queue is judged as if at least this many were running. A server that works in whole batches, as the embedded
# one does, always has a queue, and runs few at once only because few were in it. This allows it about one batch.
_QUEUE_BASE = 100
# New episodes arrive together, and queue for their prefill even at an engine that has room.
_QUEUE_SECONDS = 2.0
# An engine reports when it is full and refuses no call, so a large step after an overload costs little.
_STEP_AFTER_OVERLOAD = 0.1
# Where replies take minutes, so does a round. An engine whose cache is this empty need not wait for one, but is
# given small steps, as its requests have yet to reach their full size.
_KV_NEARLY_EMPTY = 0.4
_UNPROVEN_STEP = 0.25
_UNPROVEN_SECONDS = 10.0


@dataclass(frozen=True)
class Load:
    """What an endpoint's engines report, taken together."""

    running: float
    waiting: float
    kv: float | None = None
    """The share in use of the fullest cache, if any is reported."""
    preempted: float = 0
    """Requests preempted since the previous reading."""
    partial: bool = False
    """A replica that used to report did not."""

    def queue(self, share: float) -> float:
        return share * max(self.running, _QUEUE_BASE)


@dataclass(slots=True)
class _Round:
    began: float
    peak: int
    """The most episodes in flight."""
    low: float
    """The fewest episodes in flight."""
    tries: int = 0
    timeouts: int = 0
    refusals: int = 0
    paused: float = 0.0
    """Seconds for which 429s held the endpoint's calls back."""

    def is_many(self, faults: int) -> bool:
        return faults >= min(_STRAY_FAULTS, self.peak) and faults > _STRAY_SHARE * max(self.tries, self.peak)

    def call_seconds(self, now: float) -> float:
        """The mean time from one call of an episode to its next, by Little's law."""
        return (now - self.began - self.paused) * math.sqrt(min(self.low, self.peak) * self.peak) / self.tries


class Controller:
    """Each method that takes the time returns why the cap changed, if it did."""

    def __init__(self, least: int, most: int, now: float) -> None:
        self.cap = least
        self.in_flight = 0
        self.opening = True
        """True until the first limit is met; until then the cap doubles."""
        self._least = least
        self._most = most
        self._released: float = least
        """The part of the cap that may be used so far."""
        self._release_step = 0.0
        self._step = _LARGEST_STEP
        self._changed_at = self._rest_until = self._held_until = now
        self._step_seconds = 0.0
        """The least time between two steps up. There is none before the first refusal."""
        self._probe_base: int | None = None
        """The cap at which it last rested after a refusal, once it has begun to probe above that."""
        self._round = _Round(now, 0, math.inf)
        self._call_seconds: deque[float] = deque(maxlen=2)
        """The time between an episode's calls in the last two rounds. The shorter is used: an outage inflates one."""
        self._spaced = False
        self._proven = False
        """The last round used the whole cap, and lost nothing."""
        self._limit_without_gauges = least
        """How far the cap may rise on replies alone."""
        self._has_gauges = False
        self._queued_since: float | None = None
        self._was_draining = False

    @property
    def has_room(self) -> bool:
        return self.in_flight + 1 <= self._released

    @property
    def spacing(self) -> float:
        """Seconds to leave between calls, so that they come at the rate that the cap would give, and in no burst."""
        return min(self._call_seconds) / self.cap if self._spaced else 0.0

    def enter(self) -> None:
        self.in_flight += 1
        self._round.peak = max(self._round.peak, self.in_flight)

    def leave(self) -> None:
        self.in_flight -= 1
        self._round.low = min(self._round.low, self.in_flight)

    def replied(self, now: float) -> Reason | None:
        self._released = min(self.cap, self._released + self._release_step)
        return self._count_try(now)

    def timed_out(self, now: float) -> Reason | None:
        reason = self._count_try(now)
        self._round.timeouts += self.in_flight <= self.cap
        return reason

    def rate_limited(self, now: float, retry_after: float | None) -> Reason | None:
        """Record a 429, which holds back every call to the endpoint for a while."""
        current, held_from = self._round, max(now, self._held_until)
        self._held_until = max(held_from, now + (retry_after or _BARE_PAUSE_SECONDS))
        if now < current.began:  # this call went out before the last cut
            current.began = self._changed_at = self._held_until
            return None
        current.refusals += 1
        current.paused += self._held_until - held_from
        # The first calls go out together, which an API may refuse though it takes their rate.
        if not self._call_seconds or not (retry_after or current.is_many(current.refusals)):
            return None
        # Calls that are at the server go on, so a pause much shorter than they are catches few episodes, and briefly.
        call = min(self._call_seconds)
        lost = current.paused**2 / (current.paused + 2 * call) if current.paused else 0.0
        if lost <= _TOLERATED_PAUSES * max(call, now - current.began):
            return None
        worked, counted = max(call, now - self._changed_at), min(lost, _LONGEST_COUNTED_PAUSE)
        # While the cap doubles, it is likely to be far past the limit.
        cut = lost / (worked + lost) if self.opening else _PAUSED_SHARE_CUT * counted / (worked + counted)
        self._spaced = True
        return self._back_off(self._held_until, current.paused, 1 - cut, "rate limit")

    def read(self, now: float, load: Load | None) -> Reason | None:
        """Record a reading of `/metrics`. `load` is None if there was no data."""
        if load is None:
            # An engine queues without ever refusing, so once its gauges disappear, replies say nothing of its load:
            # the cap may rise no higher than it was at the last reading.
            self._limit_without_gauges = max(self._limit_without_gauges, self.cap) if self._has_gauges else self._most
            self._queued_since = None
            return None
        self._has_gauges, self._limit_without_gauges = True, 0
        # Until a cut has taken effect, and one reading beyond, the gauges still show the load that caused it.
        stale, self._was_draining = self._was_draining, self.in_flight > self.cap
        if stale or self._was_draining or not self.in_flight:
            self._queued_since = None
            return None
        if overload := self._overload(now, load):
            self._step = min(self._step, _STEP_AFTER_OVERLOAD)
            return self._cut(now, *overload)
        if load.partial or load.waiting > load.queue(_QUEUE_EMPTY):
            return None
        room = _KV_TARGET / load.kv - 1 if load.kv else math.inf
        if self._proven and room * self.cap >= 1:
            return self._grow(now, min(self._step, room), "headroom")
        self.opening = self.opening and not self._proven
        nearly_empty = load.kv is not None and load.kv < _KV_NEARLY_EMPTY and load.running > 0
        if nearly_empty and self.in_flight >= self.cap and now >= self._changed_at + _UNPROVEN_SECONDS:
            return self._grow(now, min(self._step, _UNPROVEN_STEP), "headroom")
        return None

    def _count_try(self, now: float) -> Reason | None:
        over = self._round.tries >= self._round.peak > 0 and now >= self._held_until
        reason = self._end_round(now) if over else None
        if self.in_flight > self.cap and not self._spaced:  # the last cut has yet to take effect
            self._begin_round(now)
            self._changed_at = now
        elif now >= self._round.began:
            self._round.tries += 1
        return reason

    def _begin_round(self, now: float) -> None:
        counted = min(self.in_flight, self.cap)
        self._round = _Round(now, counted, counted)

    def _end_round(self, now: float) -> Reason | None:
        ended = self._round
        if ended.is_many(ended.timeouts):
            return self._back_off(now, now - ended.began, 1 - ended.timeouts / ended.tries, "timeouts")
        self._proven = ended.peak >= self.cap and (bool(self._call_seconds) or not ended.paused)
        if not self._spaced and ended.low:  # else it timed our own spacing, or an idle spell
            self._call_seconds.append(ended.call_seconds(now))
        self._spaced = self._spaced and self.in_flight > self.cap
        self._begin_round(now)
        if self._proven and self.cap < self._limit_without_gauges:
            return self._grow(now, min(self._step, self._limit_without_gauges / self.cap - 1), "probe")
        return None

    def _overload(self, now: float, load: Load) -> tuple[float, Reason] | None:
        """The share of the episodes in flight that the engines have room for, if they have too many."""
        if load.waiting <= load.queue(_QUEUE_TOO_LONG):
            self._queued_since = None
        elif self._queued_since is None:
            self._queued_since = now
        served = load.running / (load.running + load.waiting) if load.waiting else 1.0
        if load.preempted:
            return served * _CUT_AFTER_PREEMPTION, "preemptions"
        if self._queued_since is not None and now >= self._queued_since + _QUEUE_SECONDS:
            return (load.running + load.queue(_QUEUE_TARGET)) / (load.running + load.waiting), "queue"
        if load.kv is not None and load.kv > _KV_TOO_FULL:
            return _KV_TARGET / load.kv, "kv cache"
        return None

    def _back_off(self, now: float, lost_seconds: float, share: float, reason: Reason) -> Reason | None:
        if self._probe_base:
            share = max(share, 1 - (1 - _PROBE_KEPT) * (1 - self._probe_base / self.cap))
        cut = 1 - max(_DEEPEST_CUT, share)
        rest = _REST_COST / max(cut, _REST_COST / _REST_PER_LOST_SECOND)
        self._rest_until, self._probe_base = now + min(_LONGEST_REST, rest * lost_seconds), None
        self._step = max(_SMALLEST_STEP, _CUT_WON_BACK * cut)
        self._step_seconds = _STEP_SECONDS + min(_LONGEST_REST, lost_seconds)
        return self._cut(now, share, reason)

    def _cut(self, now: float, share: float, reason: Reason) -> Reason | None:
        self.opening, self._was_draining = False, True
        return self._set_cap(now, int(min(self.cap, self._round.peak) * max(_DEEPEST_CUT, share)), reason)

    def _grow(self, now: float, step: float, reason: Reason) -> Reason | None:
        if now < self._rest_until:
            return None
        if self._step_seconds:
            self._rest_until, self._probe_base = now + self._step_seconds, self._probe_base or self.cap
        self._step = min(_LARGEST_STEP, self._step * _STEP_GROWTH)
        return self._set_cap(now, max(self.cap + 1, round(self.cap * (1 + step))), reason)

    def _set_cap(self, now: float, wanted: int, reason: Reason) -> Reason | None:
        before, self.cap = self.cap, max(self._least, min(self._most, wanted))
        # An API may refuse a burst that it would take if spread out, so a probe is let in over a round of replies.
        self._released = before if reason == "probe" else self.cap
        self._release_step = max(0, self.cap - before) / before
        self.opening = self.opening and self.cap < self._most
        self._changed_at, self._proven, self._queued_since = now, False, None
        self._begin_round(now)
        return reason if self.cap != before else None
