"""Inspect's sandbox provider for the policy's sandbox."""

import shlex
from typing import Any

from inspect_ai.util import ExecResult, SandboxEnvironment, SandboxEnvironmentLimits, SandboxEnvironmentSpec, sandboxenv

from evalstream import Sandbox, SandboxError
from evalstream.adapters.inspect.bridge.context import current
from evalstream.adapters.inspect.bridge.internals import SandboxTimeoutError

_NOT_FOUND = 127


class _EpisodeSandbox(SandboxEnvironment):  # type: ignore[misc]
    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__()
        self._sandbox = sandbox

    @classmethod
    async def sample_init(cls, task_name: str, config: Any, metadata: Any) -> dict[str, Any]:
        context = current.get()
        return {context.container: cls(await context.episode.sandbox())}

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: Any, environments: Any, interrupted: bool) -> None:
        """The episode removes its sandbox."""

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> Any:
        context = current.get()
        command = (f"cd -- {shlex.quote(cwd)} && " if cwd else "") + f"exec {shlex.join(cmd)}"
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            done = await self._sandbox.run(
                command, stdin=input or b"", env=env, user=user, timeout=timeout, max_output=limit
            )
            # Otherwise a scorer whose interpreter is on the host, and not in our sandbox, would fail every answer.
            if done.exit_code == _NOT_FOUND and context.stands_in_for_host and "/" not in cmd[0]:
                found = await self._sandbox.run(f"command -v -- {shlex.quote(cmd[0])}", env=env)
                if found.exit_code:
                    raise SandboxError(
                        f"the sandbox has no program {cmd[0]!r}; --env.agent.runtime.image gives it an image"
                    )
        except SandboxError as error:
            context.fail(error)
            raise
        if done.timed_out:
            said = done.stdout + done.stderr or None
            raise SandboxTimeoutError(
                f"Command timed out after {timeout} seconds", truncated_output=said, reason="command"
            )
        return ExecResult(
            success=done.exit_code == 0, returncode=done.exit_code, stdout=done.stdout, stderr=done.stderr
        )

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._sandbox.write(file, contents, user=user)

    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        contents = await self._sandbox.read_bytes(file)
        return contents.decode() if text else contents


sandboxenv(name="evalstream")(_EpisodeSandbox)
OURS = SandboxEnvironmentSpec("evalstream")
