"""A worker's tasks. The first stay in memory, and the rest wait in a temporary file until they are played."""

import contextlib
import functools
import itertools
import os
import pickle
from collections.abc import Callable, Sequence
from typing import IO, Any

import msgspec

from evalstream.system.compact import CompactMap
from evalstream.tasksets.outlined import Outline

_MEMORY_BYTES = 16 << 20
_OBJECT_BYTES = 1000  # about what a small task takes in memory beyond its JSON
# Tasks are pickled in batches, which takes half the time and stores what they share, such as few-shot examples, once.
BATCH_TASKS, _BATCH_BYTES = 32, 1 << 16

_Decode = Callable[[bytes], list[Any]]


class TaskStore:
    """One thread at a time may `add`, while any other reads."""

    def __init__(self) -> None:
        self._places = CompactMap()
        """By name, the number of a task's batch times `BATCH_TASKS`, plus its place in that batch."""
        self._open: list[Any] = []
        self._open_bytes = 0
        self._batches: list[list[Any] | tuple[int, int, _Decode]] = [self._open]
        """Each is its tasks, or their size and offset in the file and how to decode them."""
        self._room = _MEMORY_BYTES
        self._file: IO[bytes] | None = None
        self._read_recent = functools.lru_cache(4)(self._read)

    @property
    def is_empty(self) -> bool:
        return not self._batches[0]

    def __contains__(self, name: str) -> bool:
        return self._places.get(name) is not None

    def __getitem__(self, name: str) -> Any:
        if (place := self._places.get(name)) is None:
            raise KeyError(name)
        batch = self._batches[place // BATCH_TASKS]
        return (batch if isinstance(batch, list) else self._read_recent(*batch))[place % BATCH_TASKS]

    def add(self, name: str, task: Any, size: int) -> None:
        """`size` is that of the task's JSON."""
        self._open.append(task)  # before its name is known, so that a reader who finds the name finds the task
        self._places[name] = (len(self._batches) - 1) * BATCH_TASKS + len(self._open) - 1
        self._open_bytes += size
        if len(self._open) == BATCH_TASKS or self._open_bytes >= _BATCH_BYTES:
            self._close_batch()

    def renew(self, name: str, task: Any, size: int) -> None:
        """Add a task that may be here already, without using more room for it."""
        if (place := self._places.get(name)) is None:
            self.add(name, task, size)
        elif isinstance(batch := self._batches[place // BATCH_TASKS], list):
            batch[place % BATCH_TASKS] = task

    def add_outlines(self, names: Sequence[str], outlines: Sequence[Outline], build: Callable[..., Any]) -> None:
        """Add a batch of at most `BATCH_TASKS`. They are built only if they stay in memory."""
        if self._open:
            self._close_batch()
        encoded, first = msgspec.msgpack.encode(outlines), (len(self._batches) - 1) * BATCH_TASKS
        self._room -= len(encoded) + _OBJECT_BYTES * len(outlines)
        if self._room < 0:
            with contextlib.suppress(OSError):
                self._batches[-1] = *self._write(encoded), _outline_decoder(build)
        if self._batches[-1] is self._open:
            self._open += itertools.starmap(build, outlines)
        self._open_batch()
        self._places.number(names, first)

    def _close_batch(self) -> None:
        self._room -= self._open_bytes + _OBJECT_BYTES * len(self._open)
        if self._room < 0 and all(map(_is_plain_data, set(map(type, self._open)))):
            with contextlib.suppress(Exception):  # they cannot be pickled, or the disk is full: they stay in memory
                self._batches[-1] = *self._write(pickle.dumps(self._open, pickle.HIGHEST_PROTOCOL)), pickle.loads
        self._open_batch()

    def _open_batch(self) -> None:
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

    def _read(self, size: int, offset: int, decode: _Decode) -> list[Any]:
        assert self._file is not None
        return decode(os.pread(self._file.fileno(), size, offset))


@functools.cache
def _outline_decoder(build: Callable[..., Any]) -> _Decode:
    return lambda encoded: list(itertools.starmap(build, msgspec.msgpack.decode(encoded)))


def _is_plain_data(kind: type) -> bool:
    """An object that copies itself in its own way may be sharing what cannot be copied, such as a client."""
    return issubclass(kind, dict) or not hasattr(kind, "__deepcopy__")
