"""A child process that logs through us, and that ends, with all that it started, when we do."""

import asyncio
import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, Protocol

from evalstream.system.processes import kill_group, kill_marked, new_mark

_LONGEST_LINE = 1 << 16
_POLL_SECONDS = 0.002


class Log(Protocol):
    def write(self, line: str, /) -> object: ...


class Child:
    """Its stdin is a lifeline: a child that calls `on_orphaned` ends even if we are killed outright."""

    def __init__(
        self, command: Sequence[str], log: Log, environment: Mapping[str, str], startup_message: bytes = b""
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
            self.process.stdin.write(startup_message + b"\n")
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


def _pump(pipe: IO[bytes], log: Log) -> None:
    with pipe:
        while line := pipe.readline(_LONGEST_LINE):
            log.write(line.decode(errors="replace"))
