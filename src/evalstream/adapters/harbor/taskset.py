"""The `harbor` taskset, and its presets."""

import asyncio
import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from evalstream import (
    ConfigError,
    Episode,
    EpisodeError,
    LimitReached,
    Operational,
    Sandbox,
    SandboxError,
    SandboxSpec,
    Score,
    Taskset,
)
from evalstream.adapters.harbor.folder import TaskFolder
from evalstream.adapters.harbor.settings import Healthcheck
from evalstream.adapters.harbor.sources import check_out, find_tasks
from evalstream.adapters.harbor.verifier import MAX_TEST_RUNS, Verifier, upload

Task = dict[str, str]
"""A task's name, and the digest of its files."""

_SPARE_SECONDS = 600.0  # for copying the tests in and the reward out


class _CallableNames(list[str]):
    """A list that can be called, since `tasks` is both an option of Harbor and the method that every taskset has."""

    read: Callable[[], Iterator[Task]]

    def __call__(self) -> Iterator[Task]:
        return self.read()


class Harbor(Taskset):
    """Tasks in Harbor's format, from a folder or a git repository. An agent works in a sandbox, and tests score it."""

    version = 1
    needs_harness = True

    path: Path | None = None
    """A task's folder, or a folder of them. It is used in place of `url`."""
    url: Operational[str | None] = None
    """A git repository of tasks."""
    ref: Operational[str] = "HEAD"
    """Its branch, tag or full commit id."""
    subdir: Operational[str] = ""
    """The folder in it that holds the tasks."""
    tasks: Operational[list[str]] = []  # type: ignore[assignment]
    """The names of the tasks to play, in which * and ? match; a leading ! leaves tasks out. Default: all."""
    allow_internet: bool | None = None
    """Overrides what each task says."""
    timeout_multiplier: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    """Scales each task's own deadlines."""
    keep_processes: bool = True
    """Leave the agent's background processes running during the tests, as tasks about servers need."""
    pass_env: Operational[list[str]] = []
    """The variables that a task.toml may read with ${NAME}."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.tasks = names = _CallableNames(self.tasks)
        names.read = self._read_tasks
        self._folders: dict[str, TaskFolder] = {}

    def key(self, task: Task) -> str:
        return task["name"]

    def tags(self, task: Task) -> Mapping[str, str]:
        about = self._folders[task["name"]].settings.metadata
        groups = {"category": about.category, "difficulty": about.difficulty}
        return {name: value for name, value in groups.items() if isinstance(value, str) and value}

    def sandboxes(self, task: Task) -> Mapping[str, SandboxSpec]:
        spec = self._folders[task["name"]].spec
        adjust = functools.partial(
            dataclasses.replace,
            network=spec.network if self.allow_internet is None else self.allow_internet,
            start_timeout=spec.start_timeout * self.timeout_multiplier,
        )
        return {"agent": adjust(spec, fallback=spec.fallback and adjust(spec.fallback))}

    async def run(self, task: Task, episode: Episode) -> Score:
        folder = self._folders[task["name"]]
        settings, scale = folder.settings, self.timeout_multiplier
        episode.phase("setup")
        sandbox = await episode.sandbox()
        if settings.environment.healthcheck:
            await _wait_until_healthy(sandbox, settings.environment.healthcheck)
        verifier = Verifier(sandbox, folder, settings.verifier.timeout_sec * scale)
        await verifier.set_up()

        episode.phase("rollout", timeout=settings.agent.timeout_sec and settings.agent.timeout_sec * scale)
        with contextlib.suppress(LimitReached):  # what it has done by then is tested
            await episode.chat().say(folder.instruction)

        episode.phase("scoring", timeout=MAX_TEST_RUNS * settings.verifier.timeout_sec * scale + _SPARE_SECONDS)
        return await verifier.verify(self.keep_processes and settings.metadata.evalstream.keep_processes)

    async def solve(self, task: Task, episode: Episode) -> str:
        folder, sandbox = self._folders[task["name"]], await episode.sandbox()
        if not (folder.path / "solution" / "solve.sh").is_file():
            raise EpisodeError(f"{folder.path} has no solution/solve.sh for the oracle")
        await upload(sandbox, folder.path / "solution", "solve.sh")
        env = {"DEBIAN_FRONTEND": "noninteractive", **folder.resolve(folder.settings.solution.env)}
        done = await sandbox.run("/solution/solve.sh </dev/null 2>&1", env=env, timeout=None, max_output=8000)
        if done.exit_code:
            print(f"{task['name']}: solve.sh exited with status {done.exit_code}:\n{done.stdout}", file=sys.stderr)
        return done.stdout

    def _read_tasks(self) -> Iterator[Task]:
        if self.path is None and not self.url:
            raise ConfigError("say where the tasks are, with this key or with env.taskset.url", "env.taskset.path")
        root = self.path or check_out(self.url or "", self.ref, self.subdir)
        try:
            for name, path in find_tasks(root, self.tasks).items():
                folder = self._folders[name] = TaskFolder(path, self.pass_env)
                yield {"name": name, "files": folder.digest()}
        except OSError as error:
            raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None


class TerminalBench2(Harbor):
    """Terminal-Bench 2.0: 89 tasks in a terminal. It needs docker or podman, and the internet."""

    version = 1
    url = "https://github.com/laude-institute/terminal-bench-2.git"
    ref = "69671fbaac6d67a7ef0dfec016cc38a64ef7a77c"


class SWEBenchVerified(Harbor):
    """SWE-bench Verified: 500 GitHub issues to resolve. It needs docker or podman, and the internet."""

    version = 1
    url = "https://github.com/laude-institute/harbor-datasets.git"
    ref = "86723674f04e4209ac479d0fb75d9d9f44b4377e"
    subdir = "datasets/swebench-verified"


async def _wait_until_healthy(sandbox: Sandbox, check: Healthcheck) -> None:
    lenient_until, failures = time.monotonic() + check.start_period_sec, 0
    while (done := await sandbox.run(check.command, user="", timeout=check.timeout_sec, max_output=2000)).exit_code:
        starting = time.monotonic() < lenient_until
        failures += not starting
        if failures >= max(1, check.retries):
            raise SandboxError(f"the task's health check failed {failures} times: {done.stdout}{done.stderr}")
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
