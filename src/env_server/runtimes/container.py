"""Docker and Podman, through the command line that they share."""

import asyncio
import contextlib
import dataclasses
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import ClassVar

from env_server.runtimes.capacity import Machine, exclusive, this_host
from env_server.runtimes.host_processes import Program, Sink, Tail, first_of, probe, run_program, split_marks
from env_server.runtimes.images import DEFAULT_IMAGE, in_full
from env_server.runtimes.reachable import LISTEN_INSIDE, Reachable
from env_server.runtimes.shell import without_markers
from evalstream.errors import ConfigError
from evalstream.sandbox import Runtime, SandboxError
from evalstream.system.hash_and_tar import tree_digest
from evalstream.system.json_values import digest
from evalstream.system.processes import describe_exit

_READY = b"evalstream is ready"
# The container's first process. It ends when its stdin closes, which is at the latest when this process dies.
_WAIT = f"trap '' HUP INT TERM; echo {_READY.decode()}; while read -r _; do :; done"
# While it reads, bash reaps orphans and sh does not. They would count against the limit on processes.
_FIRST_PROCESS = f'command -v bash >/dev/null && exec bash -pc "{_WAIT}"; {_WAIT}'
_ENGINE_FAILED = (1, 125, 255)  # Docker's and Podman's statuses for faults of their own
# What they say of a container that has lost its shell, its libraries or its users, or used up its processes.
_WRECKED = re.compile(
    r"OCI runtime|^exec \S+: |exec user process|exec container process|unable to find (user|group)", re.M
)
_ENTRY_POINT_SECONDS = 30.0
_EXIT_SECONDS = 20.0


class Container(Reachable):
    program: ClassVar[str]
    how_to_install: ClassVar[str]
    own_failures: ClassVar[tuple[int, ...]] = _ENGINE_FAILED
    """The statuses with which `exec` may report a fault of the engine's."""
    size_format: ClassVar[str] = "{{.NCPU}} {{.MemTotal}}"
    """Has `info` print the engine's CPUs, and its memory in bytes."""

    run_args: list[str] = []
    """Further arguments for `run`, such as mounts or devices."""

    _run_process: Program | None = None
    _ends_with_input = True
    _machine: Machine | None = None

    def check(self) -> None:
        if not shutil.which(self.program):
            raise ConfigError(f"it is not installed ({self.how_to_install})")
        works, complaint = probe(self.program, "ps", "--quiet")
        if not works:
            raise ConfigError(f"it is installed, but does not answer ({complaint:.300})")
        # Docker Desktop and `podman machine` run containers in a virtual machine that has only part of the host.
        answers, size = probe(self.program, "info", "--format", self.size_format)
        if answers and (found := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", size)):
            host, cpus, memory_mb = this_host(), int(found[1]), int(found[2]) >> 20
            name = f"{self.program}'s machine" if memory_mb < host.memory_mb else host.name
            self._machine = Machine(name, min(cpus, host.cpus), min(memory_mb, host.memory_mb))

    async def start(self, scratch: Path) -> None:
        if not (self.spec.image or self.spec.build):
            self.spec = dataclasses.replace(self.spec, image=DEFAULT_IMAGE, workdir=self.spec.workdir or "/app")
        spec = self.spec
        image = await self._pull(spec.image) if spec.image else await self._build(spec.build or Path())
        # In a file, as others can read a command line. These are for the entry point: commands are given them anew.
        lines = (f"{name}={value}\n" for name, value in spec.env.items() if value.isprintable())
        (scratch / "env").write_text("".join(lines), encoding="utf-8")
        command = [self.program, "run", "--interactive", "--rm", "--name", self.name, "--label", "evalstream"]
        command += ["--env-file", str(scratch / "env"), "--no-healthcheck"]
        command += [flag for flags in self._limits().values() for flag in flags]
        command += [] if spec.network else ["--network", "none"]
        command += [f"--volume={path}:{inside}:ro" for inside, path in self._mounts.items()]
        command += [*self._run_flags(), *self.run_args, image, "sh", "-c", _FIRST_PROCESS]
        ready, self._output = asyncio.Event(), Tail()

        def listen(chunk: bytes) -> None:
            if _READY in self._output + chunk:
                ready.set()
            self._output.feed(chunk)

        # Without the worker's marks, so that killing the worker does not leave a container half made.
        self._run_process = await Program.start(command, listen, listen, env=split_marks()[1], start_new_session=True)
        while not (ready.is_set() or self._run_process.ended.is_set()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(first_of(ready, self._run_process.ended), _ENTRY_POINT_SECONDS)
                break
            if await self._is_running():  # an entry point, such as a supervisor, need never run our command
                self._ends_with_input = False
                return
        if not ready.is_set():
            raise SandboxError(f"{self.program} could not start {image}: {self._output}")

    async def execute(self, script: str, stdin: bytes, stdout: Sink, stderr: Sink, user: str | None) -> None:
        assert self._run_process is not None
        complaint = Tail()

        def listen(chunk: bytes) -> None:
            complaint.feed(chunk)
            stderr(chunk)

        command = [self.program, "exec", "--interactive", *(["--user", user] if user else [])]
        if (self.spec.workdir or "").startswith("/"):  # the engine would refuse to start in one that is gone
            command += ["--workdir", "/"]
        if (status := await run_program([*command, self.name, "sh", "-c", script], stdin, stdout, listen)) == 0:
            return
        if await self._is_running():
            if status is None or status < 0 or (status in self.own_failures and not _WRECKED.search(str(complaint))):
                raise SandboxError(f"{self.program} exec {describe_exit(status)}: {complaint}")
            return
        # The container has stopped. Its process 1 cannot be killed from inside, so a kill is not the policy's doing.
        ending = await self._run_process.wait(_EXIT_SECONDS)
        if ending is None or ending < 0 or ending in (*_ENGINE_FAILED, 137):
            said = without_markers(complaint.decode(errors="replace"))
            raise SandboxError(f"the container was lost: {self.program} run {describe_exit(ending)}. {said.strip()}")

    async def process_id(self) -> int:
        said = (await self._engine("inspect", "--format", "{{.State.Pid}}", self.name))[1]
        if not (found := re.search(r"^[1-9]\d*$", said, re.M)):
            raise SandboxError(f"the container is not running: {said}")
        return int(found[0])

    async def _listen_commands(self, folder: str) -> AsyncIterator[Sequence[str]]:
        # An engine in a virtual machine gives that machine's process ids, which here are other processes'.
        with contextlib.suppress(OSError):
            name = (await self._engine("inspect", "--format", "{{.Id}}", self.name))[1].rpartition("\n")[2]
            process = Path(f"/proc/{await self.process_id()}")
            if any(name in (process / file).read_text(errors="replace") for file in ("cgroup", "mountinfo")):
                async for command in super()._listen_commands(folder):
                    yield command
        # Docker's containers belong to root, so other users need a second container to join their network.
        sidecar = [self.program, "run", "--rm", "--label", "evalstream", "--network", f"container:{self.name}"]
        sidecar += [f"--volume={folder}:/handover", *self._run_flags(), await self._pull(DEFAULT_IMAGE)]
        yield [*sidecar, "python3", *LISTEN_INSIDE, "/handover"]

    async def is_busy(self) -> bool:
        answers, table = await self._engine("top", self.name)
        return not answers or len(table.splitlines()) > 2  # a heading, and the first process

    async def stop(self) -> None:
        if self._run_process is not None:
            self._run_process.close_input()
            await self._run_process.wait(_EXIT_SECONDS if self._ends_with_input else 0)
            self._run_process.kill()

    def removal(self) -> list[str]:
        return [self.program, "rm", "--force", "--volumes", self.name]

    def _limits(self) -> dict[str, list[str]]:
        """Return the flags that limit resources, by the cgroup controller that each needs."""
        spec = self.spec
        limits = {
            "pids": ["--pids-limit", str(spec.max_processes)],
            "memory": ["--memory", f"{spec.memory_mb}m", "--memory-swap", f"{spec.memory_mb}m"],
        }
        return limits | ({"cpu": ["--cpus", f"{min(spec.cpus, machine_of(self).cpus):g}"]} if spec.cpus else {})

    def _run_flags(self) -> list[str]:
        return []

    async def _is_running(self) -> bool:
        return "true" in (await self._engine("inspect", "--format", "{{.State.Running}}", self.name))[1].splitlines()

    async def _pull(self, image: str) -> str:
        if await self._has_image(image):
            return image
        image = in_full(image)
        async with exclusive(digest([self.program, image])):
            if not await self._has_image(image):
                await self._engine_checked(f"pull {image}", "pull", image)
        return image

    async def _build(self, folder: Path) -> str:
        image = f"localhost/evalstream:{await asyncio.to_thread(tree_digest, folder)}"
        async with exclusive(digest([self.program, image])):
            if not await self._has_image(image):
                await self._build_image(image, folder)
        return image

    async def _build_image(self, image: str, folder: Path) -> None:
        await self._engine_checked(f"build {folder}", "build", "--tag", image, str(folder))

    async def _has_image(self, image: str) -> bool:
        if image.startswith("-"):
            raise SandboxError(f"{image!r} is not the name of an image")
        return (await self._engine("image", "inspect", "--format", "{{.Id}}", image))[0]

    async def _engine_checked(self, what: str, *arguments: str) -> None:
        done, output = await self._engine(*arguments)
        if not done:
            raise SandboxError(f"{self.program} could not {what}: {output[-2000:]}")

    async def _engine(self, *arguments: str) -> tuple[bool, str]:
        output = Tail()
        return await run_program([self.program, *arguments], b"", output.feed, output.feed) == 0, str(output)


def machine_of(runtime: Runtime) -> Machine:
    """What a local runtime's sandbox runs on. Call it after the runtime's `check`."""
    return (isinstance(runtime, Container) and runtime._machine) or this_host()


class Docker(Container):
    program = "docker"
    how_to_install = "see docs.docker.com/engine/install"
