"""A few shared bytes in which a worker says whose code it is running.

The server reads them when the worker cannot speak: to name the episode that killed it, or that blocks it
beyond its deadline.
"""

import mmap
import os
import struct
import tempfile
from typing import NamedTuple

PHASES = ("setup", "rollout", "scoring")

_STEP = struct.Struct("QQdd")
_THREAD = struct.Struct("Q")
_SIZE = _STEP.size + _THREAD.size


class Reading(NamedTuple):
    dispatch: int
    """0 between steps."""
    phase: str
    since: float
    deadline: float
    threaded: int
    """The dispatch that most recently started a thread which is still running."""


class Beacon:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._memory = mmap.mmap(fd, _SIZE)

    @classmethod
    def create(cls) -> "Beacon":
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_SIZE))
            file.flush()
            return cls(os.dup(file.fileno()))

    def enter(self, dispatch: int, phase: str, since: float, deadline: float) -> None:
        _STEP.pack_into(self._memory, 0, dispatch, PHASES.index(phase), since, deadline)

    def leave(self) -> None:
        _THREAD.pack_into(self._memory, 0, 0)

    def set_threaded(self, dispatch: int) -> None:
        _THREAD.pack_into(self._memory, _STEP.size, dispatch)

    def read(self) -> Reading:
        dispatch, phase, since, deadline = _STEP.unpack_from(self._memory)
        return Reading(dispatch, PHASES[phase], since, deadline, *_THREAD.unpack_from(self._memory, _STEP.size))

    def close(self) -> None:
        self._memory.close()
        os.close(self.fd)
