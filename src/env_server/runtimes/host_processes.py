"""Running the host's programs on a runtime's behalf."""

import asyncio
import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

Sink = Callable[[bytes], None]

_PROBE_SECONDS = 60
_PROBE_CACHE_SECONDS = 300  # so that a long-lived env-server notices a program that was installed since
_KEPT_BYTES = 4000

_probes: dict[tuple[str, ...], tuple[float, bool, str]] = {}


def probe(*command: str) -> tuple[bool, str]:
    """Run a command, and return whether it succeeded and its output. It blocks, and caches the result."""
    if command not in _probes or time.monotonic() > _probes[command][0]:
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS)
            ok, text = not done.returncode, (done.stderr if done.returncode else done.stdout).decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired) as error:
            ok, text = False, str(error)
        _probes[command] = time.monotonic() + _PROBE_CACHE_SECONDS, ok, text.strip()
    return _probes[command][1:]


class Tail(bytearray):
    """The end of a program's output, for an error message."""

    def feed(self, chunk: bytes) -> None:
        self.extend(chunk)
        del self[:-_KEPT_BYTES]

    def __str__(self) -> str:
        return self.decode(errors="replace").strip()


class _Streams(asyncio.SubprocessProtocol):
    def __init__(self, stdout: Sink, stderr: Sink) -> None:
        self._sinks = {1: stdout, 2: stderr}
        self.ended = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._sinks[fd](data)

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set()


class Program:
    """A child process, whose output goes to two functions."""

    def __init__(self, transport: asyncio.SubprocessTransport, ended: asyncio.Event) -> None:
        self._transport = transport
        self._stdin: Any = transport.get_pipe_transport(0)
        self.pid = transport.get_pid()
        self.ended = ended
        """It has exited, and its output has closed."""

    @classmethod
    async def start(cls, command: Sequence[str], stdout: Sink, stderr: Sink, **options: Any) -> "Program":
        loop = asyncio.get_running_loop()
        transport, streams = await loop.subprocess_exec(lambda: _Streams(stdout, stderr), *command, **options)
        return cls(transport, streams.ended)

    @property
    def status(self) -> int | None:
        return self._transport.get_returncode()

    def send(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def close_input(self) -> None:
        self._stdin.close()

    def stop_reading(self) -> None:
        for fd in (1, 2):
            if pipe := self._transport.get_pipe_transport(fd):
                pipe.close()

    def kill(self) -> None:
        self._transport.close()

    async def wait(self, seconds: float | None = None) -> int | None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.ended.wait(), seconds)
        return self.status


async def run_program(command: Sequence[str], stdin: bytes, stdout: Sink, stderr: Sink) -> int | None:
    """Run a program and return its exit status. When cancelled, the program is killed."""
    program = await Program.start(command, stdout, stderr)
    try:
        program.send(stdin)
        program.close_input()
        return await program.wait()
    finally:
        program.kill()


def split_marks() -> tuple[dict[str, str], dict[str, str]]:
    """Split our environment into the marks by which a worker's processes are found and killed, and the rest."""
    marks = {name: value for name, value in os.environ.items() if name.startswith("EVALSTREAM_OWNER_")}
    return marks, {name: value for name, value in os.environ.items() if name not in marks}


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.ensure_future(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
