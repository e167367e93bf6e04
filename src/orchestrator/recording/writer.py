"""Appends to `traces.jsonl`. A turn reaches the operating system at once, and the disk within a second."""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from evalstream.store.images import SHORTEST_BASE64, ImageFiles
from evalstream.store.records import AnyRecord, Outcome
from evalstream.store.stream import parse_line
from evalstream.system.files import sync_folder

_SYNC_SECONDS = 0.5
_encode = msgspec.json.Encoder().encode


class StreamError(Exception):
    """The stream cannot be written, so no more model calls may be made."""


def repair_last_line(path: Path) -> int:
    """Finish or remove a last line that a crash tore, and return how many bytes were removed."""
    with path.open("a+b") as file:
        end = start = file.seek(0, os.SEEK_END)
        while start > 0:
            size = min(start, 1 << 16)
            file.seek(start - size)
            newline = file.read(size).rfind(b"\n")
            start += newline + 1 - size
            if newline >= 0:
                break
        if start == end:
            return 0
        file.seek(start)
        tail = file.read().rstrip(b"\0")
        try:
            parse_line(tail)
        except ValueError:
            tail = b""
        file.truncate(start + len(tail))
        if tail:  # only the newline was missing, and the record is as good as any
            file.write(b"\n")
        return end - start - len(tail)


class StreamWriter:
    def __init__(self, path: Path, may_write: Callable[[], bool]) -> None:
        self.path = path
        self._absolute = os.path.abspath(path)
        self._may_write = may_write
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        self._size = self._synced = os.fstat(self._fd).st_size
        self._unwritten = bytearray()
        self._images = ImageFiles(path.parent)
        self._failure: str | None = None
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_synced, name="stream-sync", daemon=True)
        self._syncer.start()

    def append(self, record: AnyRecord) -> int:
        """Write a record and return its offset. After one failure every append fails, so a torn line stays last."""
        # Any outcome may be the run's last, and no run may count as complete with its scores in a lost file.
        if type(record) is Outcome:
            self._check_file()
        offset = self.append_later(record)
        self.flush()
        if self._unwritten:
            raise self._error()
        return offset

    def append_later(self, record: AnyRecord) -> int:
        """As `append`, but the record is written only with the next that is appended, or by `flush`."""
        if self._failure is not None:
            raise self._error()
        unwritten = self._unwritten
        offset = self._size + len(unwritten)
        if len(line := _encode(record)) > SHORTEST_BASE64 and b";base64," in line:
            line = _encode(self._images.take_out(record))
        unwritten += line
        unwritten += b"\n"
        return offset

    def flush(self) -> None:
        """Write what is waiting. A failure is raised by the next append."""
        if self._failure is None and not self._may_write():
            self._failure = "another process has taken over this run"
        try:
            while self._unwritten and self._failure is None:
                written = os.write(self._fd, self._unwritten)
                self._size += written
                del self._unwritten[:written]
        except OSError as error:
            self._failure = error.strerror

    def close(self) -> None:
        if self._unwritten:
            self.flush()
        self._closing.set()
        self._syncer.join()
        self._failure = self._failure or "it is closed"
        os.close(self._fd)

    def _error(self) -> StreamError:
        return StreamError(f"cannot write to {self.path}: {self._failure}")

    def _check_file(self) -> None:
        """Fail unless the path still leads to all that was written."""
        written = self._size
        with contextlib.suppress(OSError):  # a file system that does not answer fails the next write
            if (ours := os.fstat(self._fd)).st_size < written:
                self._failure = self._failure or "it was overwritten during the run"
            try:
                is_ours = os.path.samestat(ours, os.stat(self._absolute))
            except FileNotFoundError:
                is_ours = False
            if not is_ours:
                self._failure = self._failure or "it was moved, replaced or deleted during the run"

    def _keep_synced(self) -> None:
        sync_folder(self.path.parent)  # the file's name must survive too
        closing = False
        while not closing:
            closing = self._closing.wait(_SYNC_SECONDS)
            self._check_file()
            if (size := self._size) != self._synced:
                try:
                    os.fsync(self._fd)
                except OSError as error:
                    self._failure = self._failure or error.strerror
                self._synced = size
