"""One task's folder: checking it, and the steps and sandboxes that it describes."""

import dataclasses
import glob
import json
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from evalstream import ConfigError, SandboxSpec
from evalstream.adapters.harbor.settings import Artifact, Environment, StepSettings, read_settings, read_task_file
from evalstream.system.hash_and_tar import tree_digest
from evalstream.system.json_values import digest

_PARTS = ("environment", "tests", "solution")
_CANARY = re.compile(r"(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:[ \t]*\n)*", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_START_SECONDS = 120.0


@dataclasses.dataclass(frozen=True)
class Step:
    """One instruction and its tests. Most tasks have one."""

    settings: StepSettings
    path: Path
    instruction: str
    tests: list[Path]
    """The folders that are copied to /tests, in order. There are none if the tests' own image holds them."""
    verifier_env: dict[str, str]
    test_spec: SandboxSpec | None
    """The tests' own sandbox, unless they run in the agent's."""

    @property
    def artifacts(self) -> list[Artifact]:
        named = ["/logs/artifacts", *self.settings.artifacts]
        return [Artifact(source=each) if isinstance(each, str) else each for each in named]


class TaskFolder:
    def __init__(self, path: Path, pass_env: Collection[str], force_build: bool = False) -> None:
        self.path = path
        self._pass_env = pass_env
        self._force_build = force_build
        self._check_files(path)
        self.settings = settings = read_settings(path)
        self.steps = [self._read_step(step) for step in settings.each_step()]
        self.instruction = self.steps[0].instruction
        users = [step.settings.verifier.user for step in self.steps if not step.test_spec]
        spec = self._describe_sandbox(settings.environment, path / "environment", users)
        user = self.steps[0].settings.agent.user
        fallback = spec.fallback and dataclasses.replace(spec.fallback, user=user)
        self.spec = dataclasses.replace(spec, user=user, fallback=fallback)

    def digest(self) -> str:
        names = [*_PARTS, "steps"] if self.settings.steps else _PARTS
        parts = [tree_digest(self.path / part) if (self.path / part).is_dir() else None for part in names]
        return digest([self.instruction, read_task_file(self.path / "task.toml"), *parts])

    def resolve(self, env: Mapping[str, str]) -> dict[str, str]:
        """Fill in `${NAME}` and `${NAME:-default}`. A task gets none of our variables that the config does not name."""
        resolved = dict(env)
        for key, value in env.items():
            if found := _VARIABLE.fullmatch(value):
                name, default = found.groups()
                if (given := os.environ.get(name, default) if name in self._pass_env else default) is None:
                    raise ConfigError(
                        f"{self.path} asks for ${name}. Set it, and name it in env.taskset.pass_env, to hand it to the "
                        "sandbox. The keys of the run's own models are never handed on."
                    )
                resolved[key] = given
        return resolved

    def _read_step(self, step: StepSettings) -> Step:
        path = self.path / "steps" / step.name if step.name else self.path
        if step.name:
            self._check_files(path, "workdir")
        # Canary lines mark a benchmark for training-data filters, and are not shown to the model.
        instruction = _CANARY.sub("", read_task_file(path / "instruction.md"), count=1)
        if not instruction.strip():
            raise ConfigError(f"{path / 'instruction.md'} is empty")
        tests = [folder for folder in dict.fromkeys([self.path / "tests", path / "tests"]) if folder.is_dir()]
        spec, holds_tests = (
            self._describe_test_sandbox(step, path) if step.verifier.mode == "separate" else (None, False)
        )
        if not (holds_tests or any((folder / "test.sh").is_file() for folder in tests)):
            raise ConfigError(f"{path} has no tests/test.sh")
        return Step(step, path, instruction, [] if holds_tests else tests, self.resolve(step.verifier.env), spec)

    def _describe_test_sandbox(self, step: StepSettings, path: Path) -> tuple[SandboxSpec, bool]:
        """The tests' own sandbox, and whether its image holds them, as all but the agent's do."""
        wanted, shared = self.settings.test_environment(step), self.settings.verifier.environment
        image, context = self.settings.environment.docker_image, self.path / "environment"
        for named, folder in (
            (None if wanted is shared and step.name else step.verifier.environment, path),
            (shared, self.path),
        ):
            if (own_image := named.docker_image if named else None) or (folder / "tests/Dockerfile").is_file():
                image, context = own_image, folder / "tests"
                break
        wanted = wanted.model_copy(update={"docker_image": image})
        return self._describe_sandbox(wanted, context, [step.verifier.user]), context.name == "tests"

    def _check_files(self, folder: Path, *more: str) -> None:
        for name in ("task.toml", "instruction.md", "tests/test.sh", "solution/solve.sh", *_PARTS, *more):
            self._inside(folder / name)
        for file in (file for part in (*_PARTS, *more) for file in (folder / part).rglob("*")):
            is_small = file.is_file() and not file.is_symlink() and file.stat().st_size < 200
            if is_small and file.read_bytes().startswith(_LFS_POINTER):
                raise ConfigError(
                    f"{file} only points to a file in Git LFS; install git-lfs, and run `git lfs pull` there"
                )

    def _inside(self, path: Path) -> Path:
        if not path.resolve().is_relative_to(self.path.resolve()):
            raise ConfigError(f"{path} leads out of its task's folder")
        return path

    def _describe_sandbox(self, wanted: Environment, context: Path, test_users: list[str | None]) -> SandboxSpec:
        has_dockerfile = (context / "Dockerfile").is_file()
        if not (wanted.docker_image or has_dockerfile):
            raise ConfigError(f"{self.path} has neither environment/Dockerfile nor environment.docker_image")
        spec = SandboxSpec(
            network=wanted.network == "public",
            cpus=wanted.cpus,
            memory_mb=wanted.megabytes,
            workdir=wanted.workdir,
            env=self.resolve(wanted.env),
            files=[(".", context)] if context.name == "environment" and context.is_dir() and not has_dockerfile else (),
            start_timeout=wanted.build_timeout_sec + _START_SECONDS,
        )
        is_portable = self.settings.metadata.evalstream.portable and (has_dockerfile or context.name == "environment")
        fallback = self._without_image(spec, context) if is_portable else None
        if set(test_users) - {None, "root", "0"}:  # only an image has other users
            fallback = None
        image = None if self._force_build and has_dockerfile else wanted.docker_image
        return dataclasses.replace(spec, image=image, build=None if image else context, fallback=fallback)

    def _without_image(self, spec: SandboxSpec, context: Path) -> SandboxSpec:
        """The sandbox of a portable task under a runtime without images: its Dockerfile's WORKDIR, COPY and ENV."""
        dockerfile = context / "Dockerfile"
        workdir, files = "/", list(spec.files)
        env: dict[str, str] = {}
        for word, rest in _instructions(dockerfile):
            try:
                words = json.loads(rest) if rest.startswith("[") else shlex.split(rest)
            except ValueError:
                words = []
            plain = words and "$" not in rest and not rest.startswith("--")
            if plain and word == "WORKDIR":
                workdir = posixpath.normpath(posixpath.join(workdir, words[0]))
            elif plain and word == "ENV" and all("=" in pair for pair in words):
                env.update(pair.partition("=")[::2] for pair in words)
            elif plain and word == "COPY" and len(words) > 1:
                files += self._copies(context, words[:-1], words[-1], workdir)
            elif word not in ("FROM", "LABEL", "CMD", "EXPOSE"):
                raise ConfigError(
                    f"{dockerfile}: a portable task may use plain WORKDIR, COPY and ENV, but not: {word} {rest:.80}"
                )
        return dataclasses.replace(spec, workdir=spec.workdir or workdir, files=files, env={**env, **spec.env})

    def _copies(self, context: Path, patterns: list[str], target: str, workdir: str) -> Iterator[tuple[str, Path]]:
        place = posixpath.normpath(posixpath.join(workdir, target))
        for pattern in patterns:
            if not (names := sorted(glob.glob(pattern.lstrip("/") or ".", root_dir=context, include_hidden=True))):
                raise ConfigError(f"{context / 'Dockerfile'} copies {pattern}, which is not there")
            for source in (context / name for name in names):
                if not source.resolve().is_relative_to(context.resolve()):
                    raise ConfigError(f"{context / 'Dockerfile'} copies {pattern}, which is outside its folder")
                into_folder = source.is_file() and (target.endswith("/") or place == workdir)
                yield posixpath.join(place, source.name) if into_folder else place, source


def _instructions(dockerfile: Path) -> Iterator[tuple[str, str]]:
    text = read_task_file(dockerfile) if dockerfile.exists() else ""
    for line in re.sub(r"(?m)^[ \t]*#.*\n?", "", text).replace("\\\n", " ").splitlines():
        if words := line.split(None, 1):
            yield words[0].upper(), "".join(words[1:]).strip()
