"""Where a source's env-server runs."""

import contextlib
import math
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from evalstream.config.base_model import Table


def _check_address(address: str) -> str:
    found = re.fullmatch(r"(?:tcp://)?([\w.*-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", address.strip())
    if not found or int(found[2]) > 65535:
        raise ValueError(f"should look like tcp://host:5000, not {address!r:.80}")
    return f"tcp://{found[1]}:{found[2]}"


Address = Annotated[str, AfterValidator(_check_address)]


def usable_cores() -> int:
    """How many cores this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no such file, or "max" for no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


class PoolConfig(Table):
    type: Literal["elastic", "static"] = "elastic"
    """Elastic starts with one worker process, and grows while episodes queue behind one another's code."""
    num_workers: int | None = Field(default=None, ge=1, le=1024)
    """The size of a static pool; setting it chooses one. Default: one for each core."""
    max_workers: int | None = Field(default=None, ge=1, le=1024)
    """The most that an elastic pool grows to. Default: one for each core."""
    multiplex: int | None = Field(default=None, ge=1)
    """Accepted so that prime-rl's files load. It does nothing, as the pool grows on measured load."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, given: Any) -> Any:
        return {"type": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.num_workers is not None and "type" not in self.model_fields_set:
            self.type = "static"
        if (self.max_workers if self.type == "static" else self.num_workers) is not None:
            raise ValueError("a static pool takes num_workers, and an elastic one max_workers")
        return self

    def workers(self, cores: int) -> tuple[int, int]:
        """The pool's smallest and largest size."""
        most = self.num_workers or self.max_workers or cores
        return (most if self.type == "static" else 1), most


class RayConfig(Table):
    address: str = Field(default="auto", min_length=1)
    """The Ray cluster to place the env-servers on, as host:port. `auto` is $RAY_ADDRESS, or this machine's."""
    replicas: int = Field(default=1, ge=1, le=1024)
    """How many env-servers, spread over its nodes."""
    num_cpus: float = Field(default=1, ge=0)
    """CPUs that each reserves, and so the default size of its pool."""
    num_gpus: float = Field(default=0, ge=0)
    """GPUs that each reserves."""
    memory_mb: int | None = Field(default=None, ge=1)
    """Memory that each reserves."""
    resources: dict[str, Annotated[float, Field(gt=0)]] = {}
    """Custom resources that each reserves."""
    runtime_env: dict[str, Any] = {}
    """Ray's runtime environment for them, such as {pip = ["sympy"]}."""
    include: list[Path] = []
    """Further files and folders to ship with the taskset's code."""
    ship_data: bool = True
    """Ship the local files and folders that the taskset's options name. Switch it off on a shared file system."""

    def needs(self) -> dict[str, Any]:
        """The resources of one replica, as Ray's actor options."""
        others = {"num_gpus": self.num_gpus, "memory": (self.memory_mb or 0) << 20, "resources": self.resources}
        return {"num_cpus": self.num_cpus, **{name: amount for name, amount in others.items() if amount}}


class ServeConfig(Table):
    address: str | list[str] | None = None
    """Use the env-server there, or share episodes among a list of them. On a free loopback port, one is spawned."""
    pool: PoolConfig = Field(default_factory=PoolConfig)
    ray: RayConfig | None = None
    startup_timeout: float = Field(default=1800, gt=0)
    """Seconds for the env-server to load its taskset and tasks."""
    reconnect_timeout: float = Field(default=120, gt=0)
    """Seconds to keep trying an env-server that has dropped off."""

    @field_validator("address")
    @classmethod
    def _checked(cls, address: str | list[str] | None) -> str | list[str] | None:
        if address is None or (isinstance(address, str) and "," not in address):
            return address if address is None else _check_address(address)
        addresses = [_check_address(each) for each in (address.split(",") if isinstance(address, str) else address)]
        if not 0 < len(set(addresses)) == len(addresses):
            raise ValueError("should list at least one address, and each only once")
        return addresses

    @model_validator(mode="after")
    def _in_one_place(self) -> Self:
        if self.address and self.ray:
            raise ValueError("serve.address and serve.ray both say where the env-server is; choose one")
        return self

    @property
    def addresses(self) -> list[str]:
        return [self.address] if isinstance(self.address, str) else self.address or []
