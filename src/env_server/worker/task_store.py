"""A worker's tasks. The first stay in memory, and the rest wait in a temporary file until they are played."""

import contextlib
import functools
import os
import pickle
from typing import IO, Any

from evalstream.system.compact import CompactMap

_MEMORY_BYTES = 16 << 20
_OBJECT_BYTES = 1000  # about what a small task takes in memory beyond its JSON
# Tasks are pickled in batches, which takes half the time and stores what they share, such as few-shot examples, once.
_BATCH_TASKS, _BATCH_BYTES = 32, 1 << 16


class TaskStore:
    """One thread at a time may `add`, while any other reads."""

    def __init__(self) -> None:
        self._places = CompactMap()
        """By name, the number of a task's batch times `_BATCH_TASKS`, plus its place in that batch."""
        self._open: list[Any] = []
        self._open_bytes = 0
        self._batches: list[list[Any] | tuple[int, int]] = [self._open]
        """Each is its tasks, or their size and offset in the file."""
        self._room = _MEMORY_BYTES
        self._file: IO[bytes] | None = None
        self._unpickle = functools.lru_cache(4)(self._read)

    @property
    def is_empty(self) -> bool:
        return not self._batches[0]

    def __contains__(self, name: str) -> bool:
        return self._places.get(name) is not None

    def __getitem__(self, name: str) -> Any:
        if (place := self._places.get(name)) is None:
            raise KeyError(name)
        batch = self._batches[place // _BATCH_TASKS]
        return (batch if isinstance(batch, list) else self._unpickle(*batch))[place % _BATCH_TASKS]

    def add(self, name: str, task: Any, size: int) -> None:
        """`size` is that of the task's JSON."""
        self._open.append(task)  # before its name is known, so that a reader who finds the name finds the task
        self._places[name] = (len(self._batches) - 1) * _BATCH_TASKS + len(self._open) - 1
        self._open_bytes += size
        if len(self._open) == _BATCH_TASKS or self._open_bytes >= _BATCH_BYTES:
            self._close_batch()

    def renew(self, name: str, task: Any, size: int) -> None:
        """Add a task that may be here already, without using more room for it."""
        if (place := self._places.get(name)) is None:
            self.add(name, task, size)
        elif isinstance(batch := self._batches[place // _BATCH_TASKS], list):
            batch[place % _BATCH_TASKS] = task

    def _close_batch(self) -> None:
        self._room -= self._open_bytes + _OBJECT_BYTES * len(self._open)
        if self._room < 0 and all(map(_is_plain_data, set(map(type, self._open)))):
            with contextlib.suppress(Exception):  # they cannot be pickled, or the disk is full: they stay in memory
                self._batches[-1] = self._write(pickle.dumps(self._open, pickle.HIGHEST_PROTOCOL))
        self._open, self._open_bytes = [], 0
        self._batches.append(self._open)

    def _write(self, data: bytes) -> tuple[int, int]:
        if self._file is None:
            import tempfile

            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as the worker
        offset = self._file.tell()
        if self._file.write(data) != len(data):
            raise OSError("the disk is full")
        return len(data), offset

    def _read(self, size: int, offset: int) -> list[Any]:
        assert self._file is not None
        tasks: list[Any] = pickle.loads(os.pread(self._file.fileno(), size, offset))
        return tasks


def _is_plain_data(kind: type) -> bool:
    """An object that copies itself in its own way may be sharing what cannot be copied, such as a client."""
    return issubclass(kind, dict) or not hasattr(kind, "__deepcopy__")
