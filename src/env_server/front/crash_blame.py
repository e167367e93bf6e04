"""From a worker's last sign to whether it hangs, and what each of its episodes is told. Pure."""

from collections.abc import Collection

from env_server.episode.outcome import overran
from env_server.ipc.worker_status import StatusSnapshot
from evalstream.wire import messages as wire

# A step that starts at its deadline, such as grading a reply that only just made it, gets this long.
_GRACE_SECONDS = 1.5
_UNOWNED_SECONDS = 1800.0  # for a block that no episode answers for, such as a library's callback


def hangs(reading: StatusSnapshot, now: float) -> bool:
    """Its event loop is stuck, so it cannot cut off the episode whose time is up."""
    stuck_since = max(reading.pulse, reading.since)
    if _step_is_late(reading, now):
        return True
    if reading.threaded:  # one long call in C, such as a regex that backtracks, never lets the loop run
        return bool(reading.pulse) and now > max(reading.thread_deadline, stuck_since) + _GRACE_SECONDS
    return not reading.dispatch and bool(reading.pulse) and now > stuck_since + _UNOWNED_SECONDS


def after_hang(reading: StatusSnapshot, jobs: Collection[int], now: float) -> list[wire.ToClient]:
    """A cut-off is an outcome, so it goes only to a sure culprit. A mere suspect is played again, alone."""
    if _step_is_late(reading, now) and reading.threaded in (0, reading.dispatch):
        culprit, phase = reading.dispatch, reading.phase
    elif list(jobs) == [reading.threaded]:
        culprit, phase = reading.threaded, reading.thread_phase
    else:
        return after_death(reading, jobs, "was ended, as it hung")
    cause = "was ended, as another episode blocked it beyond its deadline"
    return [overran(job, phase) if job == culprit else wire.Lost(job, cause, "other") for job in jobs]


def after_death(reading: StatusSnapshot, jobs: Collection[int], cause: str) -> list[wire.ToClient]:
    """The beacon names only the newest thread, so while any runs, no episode is cleared."""
    cleared = reading.dispatch and not reading.threaded
    suspects = reading.dispatch, reading.threaded
    return [wire.Lost(job, cause, "this" if job in suspects else "other" if cleared else "unknown") for job in jobs]


def _step_is_late(reading: StatusSnapshot, now: float) -> bool:
    return bool(reading.dispatch) and now > max(reading.deadline, reading.since) + _GRACE_SECONDS
