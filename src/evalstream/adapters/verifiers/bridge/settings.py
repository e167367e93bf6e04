"""From our options to the config of a verifiers environment, with nothing in it left pointing at a hosted service."""

import copy
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError
from verifiers.v1.configs.agent import AgentConfig, agent_config_fields
from verifiers.v1.configs.judge import JudgeConfig
from verifiers.v1.judges.decision import DecisionJudgeConfig
from verifiers.v1.mcp.toolset import SharedToolsetConfig, ToolsetConfig
from verifiers.v1.runtimes import SubprocessConfig
from verifiers.v1.utils import loaders

from evalstream import ConfigError
from evalstream.adapters.verifiers.find_installed import module_of, source_files
from evalstream.config.values import explain
from evalstream.system.hosts import is_loopback

NAME_KEY = "env.taskset.name"
_SEAT_KEYS = ("model", "client", "sampling", "runtime")
_USES_V1 = re.compile(rb"verifiers\.v1|from verifiers import v1")


def own_options(name: str) -> dict[str, tuple[Any, Any]]:
    """The type and default of each of the package's options. Nested tables are left for verifiers to check."""
    found: dict[str, tuple[Any, Any]] = {}
    for key, field in _config_type(name).model_fields.items():
        if key != "id":
            plain = not _holds_model(field.annotation) and not field.is_required()
            found[key] = (field.annotation, field.get_default(call_default_factory=True)) if plain else (Any, None)
    return found


def read_config(name: str, options: Mapping[str, Any], env: Mapping[str, Any]) -> Any:
    _config_type(name)
    if "id" in options:
        raise ConfigError(f"{NAME_KEY} names the taskset", "env.taskset.options.id")
    for key, advice in {"taskset": "use env.taskset.options", "interception": "it always stays on loopback"}.items():
        if key in env:
            raise ConfigError(f"this cannot be set here; {advice}", f"env.taskset.env.{key}")
    try:
        config = loaders.resolve_env_config(copy.deepcopy({**env, "taskset": {**options, "id": name}}))
    except ValidationError as error:
        fault = error.errors()[0]
        path = [str(part) for part in fault["loc"]]
        where = ["options", *path[1:]] if path[:1] == ["taskset"] else ["env", *path]
        message = f"{name} has no such option" if fault["type"] == "extra_forbidden" else explain(fault)
        raise ConfigError(message, ".".join(["env.taskset", *where])) from None
    except (ModuleNotFoundError, AttributeError, TypeError) as error:
        raise ConfigError(str(error), "env.taskset.env") from None
    for seat, agent in agent_config_fields(config).items():
        for key in _SEAT_KEYS:
            if key in env.get(seat, {}):
                raise ConfigError(f"set env.{seat}.{key} instead", f"env.taskset.env.{seat}.{key}")
        setattr(config, seat, agent.model_copy(update={"runtime": SubprocessConfig(), "client": None}))
    _check_parts(name, config.taskset)
    return config


def choose_harness(config: Any, seats: list[str], harness: str) -> None:
    for seat in seats:
        agent = getattr(config, seat)
        if agent.harness is None or agent.harness.id != harness:
            try:
                chosen = AgentConfig(harness={"id": harness}).harness
            except (ModuleNotFoundError, AttributeError, TypeError, ValueError) as error:
                raise ConfigError(str(error), "env.taskset.harness") from None
            setattr(config, seat, agent.model_copy(update={"harness": chosen}))


def parts(value: Any) -> Iterator[Any]:
    """A config, and every value at any depth in it."""
    yield value
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from parts(inner)


def _check_parts(name: str, taskset_config: Any) -> None:
    for part in parts(taskset_config):
        if isinstance(part, DecisionJudgeConfig):
            raise ConfigError(f"{name} uses the decision judge, which is a hosted service and no chat model")
        if isinstance(part, JudgeConfig) and getattr(part, "structured_output", False):
            raise ConfigError(f"a judge of {name} asks for structured output; set its structured_output to false")
        if not isinstance(part, ToolsetConfig | SharedToolsetConfig) or getattr(part, "colocated", False):
            continue
        if part.url and not is_loopback(urlsplit(part.url).hostname):
            raise ConfigError(f"{name} uses a tool server on {urlsplit(part.url).hostname}, which is not this host")
        if not part.url and part.runtime.type != "subprocess":
            raise ConfigError(
                f"{name} puts a tool server in a {part.runtime.type} runtime, where only subprocess works"
            )


def _config_type(name: str) -> Any:
    try:
        return loaders.taskset_config_type(name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        sources = [path.read_bytes() for path in source_files(module_of(name))]
        if any(b"def load_environment" in text for text in sources) and not any(map(_USES_V1.search, sources)):
            message = (
                "is written for the classic load_environment API of verifiers, which the installed verifiers no "
                "longer has; it needs a version that is a verifiers.v1 taskset"
            )
        elif isinstance(error, ImportError):
            advice = "it is installed, and what it imports is not" if sources else "install it"
            message = f"cannot be imported ({error.__cause__ or error}); {advice}"
        else:
            message = f"is not a taskset for verifiers.v1: {error}"
        raise ConfigError(f"{name!r} {message}", NAME_KEY) from None


def _holds_model(hint: Any) -> bool:
    return (isinstance(hint, type) and issubclass(hint, BaseModel)) or any(map(_holds_model, typing.get_args(hint)))
