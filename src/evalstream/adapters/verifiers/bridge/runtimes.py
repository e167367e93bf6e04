"""Runtimes for verifiers that download nothing, and that run commands only where our config allows."""

import asyncio
import contextlib
import hashlib
import re
import shlex
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from verifiers.v1.harnesses.utils.launch import CHAT_PROGRAM_SOURCE
from verifiers.v1.runtimes import ProgramResult, Runtime, SubprocessRuntime

from evalstream import Sandbox, SandboxError, SandboxWrecked
from evalstream.adapters.verifiers.bridge import chat
from evalstream.adapters.verifiers.bridge.libraries import CannotPack, archive
from evalstream.adapters.verifiers.episode_context import VerifiersError, current
from evalstream.limits import TOOL_OUTPUT_BYTES
from evalstream.system.json_values import digest

_CHAT = "verifiers-chat"
_OWN_TOOLS = {"--bash", "--edit", "--search"}
_NOT_FOUND = re.compile(r"([^\s:]+): (?:command not found|not found|No such file)")
_INITIAL_MESSAGES = ".vf-initial-messages-"
_METADATA = re.compile(r"^# /// script\r?\n((?:#.*\n)*?)# ///", re.MULTILINE)
_PRINT_MISSING = """import importlib.metadata as m, sys
for name in sys.argv[1:]:
    try: m.version(name)
    except m.PackageNotFoundError: print(name)"""


class _Offline(SubprocessRuntime):  # type: ignore[misc]
    """Scripts run on a Python that is already there, where verifiers would have uv fetch what they need."""

    def __init__(self, config: Any, name: str | None = None) -> None:
        super().__init__(config, name)
        context = current.get()
        assert context is not None
        self._context = context
        self._initial_messages: dict[str, bytes] = {}

    async def prepare_uv_script(self, script: str | bytes, env: Any = None, *, activate: bool = True) -> list[str]:
        if script == CHAT_PROGRAM_SOURCE:
            return [_CHAT]
        source = script if isinstance(script, bytes) else script.encode()
        python = ["sh", "-c", '[ -x "$0" ] && exec "$0" "$@"; exec python3 "$@"', sys.executable]
        required = _requirements(source.decode())
        check = await self.run([*python, "-c", _PRINT_MISSING, *required], {})
        if missing := check.stdout.split() or (["python3"] if check.exit_code else []):
            try:
                if check.exit_code:
                    raise CannotPack("give it an image that has, or use the subprocess runtime")
                folder = await self._bring(tuple(required[name] for name in missing))
            except CannotPack as error:
                message = f"a script of the taskset needs {', '.join(missing)}, which its runtime does not have"
                raise self._context.fail(VerifiersError(f"{message}: {error}")) from None
            python = ["env", f"PYTHONPATH={folder}", *python]
        path = f"{self.info.id}/.script-{hashlib.sha256(source).hexdigest()[:16]}.py"
        await self.write(path, source)
        return [*python, path]

    async def _bring(self, requirements: tuple[str, ...]) -> str:
        """Copy these libraries from this Python into the sandbox, and return their folder. Raises CannotPack."""
        packed = await asyncio.to_thread(archive, requirements)
        folder = f"/tmp/.libraries-{digest(requirements)}"
        sandbox = await self._sandbox()
        if (await sandbox.run(f"test -e {folder}/.whole")).exit_code:
            command = f"mkdir -p {folder} && tar -xof - -C {folder} && touch {folder}/.whole"
            if (done := await sandbox.run(command, stdin=packed, timeout=None)).exit_code:
                raise CannotPack(f"copying it in failed: {done.stderr:.300}")
        return folder

    async def write(self, path: str, data: bytes) -> None:
        if path.startswith(_INITIAL_MESSAGES):
            self._initial_messages[path] = data
        await self._write(path, data)

    async def run_program(self, argv: list[str], env: dict[str, str]) -> Any:
        """Run the harness as a task of its own, so that a limit can cancel it and its work can still be scored."""
        program = asyncio.create_task(self._run_program(argv, env))
        self._context.programs.add(program)
        try:
            await asyncio.wait([program])
        finally:
            self._context.programs.discard(program)
            program.cancel()
        if self._context.sandbox_due == "scoring":
            await self._sandbox()
        return ProgramResult(137, "", "it was ended at a limit") if program.cancelled() else program.result()

    async def _run_program(self, argv: list[str], env: dict[str, str]) -> Any:
        if argv[0] != _CHAT:
            return await self.run(argv, env)
        if _OWN_TOOLS.isdisjoint(argv) or not self._context.on_host:
            return await chat.run(argv[1:], env, self._initial_messages, self)
        path = f"{self.info.id}/../chat-{self.name}.py"  # beside the folder that the model works in
        await self._write(path, CHAT_PROGRAM_SOURCE.encode())
        return await self.run([sys.executable, "-P", path, *argv[1:]], env)

    async def _write(self, path: str, data: bytes) -> None:
        await super().write(path, data)

    async def _sandbox(self) -> Sandbox:
        if self._context.episode is None:
            raise self._context.fail(VerifiersError("the environment runs commands outside any episode"))
        return await self._context.episode.sandbox(self._context.seat)


class HostRuntime(_Offline):
    async def start(self) -> None:
        if self._context.episode is None:
            self.workdir = Path(tempfile.mkdtemp(prefix="evalstream-verifiers-"))
        else:  # in the unconfined sandbox's folder, which is removed even after a crash
            self.workdir = Path((await (await self._sandbox()).run("pwd")).stdout.rstrip("\n"), self.name)
            self.workdir.mkdir()
        self.info.id = str(self.workdir)


class SandboxedRuntime(_Offline):
    """The task's commands and files go to the seat's sandbox, which starts only if there are any."""

    open_process = Runtime.open_process

    async def start(self) -> None:
        self.info.id = "."
        self._context.runtimes += 1
        # Numbered, since `self.name` is random and replayed commands use the paths that the model first saw.
        self._folder = "." if self._context.in_container else f"run-{self._context.runtimes}"
        if self._context.in_container and self._context.runtimes > 1:
            raise self._context.fail(VerifiersError("the environment asks for a second container in one episode"))
        if self._context.sandbox_due == "setup":
            await self._sandbox()

    async def run(self, argv: list[str], env: dict[str, str]) -> Any:
        done = await self.run_for_model(argv, env)
        # A reward function would take a missing program for the model's failure.
        if done.exit_code == 127 and (program := _missing_program(argv, done.stderr)):
            message = f"the taskset runs {program}, which its sandbox does not have"
            key = f"env.{self._context.seat}.runtime"
            raise self._context.fail(VerifiersError(f"{message}; set {key}.image, or {key}.type subprocess"))
        return done

    async def run_for_model(self, argv: list[str], env: dict[str, str]) -> Any:
        return await self._shell(f"exec {shlex.join(argv)}", env)

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        await self._shell(f"{{ {shlex.join(argv)} >{shlex.quote(log)} 2>&1 & }}", env)

    async def _shell(self, command: str, env: dict[str, str]) -> Any:
        command = f"mkdir -p {self._folder} && cd {self._folder} && {command}"
        with self._recording_failure():
            sandbox = await self._sandbox()
            done = await sandbox.run(command, env=self.process_env(env), timeout=None, max_output=TOOL_OUTPUT_BYTES)
        return ProgramResult(done.exit_code, done.stdout, done.stderr)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        with self._recording_failure():
            return (await (await self._sandbox()).read_bytes(str(PurePosixPath(self._folder, path))))[:max_bytes]

    async def _write(self, path: str, data: bytes) -> None:
        if not path.startswith(_INITIAL_MESSAGES):
            with self._recording_failure():
                await (await self._sandbox()).write(str(PurePosixPath(self._folder, path)), data)

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (SandboxError, SandboxWrecked) as error:
            self._context.fail(error)
            raise


def _missing_program(argv: list[str], stderr: str) -> str | None:
    """A program that the command names and the sandbox lacks, where that cannot be the model's doing."""
    words = re.findall(r"[\w./+-]+", " ".join(argv))
    for name in _NOT_FOUND.findall(stderr):
        on_path = "/" not in name
        if name in words and ((on_path and name == argv[0]) or ((on_path or name[0] == "/") and shutil.which(name))):
            return str(name)
    return None


def _requirements(source: str) -> dict[str, str]:
    """The requirements in a script's PEP 723 block by name, less those that depend on the platform."""
    block = _METADATA.search(source)
    table = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])) if block else {}
    return {re.split(r"[^\w.-]", line.strip())[0]: line for line in table.get("dependencies", []) if ";" not in line}
