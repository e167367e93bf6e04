"""Sends messages in batches, since the cost of sending is mostly per frame."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# Without a bound, all running episodes end up in one batch, and only one process at a time has work.
_BATCH = 64


class Outbox(Generic[T]):
    """Gathers what is sent during one iteration of the event loop into one batch."""

    def __init__(self, deliver: Callable[[list[T]], None]) -> None:
        self._deliver = deliver
        self._batch: list[T] = []
        self._loop = asyncio.get_running_loop()

    def put(self, message: T) -> None:
        if not self._batch:
            self._loop.call_soon(self.flush)
        self._batch.append(message)
        if len(self._batch) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            self._deliver(batch)
