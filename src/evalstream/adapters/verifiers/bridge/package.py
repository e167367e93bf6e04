"""A loaded verifiers environment: its seats, the sandboxes that it needs, and the hash of its code."""

import asyncio
import dataclasses
import inspect
import re
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.agent import agent_config_fields
from verifiers.v1.configs.client import EvalClientConfig
from verifiers.v1.configs.task import DecoratedFunctionConfig
from verifiers.v1.harnesses.bash.harness import BashHarness
from verifiers.v1.harnesses.null.harness import NullHarness
from verifiers.v1.utils import loaders

from evalstream import ConfigError, SandboxSpec
from evalstream.adapters.verifiers.bridge import hooks, settings
from evalstream.adapters.verifiers.find_installed import source_files
from evalstream.episode import PhaseName
from evalstream.loading.fingerprint import files_hash
from evalstream.system.json_values import digest
from evalstream.taskset import Role

JUDGE = "judge"
# Each agent is given its own endpoint; verifiers wants a default besides, and its own is a hosted service.
NO_MODEL = ModelContext(model="none", client=EvalClientConfig(base_url="http://127.0.0.1:0/v1", api_key_var="NONE"))

_DEFAULT_IMAGE, _DEFAULT_WORKDIR = "python:3.11-slim", "/app"  # as in verifiers' own runtimes
_USES_JUDGE = re.compile(rb"\b(?:vf|v1)\.\w*Judge\b|^\s*from verifiers\S* import (?:\([^)]*|.*)Judge\b", re.MULTILINE)


class Package:
    def __init__(
        self, name: str, options: Mapping[str, Any], harness: str, env: Mapping[str, Any], judge: bool | None
    ) -> None:
        hooks.install()
        self.name = name
        config = settings.read_config(name, options, env)
        self.env = _load(name, config)
        self.agents = _roles(self.env)
        self.policies = [seat for seat, role in self.agents.items() if role == "policy"]
        if harness:
            settings.choose_harness(config, self.policies, harness)
            self.env = _load(name, config)
        self.has_judge = self._calls_judge() if judge is None else judge
        self.seats = dict(self.agents)
        if self.has_judge and self.seats.setdefault(JUDGE, "judge") != "judge":
            raise ConfigError(f"{name} has both a judge and an agent under test that is called {JUDGE}")
        self.on_host = self._why_on_host()

    def fingerprint(self) -> str:
        prompts = (part.prompt for part in settings.parts(self.env.config) if isinstance(part, vf.JudgeConfig))
        texts = [path.read_text("utf-8", "replace") for path in prompts if path is not None and path.is_file()]
        return f"verifiers {version('verifiers')}, {digest([files_hash(self._files()), texts])}"

    def durable_key(self, task: Any) -> str | None:
        """The task's own key or id, if it has one. verifiers' default key changes with position, so it is not used."""
        key: str | None = task.data.id if type(task).key is vf.Task.key else task.key
        return key

    def sandboxes(self, task: Any) -> dict[str, SandboxSpec]:
        data = task.data
        offline = not data.network_allow
        is_filtered = not offline and (data.network_block or "*" not in data.network_allow)
        unsupported = {
            "an agent_user": data.agent_user,
            "a list of allowed or blocked hosts": is_filtered,
            "a GPU": needs_container(task) and data.resources.gpu,
            f"a container, but {self.on_host}": needs_container(task) and self.on_host,
        }
        for need in (need for need, is_needed in unsupported.items() if is_needed):
            raise ConfigError(f"{self.name} is not supported: it needs {need}")
        spec = SandboxSpec(network=False if offline else None)
        if self.on_host:
            return {self.policies[0]: dataclasses.replace(spec, on_host=self.on_host)}
        has_shell = any(type(harness) is BashHarness for harness in self.env._harnesses.values())
        if gigabytes := data.resources.memory:
            spec = dataclasses.replace(spec, memory_mb=round(gigabytes * 1024))
        if needs_container(task):
            image, workdir = data.image or _DEFAULT_IMAGE, data.workdir or _DEFAULT_WORKDIR
            spec = dataclasses.replace(spec, image=image, workdir=workdir, cpus=data.resources.cpu, network=not offline)
            return {self.policies[0]: spec}
        return {self.policies[0]: spec} if has_shell or _is_graded_in_runtime(task) else {}

    def sandbox_due(self, task: Any) -> PhaseName | None:
        """The phase before which the sandbox is started, so that the package's timeouts leave out that wait."""
        if not self.sandboxes(task):
            return None
        if _takes_runtime(task, "setup") or needs_container(task):
            return "setup"
        return "scoring" if _takes_runtime(task, "finalize") or _is_graded_in_runtime(task) else None

    def _why_on_host(self) -> str:
        for seat, harness in self.env._harnesses.items():
            if harness.NEEDS_CONTAINER:
                raise ConfigError(
                    f"the verifiers harness {harness.config.id} needs a container of verifiers' own, which is not "
                    "supported; null and bash need none"
                )
            if getattr(harness.config, "search", False):
                raise ConfigError("this calls a hosted service", f"env.taskset.env.{seat}.harness.search")
        taskset = self.env.taskset
        if taskset.toolsets(taskset.config) or taskset.task_type().toolsets(taskset.config.task):
            return f"{self.name} has tool servers, which act for the model on this host"
        for harness in self.env._harnesses.values():
            if type(harness) not in (NullHarness, BashHarness):
                return (
                    f"the verifiers harness {harness.config.id} runs the model's commands on this host "
                    "(--env.taskset.harness bash runs them in a sandbox, and null runs none)"
                )
        return ""

    def _calls_judge(self) -> bool:
        if any(isinstance(part, vf.JudgeConfig) for part in settings.parts(self.env.config)):
            return True
        return any(_USES_JUDGE.search(path.read_bytes()) for path in self._files())

    def _files(self) -> list[Path]:
        """The code of the taskset and of all that is plugged into it, less verifiers itself."""
        plugged = [type(self.env.taskset), type(self.env), *map(type, self.env._harnesses.values())]
        files = []
        for part in settings.parts(self.env.config):
            if isinstance(part, vf.JudgeConfig) and part.id:
                plugged.append(loaders.judge_class(part.id))
            elif isinstance(part, DecoratedFunctionConfig) and part.fn:
                files.append(Path(inspect.getfile(loaders.plugged_fn(part.fn))))
        bases = [*self.env.taskset.task_type().__mro__, *(base for kind in plugged for base in kind.__mro__)]
        modules = [loaders.import_taskset(self.name).__name__, *(base.__module__ for base in bases)]
        for top in dict.fromkeys(module.partition(".")[0] for module in modules):
            if top not in (*sys.stdlib_module_names, "verifiers", "typing_extensions"):
                files += source_files(top)
        return files


def needs_container(task: Any) -> bool:
    return bool(task.NEEDS_CONTAINER or task.data.image)


def _is_graded_in_runtime(task: Any) -> bool:
    graders = [*task.hooks("reward"), *task.hooks("metric")]
    return any("runtime" in inspect.signature(grader).parameters for grader in graders)


def _takes_runtime(task: Any, hook: str) -> bool:
    own = getattr(type(task), hook)
    return own is not getattr(vf.Task, hook) and "runtime" in inspect.signature(own).parameters


def _load(name: str, config: Any) -> Any:
    try:
        return loaders.load_environment(config)
    except (ValueError, OSError) as error:
        raise ConfigError(f"{name}: {error}") from None


def _roles(env: Any) -> dict[str, Role]:
    """Each agent's role. Only an environment's `setup` marks the agents under test, so it is run once here."""
    agents = env._episode_agents(NO_MODEL, [], None, None)
    with ThreadPoolExecutor(1) as thread:  # the current thread may be running an event loop
        thread.submit(asyncio.run, env.setup(agents)).result()
    roles: dict[str, Role] = {}
    for seat, config in agent_config_fields(env.config).items():
        if getattr(agents, seat).trainable and config.model is None:
            roles[seat] = "policy"
        else:  # where the author chose another model, the one under test must not stand in unasked
            roles[seat] = "judge" if config.model or JUDGE in seat or "grader" in seat else "opponent"
    if "policy" not in roles.values():
        raise ConfigError("none of the environment's agents is the model under test")
    return roles
