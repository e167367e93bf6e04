"""Shared memory in which a worker publishes whose code it is running.

The front process can read it when the worker is blocked or dead: to find the episode that crashed or hung the
worker, and to measure the worker's load. A step is one stretch of an episode's code between two awaits.
Times are on the worker's `running_time` clock, which differs from the front's once either has been suspended.
"""

import ctypes
import mmap
import os
import time
from typing import NamedTuple

from evalstream.system import running_time

PHASES = ("setup", "rollout", "scoring")


class StatusSnapshot(NamedTuple):
    dispatch: int = 0
    """The dispatch whose step holds the event loop; 0 between steps."""
    phase: int = 0
    """An index into PHASES."""
    since: float = 0.0
    deadline: float = 0.0
    threaded: int = 0
    """The dispatch that most recently started a thread which is still running."""
    thread_phase: int = 0
    thread_deadline: float = 0.0
    heartbeat: float = 0.0
    """When the event loop last ran its timers; 0 until it first does."""
    cpu: float = 0.0
    """The process's CPU seconds at that heartbeat."""
    held: float = 0.0
    """Seconds spent in finished steps."""


class _Fields(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint64 if isinstance(default, int) else ctypes.c_double)
        for name, default in StatusSnapshot._field_defaults.items()
    ]


class SharedStatus:
    """The worker can be descheduled between any two writes, and the front then reads a half-written status.

    So each field is written with one store, and a dispatch is named only after its deadline is in place.
    `struct.pack_into` will not do: it zeroes its whole target first, and a deadline of zero reads as a hang.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._fields = _Fields.from_buffer(mmap.mmap(fd, ctypes.sizeof(_Fields)))

    @classmethod
    def create(cls) -> "SharedStatus":
        if hasattr(os, "memfd_create"):
            fd = os.memfd_create("worker-status")
        else:
            import tempfile

            with tempfile.TemporaryFile() as file:
                fd = os.dup(file.fileno())
        os.ftruncate(fd, ctypes.sizeof(_Fields))
        return cls(fd)

    def enter_step(self, dispatch: int, phase: str, since: float, deadline: float) -> None:
        """Publish the step that is starting, or the new phase and deadline of the one that is running."""
        fields = self._fields
        fields.deadline, fields.since, fields.phase = deadline, since, PHASES.index(phase)
        fields.dispatch = dispatch

    def leave_step(self, seconds: float) -> None:
        self._fields.dispatch = 0
        self._fields.held += seconds

    def set_threaded(self, dispatch: int) -> None:
        """Publish the owner of the newest thread, with the deadline of the step that starts it.

        When that thread ends and an older one is named again, the deadline stays.
        """
        fields = self._fields
        if dispatch == fields.dispatch:
            fields.thread_deadline, fields.thread_phase = fields.deadline, fields.phase
        fields.threaded = dispatch

    def beat(self) -> None:
        self._fields.heartbeat, self._fields.cpu = running_time.now(), time.process_time()

    def read(self) -> StatusSnapshot:
        return StatusSnapshot(*(getattr(self._fields, name) for name in StatusSnapshot._fields))

    def close(self) -> None:
        del self._fields  # the last reference to the mapping, which holds a descriptor of its own
