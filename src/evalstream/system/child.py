"""A child process that logs through us, and that ends, with all that it started, when we do."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, Protocol

from evalstream.system.processes import kill_group, kill_marked, new_mark

_LONGEST_LINE = 1 << 16
_POLL_SECONDS = 0.002


class Log(Protocol):
    def write(self, line: str, /) -> object: ...


class Process(Protocol):
    """What `Child` uses of a `subprocess.Popen`."""

    @property
    def pid(self) -> int: ...
    @property
    def stdin(self) -> IO[bytes] | None: ...
    @property
    def stdout(self) -> IO[bytes] | None: ...
    @property
    def stderr(self) -> IO[bytes] | None: ...
    @property
    def returncode(self) -> int | None: ...
    def poll(self) -> int | None: ...
    def wait(self) -> int | None: ...


class Child:
    """Its stdin stays open while we live, so a child that calls `on_orphaned` ends even if we get SIGKILL."""

    def __init__(
        self,
        command: Sequence[str],
        log: Log | None,
        environment: Mapping[str, str],
        startup_message: bytes | None = b"",
        *,
        pass_fds: Sequence[int] = (),
        mark: str | None = None,
    ) -> None:
        """Start the process. Its stderr goes to `log`; with no log, its stdout and stderr go to our stderr.

        `startup_message` is written to its stdin, where no other user can read it; with None, `send` it later.
        Give `mark`, from `new_mark`, if the child has to know its own.
        """
        mark = mark or new_mark()
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=sys.stderr if log is None else subprocess.PIPE,
            stderr=None if log is None else subprocess.PIPE,
            pass_fds=pass_fds,
            env={**environment, mark: "1"},
            start_new_session=True,  # Ctrl-C reaches the launcher alone, which ends things in order
        )
        self._adopt(process, mark, log)
        if startup_message is not None:
            self.send(startup_message)

    def _adopt(self, process: Process, mark: str, log: Log | None) -> None:
        self.process, self._mark = process, mark
        if log is not None:
            self._log_thread = threading.Thread(target=_copy_lines, args=(process.stderr, log), daemon=True)
            self._log_thread.start()

    def send(self, line: bytes) -> None:
        """Write a line to its stdin, unless it has ended."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(line + b"\n")
            self.process.stdin.flush()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    async def first_line(self) -> str:
        """Wait for the line that it prints on stdout once it is ready. Empty if it ends first."""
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

    def wait(self, seconds: float) -> int | None:
        """Return its exit status, or None if it still runs after so many seconds."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)  # Popen.wait would oversleep by up to 50 ms
        return self.process.returncode

    def end(self, patience: float = 3.0) -> None:
        """Ask it to end, and kill it unless it exits cleanly within `patience` seconds."""
        self.ask_to_end()
        if self.wait(patience) == 0:
            self._close_pipes()
        else:
            self.kill()

    def kill(self) -> None:
        """Kill it and every process that it started."""
        kill_group(self.process.pid)
        self.process.wait()
        kill_marked(self._mark)
        self._close_pipes()

    def _close_pipes(self) -> None:
        self.ask_to_end()
        if self.process.stdout:
            self._log_thread.join(1)
            self.process.stdout.close()


def _copy_lines(pipe: IO[bytes], log: Log) -> None:
    with pipe:
        while line := pipe.readline(_LONGEST_LINE):
            log.write(line.decode(errors="replace"))
