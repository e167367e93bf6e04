"""Batches of wire messages between the front process and one of its workers, over a socket pair."""

import asyncio
import contextlib
import contextvars
import os
import select
import struct
from collections.abc import Callable
from typing import Any, cast

from evalstream.wire.messages import Envelope, frames
from evalstream.wire.outbox import Outbox

_LENGTH = struct.Struct("<Q")
_LARGE_FRAME = 1 << 18


class Pipe(asyncio.Protocol):
    def __init__(
        self, on_frame: Callable[[bytes], None], on_closed: Callable[[], None], may_block: bool = False
    ) -> None:
        """With `may_block`, a large frame waits for the other end, and so does not pile up in memory with others."""
        self._may_block = may_block
        self._on_frame = on_frame
        self._on_closed = on_closed
        self._transport: asyncio.Transport | None = None
        self._unsent: list[bytes] = []
        self._buffer = bytearray()
        self._context = contextvars.copy_context()
        self.outbox = Outbox[Envelope](self._write)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size and len(buffer) >= (end := _LENGTH.size + _LENGTH.unpack_from(buffer)[0]):
            frame = bytes(buffer[_LENGTH.size : end])
            del buffer[:end]
            self._on_frame(frame)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_closed()

    def exchange_now(self) -> None:
        """Send and receive ahead of the event loop, which may have many steps queued before its next poll."""
        self.outbox.flush()
        if self._transport is not None and not self._transport.is_closing():
            with contextlib.suppress(BlockingIOError, ConnectionError):
                while data := os.read(self._transport.get_extra_info("socket").fileno(), 1 << 16):
                    self._context.run(self.data_received, data)  # not in the context of the step's episode

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def _write(self, batch: list[Any]) -> None:
        for frame in frames(batch):
            if self._transport is None:
                self._unsent.append(_LENGTH.pack(len(frame)) + frame)
            elif not self._transport.is_closing():
                data: bytes | memoryview = _LENGTH.pack(len(frame)) + frame
                if len(data) > _LARGE_FRAME and self._may_block and not self._transport.get_write_buffer_size():
                    data = _write_blocking(self._transport.get_extra_info("socket").fileno(), memoryview(data))
                self._transport.write(data)


def _write_blocking(fd: int, data: memoryview) -> memoryview:
    """Write for as long as the other end keeps reading, and return what is left."""
    writable = select.poll()
    writable.register(fd, select.POLLOUT)
    with contextlib.suppress(OSError):  # the transport meets it again, and handles it
        while data and writable.poll(1000):
            data = data[os.write(fd, data) :]
    return data
