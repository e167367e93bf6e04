"""A task's `task.toml`: the settings that are applied, and the unsupported features that are refused."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evalstream import ConfigError
from evalstream.config.values import explain
from evalstream.system.text import read_text

Seconds = Annotated[float, Field(gt=0)]
NetworkMode = Literal["public", "no-network", "allowlist"]

_MB = {"K": 1 / 1024, "M": 1, "G": 1024}


class Section(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class Healthcheck(Section):
    command: str
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Environment(Section):
    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    cpus: Annotated[float, Field(ge=0.01)] = 1
    memory_mb: Annotated[int, Field(gt=0)] | None = None
    memory: Annotated[str, Field(pattern=r"^\s*\d+(\.\d+)?[KMGkmg]\s*$")] = "2G"
    allow_internet: bool = True
    network_mode: NetworkMode | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    os: str = "linux"
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: list[Any] = []

    @property
    def megabytes(self) -> int:
        size = self.memory.strip().upper()
        return self.memory_mb or int(float(size[:-1]) * _MB[size[-1]])

    @property
    def network(self) -> NetworkMode:
        return self.network_mode or ("public" if self.allow_internet else "no-network")


class Agent(Section):
    timeout_sec: Seconds | None = None
    user: str | None = None
    network_mode: NetworkMode | None = None


class CollectHook(Section):
    """A command that runs in the agent's sandbox before the tests, to save state as an artifact."""

    command: str
    service: str = "main"
    timeout_sec: Seconds = 60
    user: str | None = None


class Verifier(Section):
    timeout_sec: Seconds = 600
    user: str | None = None
    network_mode: NetworkMode | None = None
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[CollectHook] = []

    @property
    def mode(self) -> str | None:
        return self.environment_mode or ("separate" if self.environment else None)


class Artifact(Section):
    source: str
    exclude: list[str] = []


class StepSettings(Section):
    name: Annotated[str, Field(pattern=r"^[^/\\.][^/\\]*$")]
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[str | Artifact] = []


class Solution(Section):
    env: dict[str, str] = {}


class OwnMetadata(Section):
    """The table `[metadata.evalstream]`, which Harbor itself ignores."""

    model_config = ConfigDict(extra="forbid")

    portable: bool = False
    keep_processes: bool = True


class Metadata(Section):
    category: Any = None
    difficulty: Any = None
    evalstream: OwnMetadata = Field(default_factory=OwnMetadata)


class Settings(Section):
    environment: Environment = Field(default_factory=Environment)
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    solution: Solution = Field(default_factory=Solution)
    metadata: Metadata = Field(default_factory=Metadata)
    artifacts: list[str | Artifact] = []
    steps: list[StepSettings] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    def each_step(self) -> list[StepSettings]:
        """The steps, with what they leave unsaid taken from the task. A plain task is one step, with no name."""
        steps = []
        for step in self.steps or [StepSettings.model_construct(name="")]:
            agent = self.agent.model_copy(update={key: value for key, value in step.agent if value is not None})
            own = {key: getattr(step.verifier, key) for key in step.verifier.model_fields_set}
            own["env"] = {**self.verifier.env, **step.verifier.env}
            own["collect"] = self.verifier.collect + step.verifier.collect
            own["environment_mode"] = step.verifier.mode or self.verifier.mode
            whole = {"verifier": self.verifier.model_copy(update=own), "artifacts": self.artifacts + step.artifacts}
            steps.append(step.model_copy(update={"agent": agent, **whole}))
        return steps

    def test_environment(self, step: StepSettings) -> Environment:
        """Where the tests of one of `each_step` run."""
        return (step.verifier.mode == "separate" and step.verifier.environment) or self.environment


def read_task_file(path: Path) -> str:
    try:
        return read_text(path).replace("\r\n", "\n")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def read_settings(folder: Path) -> Settings:
    path = folder / "task.toml"
    try:
        settings = Settings.model_validate(tomllib.loads(read_task_file(path)))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"{path}: {'.'.join(map(str, fault['loc']))}: {explain(fault)}") from None
    for feature in _unsupported(settings, folder):
        raise ConfigError(
            f'{folder} uses {feature}, which is not supported; "!{folder.name}" in env.taskset.tasks leaves it out'
        )
    return settings


def _unsupported(settings: Settings, folder: Path) -> list[str]:
    steps = settings.each_step()
    environments = [settings.environment, *map(settings.test_environment, steps)]
    contexts = [folder / "environment"]
    for step in steps:
        contexts += [folder / "tests", folder / "steps" / step.name / "tests"] * (step.verifier.mode == "separate")
    features = {
        "Docker Compose": any(any(context.glob("docker-compose.y*ml")) for context in contexts),
        "another system than Linux": any(each.os.lower() != "linux" for each in environments),
        "GPUs or TPUs": any(each.gpus or each.tpu for each in environments),
        "MCP servers": settings.environment.mcp_servers,
        "a list of allowed hosts": any(each.network == "allowlist" for each in environments),
        "a network that changes between phases": any(
            step.agent.network_mode not in (None, settings.environment.network)
            or step.verifier.network_mode not in (None, settings.test_environment(step).network)
            for step in steps
        ),
        "an agent's user that changes between steps": any(step.agent.user != steps[0].agent.user for step in steps),
        "two steps of one name": len({step.name for step in steps}) < len(steps),
        "a Compose service": any(hook.service != "main" for step in steps for hook in step.verifier.collect),
    }
    return [feature for feature, used in features.items() if used]
