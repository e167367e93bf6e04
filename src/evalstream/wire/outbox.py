"""Batching, which is most of what makes a message cheap."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Outbox(Generic[T]):
    """Gathers what is sent during one turn of the event loop into one batch."""

    def __init__(self, deliver: Callable[[list[T]], None]) -> None:
        self._deliver = deliver
        self._batch: list[T] = []
        self._loop = asyncio.get_running_loop()

    def put(self, message: T) -> None:
        if not self._batch:
            self._loop.call_soon(self.flush)
        self._batch.append(message)

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            self._deliver(batch)
