"""The `Sandbox` that a taskset is given: commands and files, with their limits, on any runtime."""

import asyncio
import contextlib
import errno
import os
import posixpath
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from env_server.dispatch.clock import Clock
from env_server.runtimes import shell
from env_server.sandbox.replay_delay import ReplayDelay
from evalstream.limits import MIB, too_large
from evalstream.sandbox import Completed, Runtime, Sandbox, SandboxError, SandboxWrecked
from evalstream.system.hash_and_tar import pack

_FILE_BYTES = 64 * MIB
_FLOOD_BYTES = 256 * MIB  # a command that has printed this much is not going to stop
_FILE_SECONDS = 600.0
_KILL_SECONDS = 20.0
_LINGER_SECONDS = 2.0  # how long a finished command's output stays open, for its background processes
_SECOND_TRY_SECONDS = 0.5


@dataclass
class _Command:
    out: shell.Capture
    err: shell.Capture
    timed_out: bool = False

    @property
    def status(self) -> int:
        return shell.KILLED if self.out.status is None else self.out.status


class LiveSandbox(Sandbox):
    def __init__(
        self,
        runtime: Runtime,
        clock: Clock,
        policy_has_acted: Callable[[], bool],
        fail: Callable[[SandboxError], SandboxError],
    ) -> None:
        self.runtime = runtime
        self._replay_delay = ReplayDelay(clock, runtime.is_busy)
        self._policy_has_acted = policy_has_acted
        self._fail = fail
        self._background: set[asyncio.Task[None]] = set()
        self._killing: asyncio.Task[None] | None = None

    async def run(
        self,
        command: str,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = 600,
        max_output: int = 1 << 20,
    ) -> Completed:
        ran = await self._run(command, _as_bytes(stdin), env or {}, user, timeout, max(0, max_output))
        out, err = (stream.finish().decode(errors="replace") for stream in (ran.out, ran.err))
        return Completed(ran.status, out, err, ran.timed_out, ran.out.kept.truncated or ran.err.kept.truncated)

    async def read_bytes(self, path: str) -> bytes:
        quoted = _quote_path(path)
        command = (
            f"[ -e {quoted} ] || exit 44; [ -f {quoted} ] || {{ echo not a regular file >&2; exit 1; }}; "
            f"head -c {_FILE_BYTES + 1} {quoted}"
        )
        ran = await self._run(command, b"", {}, None, _FILE_SECONDS, _FILE_BYTES)
        if ran.status == 44:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        _check(ran, f"cannot read {path}")
        content = ran.out.finish()
        if ran.out.kept.truncated:
            raise OSError(too_large(path, _FILE_BYTES))
        return content

    async def write(self, path: str, content: str | bytes | Path, *, user: str | None = None) -> None:
        quoted = _quote_path(path)
        command = f"mkdir -p {_quote_path(posixpath.dirname(path) or '.')} && cat >{quoted}"
        if isinstance(content, Path) and content.is_dir():
            command, content = f"mkdir -p {quoted} && tar -xof - -C {quoted}", await asyncio.to_thread(pack, content)
        elif isinstance(content, Path):
            command += f" && chmod +x {quoted}" if content.stat().st_mode & 0o100 else ""
            content = await asyncio.to_thread(content.read_bytes)
        _check(await self._run(command, _as_bytes(content), {}, user, _FILE_SECONDS, 2000), f"cannot write {path}")

    async def close(self) -> None:
        """Cancel the tasks that are still reading or killing commands."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    async def _run(
        self, command: str, stdin: bytes, env: Mapping[str, str], user: str | None, timeout: float | None, limit: int
    ) -> _Command:
        spec = self.runtime.spec
        stdin = shell.first_line(command, spec.workdir, {**spec.env, **env}) + stdin
        if self._killing is not None:  # a command that ran out of time must not go on beside the tests
            await asyncio.wait([self._killing])
        await self._replay_delay.catch_up()
        for pause in (0, _SECOND_TRY_SECONDS):  # no marker means that it never began, so trying again is safe
            await asyncio.sleep(pause)
            ran = await self._run_once(stdin, spec.user if user is None else user or None, timeout, limit)
            self._replay_delay.note()
            if ran.out.session is not None:
                return ran
        complaint = (ran.err.finish() + ran.out.finish()).decode(errors="replace").strip()[-500:]
        message = "the sandbox cannot run commands" + (f": {complaint}" if complaint else "")
        raise SandboxWrecked(message) if self._policy_has_acted() else self._fail(SandboxError(message))

    async def _run_once(self, stdin: bytes, user: str | None, timeout: float | None, limit: int) -> _Command:
        nonce, over = os.urandom(8).hex(), asyncio.Event()
        ran = _Command(shell.Capture(nonce, limit), shell.Capture(nonce, limit))

        def feed(stream: shell.Capture, chunk: bytes) -> None:
            stream.feed(chunk)
            if None not in (ran.out.status, ran.err.status) or stream.kept.size > max(_FLOOD_BYTES, limit):
                over.set()

        work = self.runtime.execute(
            shell.script(nonce), stdin, lambda chunk: feed(ran.out, chunk), lambda chunk: feed(ran.err, chunk), user
        )
        reading = self._track(asyncio.ensure_future(work))
        reading.add_done_callback(lambda _: over.set())
        try:
            await asyncio.wait_for(over.wait(), timeout)
        except TimeoutError:
            ran.timed_out = True
        except asyncio.CancelledError:
            self._killing = self._track(asyncio.ensure_future(self._kill(ran, reading, user)))
            raise
        if ran.out.status is not None and not ran.timed_out:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, reading.cancel)
        elif not reading.done():
            await self._kill(ran, reading, user)
            if ran.out.session is None and not reading.done():
                raise self._fail(SandboxError("the runtime does not answer: a command that it was given never began"))
        if ran.out.status is None and reading.done() and not reading.cancelled() and (error := reading.exception()):
            raise self._fail(as_sandbox_error(error))
        return ran

    async def _kill(self, ran: _Command, reading: asyncio.Task[None], user: str | None) -> None:
        """Kill a command's processes. Errors are ignored, since a broken sandbox also fails its next command."""
        try:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_KILL_SECONDS):
                    while ran.out.session is None and not reading.done():
                        await asyncio.sleep(0.02)
                    if ran.out.session is not None and ran.out.session > 1:
                        script = shell.kill_script(ran.out.session)
                        killing = self.runtime.execute(script, b"", lambda _: None, lambda _: None, user)
                        either = [self._track(asyncio.ensure_future(killing)), reading]
                        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()

    def _track(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task


def as_sandbox_error(error: BaseException) -> SandboxError:
    if isinstance(error, SandboxError):
        return error
    failure = SandboxError(f"{type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


def _check(ran: _Command, what: str) -> None:
    if ran.status:
        reason = "it timed out" if ran.timed_out else ran.err.finish().decode(errors="replace").strip()[-500:]
        raise OSError(f"{what}: {reason}")


def _quote_path(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        return "~/" + shlex.quote(path[2:])
    return shlex.quote(posixpath.join(".", path))


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content
