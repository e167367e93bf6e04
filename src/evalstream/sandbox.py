"""Where model-written code runs: what a taskset asks for and gets, and what a runtime's author subclasses."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from evalstream.errors import EpisodeError


class SandboxError(EpisodeError):
    """We failed to give a sandbox, or lost it. The episode is an error, whatever the taskset then does."""


class SandboxWrecked(Exception):
    """The policy left its sandbox unable to run commands. Uncaught, the episode scores 0."""


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    """What a task needs of its sandbox."""

    image: str | None = None
    """A container image, pulled if it is not there."""
    build: Path | None = None
    """A folder with a Dockerfile, used where there is no `image`."""
    fallback: "SandboxSpec | None" = None
    """The spec to use instead under a runtime that has no images."""
    network: bool | None = None
    """True if it must have a network, False if it must not. By default it has none, unless the config gives one."""
    cpus: float | None = None
    """By default, a quarter of a CPU is reserved and there is no limit."""
    memory_mb: int = 1024
    max_processes: int = 4096
    workdir: str | None = None
    """Where commands start. By default, where the image says, else in an empty folder."""
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    """Who runs commands. By default, whom the image names."""
    files: Sequence[tuple[str, str | bytes | Path]] = ()
    """Arguments for `Sandbox.write`, which is called with each before anything runs."""
    on_host: str = ""
    """If set, why the model's code will run on this host. Only an unconfined runtime then serves the task."""
    start_timeout: float = 1800
    """Seconds to pull or build the image and start, unless the config sets `timeout.setup`."""


@dataclass(frozen=True)
class Completed:
    """How a command ended. Bytes that are not UTF-8 have become U+FFFD."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    truncated: bool = False
    """The middle of its output was left out."""


class Sandbox(ABC):
    """Keeps its files and background processes until the episode ends. Relative paths start at its workdir."""

    @abstractmethod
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
        """Run a command in a new shell: bash, or sh where there is none.

        At `timeout` it is killed, with what it started. `max_output` bytes of each stream are kept.
        `user` is by default the spec's; "" is whom the image names.
        """

    @abstractmethod
    async def read_bytes(self, path: str) -> bytes:
        """A regular file's contents. Raises FileNotFoundError, or another OSError."""

    async def read(self, path: str) -> str:
        """A file's contents as text. Bytes that are not UTF-8 become U+FFFD."""
        return (await self.read_bytes(path)).decode(errors="replace")

    @abstractmethod
    async def write(self, path: str, content: str | bytes | Path, *, user: str | None = None) -> None:
        """Make a file, and the folders above it. A `Path` is a file or folder here to copy in. Raises OSError."""


class Runtime(ABC):
    """One sandbox of one kind. Annotated attributes are further `env.<seat>.runtime.*` keys."""

    confined: ClassVar[bool] = True
    """If not, a standalone env-server refuses it unless told otherwise."""
    local: ClassVar[bool] = True
    """It uses this host's CPU and memory, and so waits until enough is free."""
    has_images: ClassVar[bool] = True
    """If not, it is given a task's fallback, and never an image."""

    def __init__(self, spec: SandboxSpec, **options: Any) -> None:
        self.spec = spec
        self.name = f"evalstream-{os.urandom(8).hex()}"
        vars(self).update(options)

    @abstractmethod
    def check(self) -> None:
        """Raise ConfigError, saying what to install or change, if `spec` cannot be served. It may block."""

    @abstractmethod
    async def start(self, scratch: Path) -> None:
        """Bring the sandbox up. `scratch` is an empty folder on this host, removed along with it."""

    @abstractmethod
    async def execute(
        self,
        script: str,
        stdin: bytes,
        stdout: Callable[[bytes], None],
        stderr: Callable[[bytes], None],
        user: str | None,
    ) -> None:
        """Run `sh -c script` in a session of its own, and pass on its output until that ends.

        When cancelled, stop reading and leave it running. Raise only if the runtime itself has failed.
        """

    @abstractmethod
    async def stop(self) -> None:
        """End the sandbox. It is also called after a `start` that failed or was cancelled."""

    async def is_busy(self) -> bool:
        """Whether commands have left processes running. If so, a replay waits as long as the model once took."""
        return False

    def removal(self) -> Sequence[str]:
        """A command that removes what is left of it. Another process runs that, even if this one is killed."""
        return ()
