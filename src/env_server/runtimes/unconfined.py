"""No sandbox at all: commands run as this user, in a scratch folder, without our environment."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from env_server.runtimes.host_processes import Program, Sink, split_marks
from env_server.runtimes.reachable import Reachable
from evalstream.errors import ConfigError
from evalstream.system.processes import kill_group


class Subprocess(Reachable):
    confined = False
    has_images = False
    _programs: Sequence[Program] = ()

    def check(self) -> None:
        if self.spec.workdir or any(os.path.isabs(path) for path, _ in self.spec.files):
            raise ConfigError("the task works in absolute paths, which here would be the host's own; use a sandbox")
        if self.spec.network is False:
            raise ConfigError("it cannot take the network away; use a sandbox")
        if self.spec.user:
            raise ConfigError(f"it cannot run as {self.spec.user!r}; that takes docker or podman")

    async def start(self, scratch: Path) -> None:
        self._workdir = scratch / "work"
        self._environment = {
            **split_marks()[0],
            self._mark: "1",
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
            "HOME": str(scratch / "home"),
            "TMPDIR": str(scratch / "tmp"),
        }
        for name in ("work", "home", "tmp"):
            (scratch / name).mkdir()

    async def execute(self, script: str, stdin: bytes, stdout: Sink, stderr: Sink, user: str | None) -> None:
        # The shell enters the folder itself: if the policy has removed it, that is no failure of ours.
        opening = f'cd "$1" || exit; ulimit -c 0; ulimit -d {self.spec.memory_mb << 10} 2>/dev/null\n'
        command = ["/bin/sh", "-c", opening + script, "sh", str(self._workdir)]
        program = await Program.start(command, stdout, stderr, env=self._environment, start_new_session=True)
        self._programs = [*(other for other in self._programs if not other.ended.is_set()), program]
        program.send(stdin)
        program.close_input()
        try:
            await program.wait()
        finally:
            program.stop_reading()

    def path_inside(self, mount: str) -> str:
        return str(self._mounts[mount])

    async def process_id(self) -> int:
        return os.getpid()

    async def stop(self) -> None:
        for program in self._programs:
            if program.status is None:
                kill_group(program.pid)

    def removal(self) -> list[str]:
        program = f"from evalstream.system.processes import kill_marked; kill_marked({self._mark!r})"
        return [sys.executable, "-P", "-c", program]

    @property
    def _mark(self) -> str:
        """A variable that all its processes inherit."""
        return self.name.upper().replace("-", "_")
