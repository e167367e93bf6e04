"""Gives `env.<seat>.harness` the meaning that it has in prime-rl, where that is not simply one of our harnesses."""

import functools
from typing import Any

from evalstream.config.agent import AGENT_VERSIONS, HarnessConfig
from evalstream.config.eval import EnvConfig
from evalstream.config.seat import SeatConfig
from evalstream.config.values import from_flag
from evalstream.errors import ConfigError
from evalstream.loading.plugins import installed
from evalstream.loading.tasksets import ENTRY_POINTS, taskset_replacement
from evalstream.system.nested import map_strings, merge
from evalstream.tasksets import BUILT_IN
from launcher.config.layers import FlagText

_DEFAULT_HARNESS = {"terminal-bench-2": "bash", "swebench-verified": "bash"}
_AGENT_OPTIONS: dict[str, Any] = {"command": str, "setup": str, "version": str, "args": list[str], "env": str | dict}


def settle_harnesses(env: EnvConfig) -> None:
    """Fill in a taskset's default harness, or hand a verifiers taskset the harnesses that its seats name."""
    for seat in env.seats.values():
        _read_flags(seat.harness)
    if default := _DEFAULT_HARNESS.get(env.taskset.id):
        seat = env.seats.setdefault("agent", SeatConfig())
        seat.harness = HarnessConfig(**{"id": default} | seat.harness.given())
    elif any(seat.harness.given() for seat in env.seats.values()) and _is_verifiers(env.taskset.id):
        for name, seat in env.seats.items():
            _hand_over(env, name, seat)


def _read_flags(harness: HarnessConfig) -> None:
    """Turn flags' text into values. `command true` stays text for an agent, and is a boolean for any other harness."""
    options, hints = harness.model_extra or {}, _AGENT_OPTIONS if harness.id in ("program", *AGENT_VERSIONS) else {}
    for name, value in options.items():
        options[name] = map_strings(value, functools.partial(_from_text, hint=hints.get(name, Any)))


def _from_text(text: str, hint: Any) -> Any:
    return from_flag(str(text), hint) if isinstance(text, FlagText) else text


def _is_verifiers(taskset_id: str) -> bool:
    """Decided without importing verifiers, which takes seconds."""
    from evalstream.adapters.verifiers.find_installed import is_installed

    if taskset_id in BUILT_IN and not taskset_replacement(taskset_id):
        return taskset_id == "verifiers"
    return is_installed(taskset_id) and taskset_id not in installed(ENTRY_POINTS)


def _hand_over(env: EnvConfig, name: str, seat: SeatConfig) -> None:
    options, harness = env.taskset.model_extra, seat.harness.given()
    assert options is not None
    if not harness or not isinstance(theirs := options.get("env", {}), dict):
        return
    if (for_all := options.get("harness")) and for_all != harness.get("id", for_all):
        raise ConfigError(f"env.{name}.harness.id is {harness['id']} and env.taskset.harness is {for_all}; keep one")
    options["env"] = merge(theirs, {name: {"harness": harness}})
    seat.harness = HarnessConfig()
    seat.model_fields_set.discard("harness")
