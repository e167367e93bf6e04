"""Decides from a worker's shared status whether it hangs. Pure."""

from env_server.ipc.worker_status import StatusSnapshot

# A step that starts at its deadline, such as grading a reply that only just made it, gets this long.
_GRACE_SECONDS = 1.5
_UNOWNED_SECONDS = 1800.0  # for blocking code that belongs to no episode, such as a library's callback


class WorkerClock:
    """The time on a worker's own clock, as far as the front can tell. That clock leaves out suspensions."""

    def __init__(self) -> None:
        self.snapshot = StatusSnapshot()
        self.unchanged_seconds = 0.0

    @property
    def now(self) -> float:
        return max(self.snapshot.heartbeat, self.snapshot.since) + self.unchanged_seconds

    def feed(self, snapshot: StatusSnapshot, seconds: float) -> None:
        """Take a new reading of the status, made after the worker has run for `seconds` more."""
        self.unchanged_seconds = self.unchanged_seconds + seconds if snapshot == self.snapshot else 0.0
        self.snapshot = snapshot


def hangs(snapshot: StatusSnapshot, now: float) -> bool:
    """Whether the worker's event loop is stuck past a deadline, which it therefore cannot enforce itself."""
    stuck_since = max(snapshot.heartbeat, snapshot.since)
    if step_is_late(snapshot, now):
        return True
    if snapshot.threaded:  # one long call in C, such as a regex that backtracks, never lets the loop run
        return bool(snapshot.heartbeat) and now > max(snapshot.thread_deadline, stuck_since) + _GRACE_SECONDS
    return not snapshot.dispatch and bool(snapshot.heartbeat) and now > stuck_since + _UNOWNED_SECONDS


def step_is_late(snapshot: StatusSnapshot, now: float) -> bool:
    return bool(snapshot.dispatch) and now > max(snapshot.deadline, snapshot.since) + _GRACE_SECONDS
