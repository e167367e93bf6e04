"""From a Dockerfile or a Compose file with one idle container to a `SandboxSpec`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalstream import ConfigError, SandboxSpec
from evalstream.system.nested import map_strings

DEFAULT_IMAGE = "python:3.12-bookworm"
"""What Inspect gives a task that asks for Docker and names no image."""

_CARRIED = {"build", "command", "cpus", "environment", "image", "mem_limit", "network_mode", "user", "working_dir"}
_WITHOUT_EFFECT = {"init", "pull_policy", "restart", "stdin_open", "stop_grace_period", "tty"}
_IDLE = re.compile(r"\W*(tail\W+f\W+dev/null|sleep\W+infinity)\W*")
_CMD = re.compile(r"^\s*CMD\s+(.*)", re.MULTILINE | re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}")
_MEGABYTES = {"": 2**-20, "k": 2**-10, "m": 1, "g": 2**10}


def from_file(path: Path, variables: Mapping[str, str]) -> tuple[str, SandboxSpec]:
    """Return the container's name and spec. Raises ConfigError, with the name at fault first."""
    import yaml

    if path.suffix not in (".yaml", ".yml"):
        service = {"build": {"dockerfile": path.name}, "command": "sleep infinity", "network_mode": "none"}
        return from_services({"default": service}, path.parent, variables)
    return from_services((yaml.safe_load(path.read_bytes()) or {}).get("services") or {}, path.parent, variables)


def from_services(services: Mapping[str, Any], folder: Path, variables: Mapping[str, str]) -> tuple[str, SandboxSpec]:
    if len(services) != 1:
        raise ConfigError(f"several containers: its sandbox has {len(services)} services, and ours is one container")
    [(name, service)] = _substitute(services, variables).items()
    for key in sorted(service.keys() - _CARRIED - _WITHOUT_EFFECT):
        if not key.startswith("x-"):
            raise ConfigError(f"Compose key {key}: our sandbox has no such setting")
    if (network := service.get("network_mode", "bridge")) not in ("none", "bridge"):
        raise ConfigError(f"Compose key network_mode: our sandbox has no mode {network}")
    build, command = _build_folder(service.get("build"), folder), service.get("command")
    if build and not command and (build / "Dockerfile").is_file():
        command = ["", *_CMD.findall((build / "Dockerfile").read_text(errors="replace"))][-1]
    if not _IDLE.fullmatch(str(command)):
        raise ConfigError("the container's own command: ours starts idle, as with `tail -f /dev/null`")
    env = service.get("environment") or {}
    pairs = env.items() if isinstance(env, Mapping) else (item.partition("=")[::2] for item in env)
    memory = re.fullmatch(r"([\d.]+)\s*([kmg]?)b?", str(service.get("mem_limit", "1g")).lower())
    if not memory:
        raise ConfigError(f"Compose key mem_limit: {service['mem_limit']!r} is no size")
    return name, SandboxSpec(
        image=None if build else service.get("image"),
        build=build,
        network=network != "none",
        cpus=float(service["cpus"]) if "cpus" in service else None,
        memory_mb=round(float(memory[1]) * _MEGABYTES[memory[2]]),
        workdir=service.get("working_dir"),
        env={key: str(value) for key, value in pairs if value is not None},
        user=str(service["user"]) if "user" in service else None,
    )


def _build_folder(build: str | dict[str, Any] | None, folder: Path) -> Path | None:
    if build is None:
        return None
    given = {"context": build} if isinstance(build, str) else dict(build)
    context = given.pop("context", ".")
    if Path(given.pop("dockerfile", "Dockerfile")) != Path("Dockerfile") or given:
        raise ConfigError("Compose key build: ours builds a folder's own Dockerfile, with no arguments")
    return (folder / str(context)).resolve()


def _substitute(value: Any, variables: Mapping[str, str]) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}`."""
    return map_strings(value, lambda text: _VARIABLE.sub(lambda use: variables.get(use[1]) or use[2] or "", text))
