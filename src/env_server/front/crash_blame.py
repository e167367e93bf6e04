"""Decides from a worker's shared status which episode crashed or hung it. Pure."""

from collections.abc import Collection

from env_server.episode.outcome import overran
from env_server.front.hang_detection import step_is_late
from env_server.ipc.worker_status import PHASES, StatusSnapshot
from evalstream.wire import messages as wire


def after_hang(snapshot: StatusSnapshot, ids: Collection[int], now: float) -> list[wire.ToClient]:
    """Return the message that ends each dispatch of a hung worker.

    A timeout is a final outcome, so only a sure culprit gets one. A suspect is dispatched again, in isolation.
    """
    if step_is_late(snapshot, now) and snapshot.threaded in (0, snapshot.dispatch):
        culprit, phase = snapshot.dispatch, snapshot.phase
    elif list(ids) == [snapshot.threaded]:
        culprit, phase = snapshot.threaded, snapshot.thread_phase
    else:
        return after_death(snapshot, ids, "was ended, as it hung")
    cause = "was ended, as another episode blocked it beyond its deadline"
    return [overran(each, PHASES[phase]) if each == culprit else wire.Lost(each, cause, "other") for each in ids]


def after_death(snapshot: StatusSnapshot, ids: Collection[int], cause: str) -> list[wire.ToClient]:
    """Return the message that ends each dispatch of a dead worker, saying whether it is to blame."""
    # The status names only the newest thread's owner, so while any thread runs, no episode can be cleared.
    cleared = snapshot.dispatch and not snapshot.threaded
    suspects = snapshot.dispatch, snapshot.threaded
    return [wire.Lost(each, cause, "this" if each in suspects else "other" if cleared else "unknown") for each in ids]
