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


class Verifier(Section):
    timeout_sec: Seconds = 600
    user: str | None = None
    network_mode: NetworkMode | None = None
    env: dict[str, str] = {}
    environment_mode: str | None = None
    environment: Any = None
    collect: list[Any] = []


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
    steps: list[Any] = []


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
    environment, verifier = settings.environment, settings.verifier
    features = {
        "several steps": settings.steps,
        "Docker Compose": any((folder / "environment").glob("docker-compose.y*ml")),
        "another system than Linux": environment.os.lower() != "linux",
        "GPUs or TPUs": environment.gpus or environment.tpu,
        "MCP servers": environment.mcp_servers,
        "a list of allowed hosts": environment.network == "allowlist",
        "a network that changes between phases": {settings.agent.network_mode, verifier.network_mode}
        - {None, environment.network},
        "a separate container for its tests": verifier.environment is not None
        or verifier.environment_mode == "separate",
        "verifier.collect": verifier.collect,
    }
    return [feature for feature, used in features.items() if used]
