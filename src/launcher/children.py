"""A child process that logs through us, and that ends, with all that it started, when we do."""

import asyncio
import contextlib
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from evalstream.processes import kill_group, kill_marked, new_mark

_HELD_LINES = 2000
_LONGEST_LINE = 1 << 16
_POLL_SECONDS = 0.002


class ChildLog:
    """Holds its lines until there is a run folder to put them in. One log may outlast several processes."""

    def __init__(self, redact: Callable[[str], str] = lambda text: text) -> None:
        self.path: Path | None = None
        self._redact = redact
        self._recent: deque[str] = deque(maxlen=_HELD_LINES)
        self._lock = threading.Lock()

    def write(self, line: str) -> None:
        line = self._redact(line)
        with self._lock:
            self._recent.append(line)
            self._append(line)

    def save_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self.path = path
            self._append("".join(self._recent))

    def tail(self, lines: int = 20) -> str:
        with self._lock:
            return "".join(list(self._recent)[-lines:]).rstrip()

    def _append(self, text: str) -> None:
        # A full disk must not stop the reading, or the child would block on its next line.
        if self.path is not None:
            with contextlib.suppress(OSError), self.path.open("a", encoding="utf-8") as file:
                file.write(text)


class Child:
    """Its stdin is a lifeline: a child that calls `on_orphaned` ends even if we are killed outright."""

    def __init__(
        self, command: Sequence[str], log: ChildLog, environment: Mapping[str, str], brief: bytes = b""
    ) -> None:
        """`brief` is written to stdin as one line. Unlike a command line, no other user can read it."""
        self._mark = new_mark()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**environment, self._mark: "1"},
            start_new_session=True,  # Ctrl-C reaches the launcher alone, which ends things in order
        )
        assert self.process.stdin and self.process.stderr
        self._pump = threading.Thread(target=_pump, args=(self.process.stderr, log), daemon=True)
        self._pump.start()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(brief + b"\n")
            self.process.stdin.flush()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    async def first_line(self) -> str:
        """What it prints on stdout once it is ready; empty if it ends first."""
        assert self.process.stdout
        fd, loop, line = self.process.stdout.fileno(), asyncio.get_running_loop(), b""
        readable = asyncio.Event()
        os.set_blocking(fd, False)
        loop.add_reader(fd, readable.set)
        try:
            while not line.endswith(b"\n"):
                await readable.wait()
                readable.clear()
                with contextlib.suppress(BlockingIOError):
                    if not (piece := os.read(fd, 4096)):
                        break
                    line += piece
        finally:
            loop.remove_reader(fd)
        return line.decode(errors="replace").strip()

    def ask_to_end(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()

    def end(self, patience: float = 3.0) -> None:
        self.ask_to_end()
        deadline = time.monotonic() + patience
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)  # Popen.wait would oversleep by up to 50 ms
        if self.process.returncode != 0:  # it has had no chance to clear up after itself
            kill_group(self.process.pid)
            self.process.wait()
            kill_marked(self._mark)
        self._pump.join(1)
        assert self.process.stdout
        self.process.stdout.close()


def _pump(pipe: IO[bytes], log: ChildLog) -> None:
    with pipe:
        while line := pipe.readline(_LONGEST_LINE):
            log.write(line.decode(errors="replace"))
