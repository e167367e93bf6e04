"""What bubblewrap and Apptainer share: a sandbox with one user, whose first process starts its commands.

That process is a shell. It starts each command when told its number, on files and FIFOs in a folder that the sandbox
can open but not change.
"""

import asyncio
import contextlib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import psutil

from env_server.runtimes.host_processes import Program, Sink, Tail, first_of
from env_server.runtimes.reachable import Reachable
from evalstream.errors import ConfigError
from evalstream.sandbox import SandboxError
from evalstream.system.processes import describe_exit

CONTROL = "/.evalstream"
HOSTS = "127.0.0.1 localhost sandbox\n::1 localhost\n"

_ROOT = (None, "root", "0")
_NOTICE_SECONDS = 1.0
# As process 1 it takes no signal from inside. `setsid -f`, unlike `&`, leaves SIGINT working in the command.
_FIRST_PROCESS = f"""
setsid -f true || {{ echo the image needs the setsid of util-linux >&2; exit 1; }}
echo ready
while read -r number; do
  at={CONTROL}/$number
  setsid -f sh $at.sh <$at.in >$at.out 2>$at.err
done
"""


class ShellServed(Reachable):
    program: ClassVar[str]
    _process: Program | None = None

    def _check_user(self) -> None:
        if self.spec.user not in _ROOT:
            raise ConfigError(f"it has one user, and cannot run as {self.spec.user!r}; that takes docker or podman")

    async def _serve(self, command: Sequence[str], control: Path, env: Mapping[str, str]) -> None:
        """Start the sandbox. `command` mounts `control` at CONTROL, and runs a further argument as a shell script."""
        self._control, self._numbers = control, itertools.count()
        limits = f"ulimit -c 0; ulimit -d {self.spec.memory_mb << 10}"
        if _counts_processes_by_namespace():
            limits += f"; ulimit -u {self.spec.max_processes}"
        ready, errors = asyncio.Event(), Tail()
        self._process = await Program.start(
            [*command, limits + _FIRST_PROCESS], lambda _: ready.set(), errors.feed, env=env, start_new_session=True
        )
        await first_of(ready, self._process.ended)
        if not ready.is_set():
            raise SandboxError(f"{self.program} did not start: {errors}")

    async def execute(self, script: str, stdin: bytes, stdout: Sink, stderr: Sink, user: str | None) -> None:
        assert self._process is not None
        if user not in _ROOT:
            raise SandboxError(f"{self.program} has one user, and cannot run as {user!r}")
        number = next(self._numbers)
        paths = [self._control / f"{number}.{suffix}" for suffix in ("sh", "in", "out", "err")]
        fifos: list[_Fifo] = []
        try:
            paths[0].write_text(script)
            paths[1].write_bytes(stdin)
            for path, sink in zip(paths[2:], (stdout, stderr), strict=True):
                fifos.append(_Fifo(path, sink))
            self._process.send(b"%d\n" % number)
            for fifo in fifos:
                await first_of(fifo.ended, self._process.ended)
        finally:
            for path in paths:
                path.unlink(missing_ok=True)
            for fifo in fifos:
                fifo.close()
        if not self._process.ended.is_set():
            # A command that was cut short may be the first sign that the whole sandbox has gone.
            await self._process.wait(_NOTICE_SECONDS)
        if (status := self._process.status) is not None and (status < 0 or status == 137):
            raise SandboxError(f"the sandbox was ended from outside: {self.program} {describe_exit(status)}")

    async def process_id(self) -> int:
        assert self._process is not None
        return psutil.Process(self._process.pid).children()[0].pid

    async def is_busy(self) -> bool:
        assert self._process is not None
        with contextlib.suppress(psutil.Error):
            return len(psutil.Process(self._process.pid).children(recursive=True)) > 1
        return False

    async def stop(self) -> None:
        if self._process is not None:
            self._process.close_input()
            await self._process.wait(1)
            self._process.kill()


class _Fifo:
    def __init__(self, path: Path, sink: Sink) -> None:
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # not readable until a writer has come
        self._sink = sink
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._fd, self._read)
        self.ended = asyncio.Event()

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        os.close(self._fd)

    def _read(self) -> None:
        try:
            chunk = os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return
        if chunk:
            self._sink(chunk)
        else:
            self._loop.remove_reader(self._fd)
            self.ended.set()


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14 the limit counts all of a user's processes on the host."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
