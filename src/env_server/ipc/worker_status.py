"""A few shared bytes in which a worker says whose code it is running.

The server reads them when the worker cannot speak: to name the episode that killed it, or that blocks it
beyond its deadline, and to see how hard it works.
"""

import mmap
import os
import struct
import tempfile
import time
from typing import NamedTuple

PHASES = ("setup", "rollout", "scoring")

_SLOTS = 4096  # a client numbers its dispatches in a row, so few of those in flight share a slot

_STEP = struct.Struct("QQdd")
_THREAD = struct.Struct("QQd")
_PULSE = struct.Struct("dd")
_SLOT = struct.Struct("d")
_HEAD = struct.Struct("QQdd" + "QQd" + "dd" + "d")
_THREAD_AT = _STEP.size
_PULSE_AT = _THREAD_AT + _THREAD.size
_HELD_AT = _PULSE_AT + _PULSE.size
_SIZE = _HEAD.size + _SLOTS * _SLOT.size


class StatusSnapshot(NamedTuple):
    dispatch: int = 0
    """The episode whose step holds the event loop; 0 between steps."""
    phase: str = "setup"
    since: float = 0.0
    deadline: float = 0.0
    threaded: int = 0
    """The dispatch that most recently started a thread which is still running."""
    thread_phase: str = "setup"
    thread_deadline: float = 0.0
    pulse: float = 0.0
    """When the event loop last came round to its timers; 0 until it first does."""
    cpu: float = 0.0
    """The process's CPU seconds as of then."""
    held: float = 0.0
    """Seconds spent in finished steps."""


class SharedStatus:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._memory = mmap.mmap(fd, _SIZE)
        self._step = 0, 0, 0.0, 0.0
        self._thread = 0, 0, 0.0
        self._held = 0.0

    @classmethod
    def create(cls) -> "SharedStatus":
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_SIZE))
            file.flush()
            return cls(os.dup(file.fileno()))

    def enter(self, dispatch: int, phase: str, since: float, deadline: float) -> None:
        self._step = dispatch, PHASES.index(phase), since, deadline
        _STEP.pack_into(self._memory, 0, *self._step)
        _SLOT.pack_into(self._memory, _HEAD.size + dispatch % _SLOTS * _SLOT.size, since)

    def leave(self) -> None:
        _SLOT.pack_into(self._memory, 0, 0)
        self._held += time.monotonic() - self._step[2]
        _SLOT.pack_into(self._memory, _HELD_AT, self._held)

    def set_threaded(self, dispatch: int) -> None:
        """A thread has the deadline of the step that starts it. An older one inherits that of the newest."""
        _, phase, _, deadline = self._step
        self._thread = (dispatch, phase, deadline) if dispatch == self._step[0] else (dispatch, *self._thread[1:])
        _THREAD.pack_into(self._memory, _THREAD_AT, *self._thread)

    def pulse(self) -> None:
        _PULSE.pack_into(self._memory, _PULSE_AT, time.monotonic(), time.process_time())

    def read(self) -> StatusSnapshot:
        dispatch, phase, since, deadline, threaded, thread_phase, *rest = _HEAD.unpack_from(self._memory)
        return StatusSnapshot(dispatch, PHASES[phase], since, deadline, threaded, PHASES[thread_phase], *rest)

    def last_step(self, dispatch: int) -> float:
        """No earlier than the start of this episode's latest step."""
        since: float = _SLOT.unpack_from(self._memory, _HEAD.size + dispatch % _SLOTS * _SLOT.size)[0]
        return since

    def close(self) -> None:
        self._memory.close()
        os.close(self.fd)
