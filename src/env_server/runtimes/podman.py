"""The Podman runtime: the flags and steps that make it behave like Docker."""

import contextlib
import functools
import os
import resource
import sys
from pathlib import Path

from env_server.runtimes.container import Container
from env_server.runtimes.host_processes import Program, Tail, probe, split_marks
from env_server.runtimes.images import short_names
from evalstream.sandbox import SandboxError
from evalstream.system.processes import python_command


class Podman(Container):
    program = "podman"
    how_to_install = "apt install podman, dnf install podman or brew install podman"
    own_failures = (125, 255)  # not 1, which is the command's own status
    size_format = "{{.Host.CPUs}} {{.Host.MemTotal}}"

    def check(self) -> None:
        super().check()
        answers, listed = probe(self.program, "info", "--format", "{{.Host.CgroupControllers}}")
        self._controllers = listed.strip("[]").split() if answers else ["cpu", "memory", "pids"]

    def removal(self) -> list[str]:
        return [*super().removal(), "--time", "0"]

    def _limits(self) -> dict[str, list[str]]:
        """Drop the limits whose cgroup controller is missing, since rootless Podman would refuse to start."""
        limits = super()._limits()
        for controller in sorted(limits.keys() - self._controllers):
            _warn_of_no_limit(controller)
            del limits[controller]
        return limits

    async def _build_image(self, image: str, folder: Path) -> None:
        with contextlib.suppress(OSError):  # it builds on a short name only if that image is already here
            for name in short_names((folder / "Dockerfile").read_text(errors="replace")):
                await self._pull(name)
        # Podman's default image format ignores the SHELL instruction.
        command = [self.program, "build", "--format", "docker", *self._ulimits(), "--tag", image, str(folder)]
        command, output = [*python_command("env_server.runtimes.podman_build"), *command], Tail()
        build = await Program.start(command, output.feed, output.feed, env=split_marks()[1], start_new_session=True)
        try:
            if await build.wait():
                raise SandboxError(f"podman could not build {folder}: {str(output)[-2000:]}")
        finally:
            build.close_input()

    def _run_flags(self) -> list[str]:
        # Left alone, Podman hands on our proxy variables, passwords and all.
        has_password = any("@" in value for name, value in os.environ.items() if name.lower().endswith("_proxy"))
        return [*self._ulimits(), *([] if self.spec.network and not has_password else ["--http-proxy=false"])]

    def _ulimits(self) -> list[str]:
        """Pass on our own limits. As root, Podman asks for higher ones, which a VM or outer container may refuse."""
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


@functools.cache
def _warn_of_no_limit(controller: str) -> None:
    print(f"Containers have no {controller} limit, as podman has no such cgroup controller here", file=sys.stderr)
