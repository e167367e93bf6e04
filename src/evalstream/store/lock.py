"""The run lock, which keeps a stream to one writer.

On one host the kernel's `flock` decides, and dies with its process. Between hosts that share a file system
it cannot be trusted to, so the holder also writes a heartbeat, and a lock without one expires.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError

BEAT_SECONDS = 2.0
EXPIRY_SECONDS = 30.0
CLOCK_SKEW_SECONDS = 600.0  # no two hosts' clocks differ by more, so an older heartbeat has surely expired


class Holder(msgspec.Struct):
    host: str
    pid: int
    token: str
    heartbeat: float


def read_holder(path: Path) -> Holder | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Holder)
    except (OSError, msgspec.DecodeError):
        return None


def is_held(path: Path) -> bool:
    """Whether a run seems to be writing. For display: it does not touch the lock."""
    holder = read_holder(path)
    if holder is None or time.time() - holder.heartbeat > EXPIRY_SECONDS:
        return False
    if holder.host == socket.gethostname():
        try:
            os.kill(holder.pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return True


class RunLock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._token = os.urandom(8).hex()
        self._fd = -1
        self._confirmed = 0.0
        self._lost = False
        self._released = threading.Event()
        self._write_lock = threading.Lock()

    async def acquire(self, on_wait: Callable[[str], None] = lambda message: None) -> None:
        """Take the lock, first waiting for another host's to expire. Raises ConfigError if a live run holds it."""
        holder = read_holder(self.path)
        foreign = holder is not None and holder.host != socket.gethostname()
        if holder is not None and foreign:
            await self._wait_for_expiry(holder, on_wait)
            self.path.unlink(missing_ok=True)  # the lost node's flock may outlive it
        self._flock()
        self._write()
        if foreign:
            time.sleep(1)  # if two hosts took the expired lock together, only the later writer now finds its token
        if not self._confirm():
            os.close(self._fd)
            raise self._in_use_error()
        threading.Thread(target=self._send_heartbeats, name="run-lock", daemon=True).start()

    def is_mine(self) -> bool:
        """Whether we still hold the lock. Ask before each write: a process that was frozen may have lost it."""
        if not self._lost and time.time() - self._confirmed > EXPIRY_SECONDS / 3:
            self._confirm()
        return not self._lost

    def release(self) -> None:
        self._released.set()
        if self._confirm():
            self.path.unlink(missing_ok=True)
        with self._write_lock:
            self._lost = True
            os.close(self._fd)

    def _flock(self) -> None:
        self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._fd)
            raise self._in_use_error() from None
        except OSError:  # a file system without flock, where only the heartbeat tells
            if is_held(self.path):
                os.close(self._fd)
                raise self._in_use_error() from None
        if not os.fstat(self._fd).st_nlink:  # its last holder removed it between our open and our flock
            os.close(self._fd)
            self._flock()

    async def _wait_for_expiry(self, holder: Holder, on_wait: Callable[[str], None]) -> None:
        age = max(0.0, time.time() - holder.heartbeat)
        if age > CLOCK_SKEW_SECONDS:
            return
        wait = max(EXPIRY_SECONDS - age, 3 * BEAT_SECONDS)
        on_wait(f"The run was last held on {holder.host}; waiting up to {wait:.0f} s for that lock to expire")
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            if read_holder(self.path) not in (holder, None):
                raise self._in_use_error()

    def _in_use_error(self) -> ConfigError:
        holder = read_holder(self.path)
        who = f" (pid {holder.pid} on {holder.host})" if holder else ""
        return ConfigError(f"{self.path.parent} is in use by a live run{who}; let it end, or stop it first")

    def _write(self) -> None:
        holder = Holder(socket.gethostname(), os.getpid(), self._token, round(time.time(), 3))
        # In place and of a fixed size: the flock belongs to this inode, and a full disk must not fail the write.
        os.pwrite(self._fd, msgspec.json.encode(holder).ljust(511) + b"\n", 0)

    def _confirm(self) -> bool:
        with self._write_lock:
            holder = read_holder(self.path)
            if holder is not None and holder.token != self._token:
                self._lost = True
            if not self._lost:
                with contextlib.suppress(OSError):
                    self._write()
                    self._confirmed = time.time()
            return not self._lost

    def _send_heartbeats(self) -> None:
        while not self._released.wait(BEAT_SECONDS) and self._confirm():
            with contextlib.suppress(OSError):
                os.fsync(self._fd)  # NFS shows a write to other hosts only once it is flushed
