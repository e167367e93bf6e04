"""A seat's harness and runtime, and the choice of a runtime for a task's sandbox."""

import dataclasses
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from env_server import runtimes
from evalstream.errors import ConfigError, nearest
from evalstream.harness import Harness
from evalstream.loading.plugins import find_plugin
from evalstream.loading.tasksets import ID_KEY
from evalstream.sandbox import Runtime, SandboxSpec
from evalstream.taskset import Taskset

if TYPE_CHECKING:
    from evalstream.config.agent import RuntimeConfig


class RunsInSandbox(Harness):
    """A harness whose agent is a program in the sandbox, which takes a `Reachable` runtime."""

    needs_sandbox = True

    @classmethod
    def prepare(cls, options: Mapping[str, object], table: str) -> Mapping[str, Path]:
        """Fetch the agent, and return what to mount, by path in the sandbox. It may block, or raise ConfigError."""
        return {}


@dataclass(frozen=True)
class SeatSetup:
    seat: str
    harness_id: str
    harness: type[Harness]
    harness_options: dict[str, Any]
    runtime_keys: dict[str, Any]
    """Those of the seat's `runtime` table that the config sets."""
    runtime_options: dict[str, Any]
    runtime: type[Runtime] | None
    """None for `auto`."""

    @cached_property
    def config(self) -> "RuntimeConfig":
        return read_runtime_config(self.runtime_keys)

    def choose_runtime(self, spec: SandboxSpec) -> Runtime:
        """Choose the runtime for a task's sandbox, without starting it. This may block."""
        key, config = f"env.{self.seat}.runtime", self.config
        if spec.network and config.network is False:
            raise ConfigError("the task needs a network, and this key denies it one", f"{key}.network")
        if spec.on_host and (self.runtime is None or self.runtime.confined):
            raise ConfigError(
                f"{spec.on_host}. --{key}.type subprocess accepts that, with no confinement", f"{key}.type"
            )
        reasons = []
        for name in runtimes.AUTO if self.runtime is None else [config.type]:
            kind = self.runtime or find_runtime(name, self.seat)
            try:
                runtime = kind(self._fit(spec, name, kind), **self.runtime_options)
                runtime.check()
            except ConfigError as error:
                reasons.append(f"{name}: {error}")
            else:
                return self._with_agent(runtime, name)
        if self.runtime is not None:
            raise ConfigError(reasons[0], f"{key}.type")
        advice = f"--{key}.type subprocess would run the model's code here with no confinement."
        lines = [*reasons] if spec.image or spec.build else [*reasons, advice]
        raise ConfigError("no sandbox is available:\n  " + "\n  ".join(lines), f"{key}.type")

    def _with_agent(self, runtime: Runtime, name: str) -> Runtime:
        if issubclass(self.harness, RunsInSandbox):
            from env_server.runtimes.reachable import Reachable

            if not isinstance(runtime, Reachable):
                reason = f"the {self.harness_id} harness cannot open its endpoint inside the {name} runtime"
                raise ConfigError(reason, f"env.{self.seat}.runtime.type")
            runtime.mount(self.harness.prepare(self.harness_options, f"env.{self.seat}.harness"))
        return runtime

    def _fit(self, spec: SandboxSpec, name: str, kind: type[Runtime]) -> SandboxSpec:
        from env_server.runtimes.shell_served import ShellServed

        config = self.config
        if config.image or not kind.has_images:
            spec = spec.fallback or spec
        changes = config.model_dump(include={"image", "cpus", "memory_mb", "max_processes"}, exclude_none=True)
        spec = dataclasses.replace(spec, **changes)
        if not kind.has_images and (spec.image or spec.build):
            wanted = f"the image {spec.image}" if spec.image else "an image built from a Dockerfile"
            raise ConfigError(f"it cannot give {wanted}; that takes docker or podman")
        if issubclass(kind, ShellServed) and spec.network and not config.network:
            raise ConfigError(
                f"the task needs a network, and {name} can only share this host's, with its local services; "
                f"--env.{self.seat}.runtime.network accepts that"
            )
        return dataclasses.replace(spec, network=config.network) if spec.network is None else spec


def seat_of(name: str, seats: Container[str]) -> str:
    """The seat to which a sandbox belongs. Its own has its name, and an extra one, as for tests, is `SEAT/LABEL`."""
    return name if name in seats else name.partition("/")[0]


def setup_of(name: str, needs: Mapping[str, SandboxSpec], seat_setup: Mapping[str, SeatSetup]) -> SeatSetup:
    """The set-up for one of these sandboxes. An extra one gets its seat's runtime and no agent.

    `runtime.image` stands for the image of the seat's own sandbox, so an extra one with another image keeps that.
    """
    own = seat_setup[seat := seat_of(name, seat_setup)]
    if name == seat:
        return own
    extra, main = needs[name], needs.get(seat, SandboxSpec())
    image = {} if (extra.image, extra.build) == (main.image, main.build) else {"image": None}
    return dataclasses.replace(own, harness=Harness, runtime_keys=own.runtime_keys | image)


def sandbox_needs(taskset: Taskset, task: Any, seat_setup: Mapping[str, SeatSetup]) -> dict[str, SandboxSpec]:
    """Collect the sandboxes that the taskset and the harnesses declare for one task, by name."""
    needs = {seat: SandboxSpec() for seat, own in seat_setup.items() if own.harness.needs_sandbox}
    for name, spec in taskset.sandboxes(task).items():
        if (seat := seat_of(name, seat_setup)) not in seat_setup:
            raise ConfigError(f"sandboxes() names {seat!r}, which is no seat; {nearest(seat, seat_setup)}", ID_KEY)
        if not isinstance(spec, SandboxSpec):
            raise ConfigError(f"sandboxes() gives {spec!r:.80} for {name!r}, where a SandboxSpec is needed", ID_KEY)
        needs[name] = spec
    return needs


def read_runtime_config(keys: dict[str, Any]) -> "RuntimeConfig":
    from evalstream.config.agent import RuntimeConfig  # pydantic, which a worker without sandboxes never loads

    return RuntimeConfig.model_validate(keys)


def find_runtime(name: str, seat: str) -> type[Runtime]:
    base: Any = Runtime
    return find_plugin(name, base, runtimes.BUILT_IN, runtimes.ENTRY_POINTS, f"env.{seat}.runtime.type", ["auto"])
