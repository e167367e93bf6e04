"""A persistent Python REPL in a sandbox, driven by ordinary commands, so that it works under any runtime."""

import shlex
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from env_server.runtimes.shell import READ_BASHRC, Excerpt
from evalstream.limits import MIB
from evalstream.sandbox import Completed, Sandbox, SandboxError
from evalstream.system import running_time
from evalstream.system.json_values import dumps, loads

_GRACE_SECONDS = 10.0  # for the kernel to interrupt the code by itself, which keeps the variables
_SUSPENDED_SECONDS = 1.0  # the kernel's timer runs on in a suspension; a smaller loss is let pass
_MESSAGE_BYTES = 64 * MIB
_LOST = "[The REPL was ended. The next call starts a new one, which holds only `context`.]"


class CannotStart(Exception):
    pass


class Refused(Exception):
    """A sub-call that will not be made. The code that asked for it gets a RuntimeError."""


class Repl:
    def __init__(self, sandbox: Sandbox, context: str, ask: Callable[[list[str]], Awaitable[list[str]]]) -> None:
        self.context = context
        self._sandbox = sandbox
        self._ask = ask
        self._folder = self._pid = self._sent_context = ""

    async def execute(self, code: str, seconds: float, max_output: int) -> Completed:
        """Run code in the REPL, and serve its sub-calls. Waiting for the model does not count against `seconds`."""
        if not self._pid:
            await self._start()
        if self._sent_context != self.context:
            self._sent_context = self.context
            await self.execute(f"context = {self.context!a}", 60, 0)
        output = Excerpt(max_output)
        request: dict[str, Any] = {"code": code, "seconds": seconds}
        ran = elapsed = 0.0
        while True:
            running_before, before = running_time.now(), time.monotonic()
            done = await self._sandbox.run(
                self._command("python3 -I -S", "ask"),
                stdin=dumps(request),
                timeout=seconds + _GRACE_SECONDS,
                max_output=_MESSAGE_BYTES,
            )
            ran, elapsed = ran + running_time.now() - running_before, elapsed + time.monotonic() - before
            output.add(done.stdout.encode())
            match _parse(done.stderr):
                case {"prompts": list(prompts)}:
                    try:
                        request = {"replies": await self._ask(list(map(str, prompts)))}
                    except Refused as refusal:
                        request = {"error": str(refusal)}
                case {"ending": "timeout"} if ran + _SUSPENDED_SECONDS < seconds <= elapsed:
                    raise SandboxError("the REPL's time for the model's code ran out while the run was suspended")
                case {"ending": ending}:
                    text = bytes(output).decode(errors="replace")
                    return Completed(int(ending != "ok"), text, "", ending == "timeout")
                case _:
                    await self.close()
                    return Completed(1, bytes(output).decode(errors="replace"), _LOST, done.timed_out)

    async def close(self) -> None:
        if self._pid:
            pid, self._pid = self._pid, ""
            await self._sandbox.run(f"kill -s KILL -- -{pid}; rm -rf {shlex.quote(self._folder)}")

    async def _start(self) -> None:
        source = Path(__file__).with_name("kernel.py").read_bytes()
        made = await self._sandbox.run('at=$(mktemp -d) && cat >"$at/kernel.py" && echo "$at"', stdin=source)
        self._folder, self._sent_context = made.stdout.strip(), self.context
        if not made.exit_code:
            # The Python is chosen first, as a task's own may be too old for the kernel.
            serve = f"_python=$(command -v python3); {READ_BASHRC}; " + self._command(
                '"${_python:-python3}" -u', "serve"
            )
            made = await self._sandbox.run(serve, stdin=self.context, env={"PYTHONIOENCODING": "utf-8:replace"})
        if made.exit_code or not made.stdout.strip().isdecimal():
            raise CannotStart(made.stderr.strip()[-500:])
        self._pid = made.stdout.strip()

    def _command(self, python: str, verb: str) -> str:
        folder = shlex.quote(self._folder)
        return f"{python} {folder}/kernel.py {verb} {folder}"


def _parse(text: str) -> Any:
    try:
        return loads(text.rstrip().rpartition("\n")[2])
    except ValueError:
        return None
