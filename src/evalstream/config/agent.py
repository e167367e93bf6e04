"""What a seat works with: its harness and its runtime."""

import os
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, Field

from evalstream.config.base_model import Table

AGENT_VERSIONS = {"codex": "0.177.3", "mini-swe-agent": "2.4.6", "opencode": "1.19.6"}
"""The version of each preset agent, unless `harness.version` names another."""


class HarnessConfig(Table):
    """The keys other than `id` are the harness's own options, which the env-server checks."""

    model_config = ConfigDict(extra="allow")

    id: str = Field(default="null", min_length=1)
    """null, bash, rlm, oracle, program, codex, opencode, mini-swe-agent, an installed harness or a file.py."""

    def identity(self) -> dict[str, Any]:
        """The keys that may not change on a resume. Of a file only the name counts, so that a run can move."""
        keys = self.model_dump() | {"id": os.path.basename(self.id) if ".py" in self.id else self.id}
        return keys | ({"files": self.map_files(os.path.basename)} if self.has_files else {})

    @property
    def has_files(self) -> bool:
        return self.id in ("program", *AGENT_VERSIONS) and "files" in (self.model_extra or {})

    def map_files(self, change: Callable[[str], str]) -> Any:
        """The option `files`, with each of its paths on this host changed. What is no path is left to be refused."""

        def one(path: Any) -> Any:
            return change(path) if isinstance(path, str) else path

        files = (self.model_extra or {})["files"]
        if isinstance(files, dict):
            return {inside: one(path) for inside, path in files.items()}
        return [one(path) for path in (files if isinstance(files, list) else [files])]


class RuntimeConfig(Table):
    """Any further keys are the runtime's own options, which the env-server checks."""

    model_config = ConfigDict(extra="allow")

    type: str = Field(default="auto", min_length=1)
    """Where the model's code runs: auto, bubblewrap, docker, podman, apptainer, subprocess (unconfined), a plug-in."""
    image: str | None = Field(default=None, min_length=1)
    """A container image, in place of the task's."""
    network: bool | None = None
    """Whether sandboxes get a network. Default: only where the task needs one."""
    cpus: float | None = Field(default=None, ge=0.01)
    """CPUs for each sandbox. Default: the task's own."""
    memory_mb: int | None = Field(default=None, ge=16)
    """Memory for each sandbox. Default: the task's own, else 1024."""
    max_processes: int | None = Field(default=None, ge=16)
    """Processes and threads in each sandbox. Default: the task's own, else 4096."""
    host_cpus: float | None = Field(default=None, gt=0)
    """CPUs that all sandboxes on the host may ask for at once. Default: all that it has."""
    host_memory_mb: int | None = Field(default=None, gt=0)
    """The same for memory. Default: 80% of what it has."""

    def identity(self) -> dict[str, Any]:
        """The keys that bear on a score, and so may not change on a resume. Unset ones are left out."""
        return self.model_dump(exclude={"type", "host_cpus", "host_memory_mb"}, exclude_none=True)
