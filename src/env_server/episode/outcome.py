"""Turns an episode's return value, exception or timeout into the `Done` message that reports it."""

import math
import traceback
from collections.abc import Collection, Mapping
from typing import Any

from evalstream.errors import EpisodeError, Limit, LimitReached
from evalstream.limits import INFO_BYTES, too_large
from evalstream.score import Score
from evalstream.store.records import Error
from evalstream.system.json_values import dumps, loads, plain, scrub
from evalstream.wire.messages import Done, Verdict

_LARGEST_REWARD = 1e150  # so that sums and squares stay finite
_LONGEST_TEXT = 10_000


class ScoreError(EpisodeError):
    pass


def check_score(result: Any, seats: Collection[str], cut_off: bool = False) -> Verdict:
    """`cut_off` says that the token cap ended the policy's last reply."""
    if not isinstance(result, Score):
        reward = _number(result, "run() returned")
        return Verdict(reward, reward >= 1)
    if cut_off and result.unmarked:
        reason = "the reply was cut off before it marked an answer"
        result = Score(0.0, unparsed=True, info=result.info, gold=result.gold, reason=reason)
    reward = _number(result.reward, "the reward is")
    for seat in result.seats:
        if seat not in seats:
            raise ScoreError(f"Score.seats names {seat!r}, which is no seat of this taskset")
    info = dumps(plain(result.info, lenient=True)) if result.info else b""
    if len(info) > INFO_BYTES:
        raise ScoreError(too_large("Score.info", INFO_BYTES))
    return Verdict(
        reward,
        reward >= 1 if result.passed is None else bool(result.passed),
        _numbers(result.seats, "the reward of seat") if result.seats else {},
        _numbers(result.metrics, "the metric") if result.metrics else {},
        _text(result.answer),
        bool(result.unparsed),
        info,
        _text(result.gold),
        _text(result.reason),
    )


def as_score(verdict: Verdict) -> Score:
    return Score(
        verdict.reward,
        passed=verdict.passed,
        seats=verdict.seats,
        metrics=verdict.metrics,
        answer=verdict.answer,
        unparsed=verdict.unparsed,
        info=loads(verdict.info) if verdict.info else {},
        gold=verdict.gold,
        reason=verdict.reason,
    )


def raised(dispatch: int, error: BaseException) -> Done:
    """Report an exception: a score of 0 for a limit that the policy hit, and otherwise an error."""
    if isinstance(error, BaseExceptionGroup):
        _, others = error.split(LimitReached)
        return raised(dispatch, (others or error).exceptions[0])
    if isinstance(error, LimitReached):
        return _stopped(dispatch, error.stop)
    kind, message = type(error).__name__, str(error)
    if not isinstance(error, EpisodeError):
        kind, message = "TasksetError", f"{kind}: {message}"
    trace = "".join(traceback.format_exception(error))
    return Done(dispatch, None, Error(kind, scrub(message[:4000]), traceback=scrub(trace[-20_000:])))


def overran(dispatch: int, phase: str) -> Done:
    """Report a missed deadline: a score of 0 in the rollout, which is the policy's time, and otherwise an error."""
    if phase == "rollout":
        return _stopped(dispatch, "timeout")
    message = f"the {phase} phase was cut off at its deadline; env.agent.timeout.{phase} sets it"
    return Done(dispatch, None, Error("PhaseTimeout", message))


def _stopped(dispatch: int, limit: Limit) -> Done:
    return Done(dispatch, Verdict(0.0, False, reason=f"stopped before it was graded: {limit}"), limit=limit)


def _text(value: Any) -> str | None:
    return None if value is None else scrub(str(value)[:_LONGEST_TEXT])


def _numbers(values: Mapping[str, Any], what: str) -> dict[str, float]:
    return {scrub(str(name)): _number(value, f"{what} {name!r} is") for name, value in values.items()}


def _number(value: Any, what: str) -> float:
    try:
        number = float(value) if hasattr(value, "__float__") and not isinstance(value, str) else math.nan
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _LARGEST_REWARD:
        raise ScoreError(f"{what} {value!r:.200}, where a bool or a finite number is needed")
    return number
