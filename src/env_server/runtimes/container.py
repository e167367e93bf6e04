"""Docker and Podman, through the command line that they share."""

import asyncio
import dataclasses
import os
import resource
import shutil
import sys
from pathlib import Path
from typing import ClassVar

from env_server.runtimes.programs import Program, Sink, Tail, first_of, probe, run_program, split_marks
from env_server.sandbox.capacity import exclusive, host_cpus
from evalstream.encoding import digest
from evalstream.errors import ConfigError
from evalstream.processes import describe_exit
from evalstream.sandbox import Runtime, SandboxError
from evalstream.trees import tree_digest

_DEFAULT_IMAGE = "docker.io/library/python:3.13-slim"
_READY = b"evalstream is ready"
# It ends when its input does, which is at the latest when this process dies.
_FIRST_PROCESS = f"echo {_READY.decode()}; while read -r _; do :; done"
_ENGINE_FAILED = (1, 125)  # Docker's and Podman's statuses for faults of their own
_EXIT_SECONDS = 20.0


class Container(Runtime):
    program: ClassVar[str]
    how_to_install: ClassVar[str]

    run_args: list[str] = []
    """Further arguments for `run`, such as mounts or devices."""

    _first: Program | None = None

    def check(self) -> None:
        if not shutil.which(self.program):
            raise ConfigError(f"it is not installed ({self.how_to_install})")
        works, complaint = probe(self.program, "ps", "--quiet")
        if not works:
            raise ConfigError(f"it is installed, but does not answer ({complaint:.300})")

    async def start(self, scratch: Path) -> None:
        if not (self.spec.image or self.spec.build):
            self.spec = dataclasses.replace(self.spec, image=_DEFAULT_IMAGE, workdir=self.spec.workdir or "/app")
        spec = self.spec
        image = await self._pull(spec.image) if spec.image else await self._build(spec.build or Path())
        # In a file, as others can read a command line. These are for the entry point: commands are given them anew.
        lines = (f"{name}={value}\n" for name, value in spec.env.items() if value.isprintable())
        (scratch / "env").write_text("".join(lines), encoding="utf-8")
        command = [self.program, "run", "--interactive", "--rm", "--name", self.name, "--label", "evalstream"]
        command += ["--env-file", str(scratch / "env"), "--pids-limit", str(spec.max_processes)]
        command += ["--memory", f"{spec.memory_mb}m", "--memory-swap", f"{spec.memory_mb}m"]
        command += ["--cpus", f"{min(spec.cpus, host_cpus()):g}"] if spec.cpus else []
        command += [] if spec.network else ["--network", "none"]
        command += [*self._run_flags(), *self.run_args, image, "sh", "-c", _FIRST_PROCESS]
        ready, self._output = asyncio.Event(), Tail()

        def listen(chunk: bytes) -> None:
            if _READY in self._output + chunk:
                ready.set()
            self._output.feed(chunk)

        # Out of reach of what kills a worker: half way through making a container, it would leave it half made.
        self._first = await Program.start(command, listen, listen, env=split_marks()[1], start_new_session=True)
        await first_of(ready, self._first.ended)
        if not ready.is_set():
            raise SandboxError(f"{self.program} could not start {image}: {self._output}")

    async def execute(self, script: str, stdin: bytes, stdout: Sink, stderr: Sink, user: str | None) -> None:
        assert self._first is not None
        complaint = Tail()

        def listen(chunk: bytes) -> None:
            complaint.feed(chunk)
            stderr(chunk)

        command = [self.program, "exec", "--interactive", *(["--user", user] if user else []), self.name]
        if (status := await run_program([*command, "sh", "-c", script], stdin, stdout, listen)) == 0:
            return
        if (await self._call("inspect", "--format", "{{.State.Running}}", self.name))[1].endswith("true"):
            # The OCI runtime is what fails in a container that has lost its shell or used up its processes.
            if status is None or status < 0 or (status in _ENGINE_FAILED and "OCI runtime" not in str(complaint)):
                raise SandboxError(f"{self.program} exec {describe_exit(status)}: {complaint}")
            return
        # Process 1 takes no SIGKILL from inside.
        ending = await self._first.wait(_EXIT_SECONDS)
        if ending is None or ending < 0 or ending in (*_ENGINE_FAILED, 137, 255):
            raise SandboxError(f"the container was lost: {self.program} run {describe_exit(ending)}. {complaint}")

    async def stop(self) -> None:
        if self._first is not None:
            self._first.close_input()
            await self._first.wait(_EXIT_SECONDS)
            self._first.kill()

    def removal(self) -> list[str]:
        return [self.program, "rm", "--force", "--volumes", self.name]

    def _run_flags(self) -> list[str]:
        return []

    def _build_flags(self) -> list[str]:
        return []

    async def _pull(self, image: str) -> str:
        if await self._has(image):
            return image
        image = in_full(image)
        async with exclusive(digest([self.program, image])):
            if not await self._has(image):
                await self._must(f"pull {image}", "pull", image)
        return image

    async def _build(self, folder: Path) -> str:
        image = f"localhost/evalstream:{await asyncio.to_thread(tree_digest, folder)}"
        async with exclusive(digest([self.program, image])):
            if not await self._has(image):
                await self._must(f"build {folder}", "build", *self._build_flags(), "--tag", image, str(folder))
        return image

    async def _has(self, image: str) -> bool:
        if image.startswith("-"):
            raise SandboxError(f"{image!r} is not the name of an image")
        return (await self._call("image", "inspect", "--format", "{{.Id}}", image))[0]

    async def _must(self, what: str, *arguments: str) -> None:
        done, output = await self._call(*arguments)
        if not done:
            raise SandboxError(f"{self.program} could not {what}: {output[-2000:]}")

    async def _call(self, *arguments: str) -> tuple[bool, str]:
        output = Tail()
        return await run_program([self.program, *arguments], b"", output.feed, output.feed) == 0, str(output)


class Docker(Container):
    program = "docker"
    how_to_install = "see docs.docker.com/engine/install"


class Podman(Container):
    program = "podman"
    how_to_install = "apt install podman, dnf install podman or brew install podman"

    def removal(self) -> list[str]:
        return [*super().removal(), "--time", "0"]

    def _run_flags(self) -> list[str]:
        # Left alone, Podman hands on our proxy variables, passwords and all.
        has_password = any("@" in value for name, value in os.environ.items() if name.lower().endswith("_proxy"))
        return [*self._build_flags(), *([] if self.spec.network and not has_password else ["--http-proxy=false"])]

    def _build_flags(self) -> list[str]:
        """As root, Podman asks for higher limits than it has, which a VM or an outer container may refuse."""
        flags = []
        if sys.platform == "linux" and os.geteuid() == 0:
            pid_max = int(Path("/proc/sys/kernel/pid_max").read_text())  # Podman lowers its own limit to this
            for name, kind, cap in (
                ("nofile", resource.RLIMIT_NOFILE, 1 << 20),
                ("nproc", resource.RLIMIT_NPROC, pid_max),
            ):
                hard = resource.getrlimit(kind)[1]
                most = cap if hard == resource.RLIM_INFINITY else min(hard, cap)
                flags += ["--ulimit", f"{name}={most}:{most}"]
        return flags


def in_full(image: str) -> str:
    """With the registry that Docker assumes, since Podman assumes none."""
    first, slash, _ = image.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return image
    return f"docker.io/{image}" if slash else f"docker.io/library/{image}"
