"""The `harbor` taskset, and its presets."""

import asyncio
import contextlib
import dataclasses
import sys
import time
import weakref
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
from evalstream.adapters.harbor.artifacts import copy_artifact
from evalstream.adapters.harbor.background_processes import ROOT, BackgroundProcesses
from evalstream.adapters.harbor.folder import Step, TaskFolder
from evalstream.adapters.harbor.rewards import falls_short, join_steps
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
    force_build: bool = False
    """Build each task's Dockerfile, even if the task names an image to pull."""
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
        self._current_steps: weakref.WeakKeyDictionary[Sandbox, Step] = weakref.WeakKeyDictionary()

    def key(self, task: Task) -> str:
        return task["name"]

    def tags(self, task: Task) -> Mapping[str, str]:
        about = self._folders[task["name"]].settings.metadata
        groups = {"category": about.category, "difficulty": about.difficulty}
        return {name: value for name, value in groups.items() if isinstance(value, str) and value}

    def sandboxes(self, task: Task) -> Mapping[str, SandboxSpec]:
        folder = self._folders[task["name"]]
        specs = {_tests_sandbox(step): step.test_spec for step in folder.steps if step.test_spec}
        return {name: self._adjust(spec) for name, spec in {"agent": folder.spec, **specs}.items()}

    def _adjust(self, spec: SandboxSpec) -> SandboxSpec:
        return dataclasses.replace(
            spec,
            network=spec.network if self.allow_internet is None else self.allow_internet,
            start_timeout=spec.start_timeout * self.timeout_multiplier,
            fallback=spec.fallback and self._adjust(spec.fallback),
        )

    async def run(self, task: Task, episode: Episode) -> Score:
        folder = self._folders[task["name"]]
        settings = folder.settings
        episode.phase("setup")
        sandbox = await episode.sandbox()
        if (check := settings.environment.healthcheck) and (fault := await _wait_until_healthy(sandbox, check)):
            raise SandboxError(fault)
        verifier = Verifier(sandbox, folder.steps[0], self.timeout_multiplier)
        await verifier.set_up()
        scores: dict[str, Score] = {}
        for step in folder.steps:
            self._current_steps[sandbox] = step
            if scores:
                episode.phase("setup", restart=True)
                await verifier.move_on(step)
            if fault := await _prepare(sandbox, step, verifier.background):
                if all(score.reward >= 1 for score in scores.values()):
                    raise SandboxError(fault)
                reason = "its set-up failed, after a step that the agent had not passed"
                scores[step.settings.name] = Score(0.0, info={"setup_failed": fault}, reason=reason)
                break
            scores[step.settings.name] = score = await self._play(folder, step, episode, verifier)
            if falls_short(score, step.settings.min_reward):
                break
        return join_steps(scores, settings.multi_step_reward_strategy, len(folder.steps)) if settings.steps else score

    async def _play(self, folder: TaskFolder, step: Step, episode: Episode, verifier: Verifier) -> Score:
        sandbox, settings, scale = await episode.sandbox(), step.settings, self.timeout_multiplier
        seconds = settings.agent.timeout_sec
        episode.phase("rollout", timeout=seconds and seconds * scale, restart=True)
        with contextlib.suppress(LimitReached):  # what it has done by then is tested
            await episode.chat().say(step.instruction)

        seconds = MAX_TEST_RUNS * settings.verifier.timeout_sec * scale + _SPARE_SECONDS
        seconds += sum(hook.timeout_sec for hook in settings.verifier.collect)
        episode.phase("scoring", timeout=seconds, restart=True)
        for hook in settings.verifier.collect:
            done = await sandbox.run(hook.command, user=hook.user or "", timeout=hook.timeout_sec, max_output=2000)
            if done.exit_code:  # as in Harbor, the tests decide what that costs
                print(f"{folder.path.name}: verifier.collect failed: {done.stdout}{done.stderr}", file=sys.stderr)
        keep_processes = self.keep_processes and folder.settings.metadata.evalstream.keep_processes
        if not keep_processes:
            await verifier.background.kill()
        return await (self._test_apart(step, episode) if step.test_spec else verifier.verify(keep_processes))

    async def _test_apart(self, step: Step, episode: Episode) -> Score:
        sandbox = await episode.sandbox(_tests_sandbox(step))
        verifier = Verifier(sandbox, step, self.timeout_multiplier)
        await verifier.set_up()
        for artifact in step.artifacts:
            await copy_artifact(artifact, await episode.sandbox(), sandbox)
        return await verifier.verify_apart()

    async def solve(self, task: Task, episode: Episode) -> str:
        folder, sandbox = self._folders[task["name"]], await episode.sandbox()
        path = self._current_steps.get(sandbox, folder.steps[0]).path
        path = path if (path / "solution").is_dir() else folder.path
        if not (path / "solution" / "solve.sh").is_file():
            raise EpisodeError(f"{path} has no solution/solve.sh for the oracle")
        await upload(sandbox, path / "solution", "solve.sh")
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
                folder = self._folders[name] = TaskFolder(path, self.pass_env, self.force_build)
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


def _tests_sandbox(step: Step) -> str:
    return f"agent/tests {step.settings.name}".strip()


async def _prepare(sandbox: Sandbox, step: Step, background: BackgroundProcesses) -> str | None:
    """Bring in a named step's files, run their setup.sh and wait for its health check. Returns what went wrong."""
    if step.settings.name and (files := step.path / "workdir").is_dir():
        try:
            await sandbox.write(".", files, user=ROOT)
        except OSError as error:
            if error.filename:  # a file on the host could not be read, which is not the agent's doing
                raise
            return str(error)
        if (files / "setup.sh").is_file():
            async with background.sparing():
                done = await sandbox.run('bash "$PWD/setup.sh" </dev/null 2>&1', timeout=None, max_output=2000)
            if done.exit_code:
                return f"{files / 'setup.sh'} exited with status {done.exit_code}: {done.stdout}"
    return await _wait_until_healthy(sandbox, step.settings.healthcheck) if step.settings.healthcheck else None


async def _wait_until_healthy(sandbox: Sandbox, check: Healthcheck) -> str | None:
    """Returns how the check failed, if it did."""
    lenient_until, failures = time.monotonic() + check.start_period_sec, 0
    while (done := await sandbox.run(check.command, user="", timeout=check.timeout_sec, max_output=2000)).exit_code:
        starting = time.monotonic() < lenient_until
        failures += not starting
        if failures >= max(1, check.retries):
            return f"the task's health check failed {failures} times: {done.stdout}{done.stderr}"
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
    return None
