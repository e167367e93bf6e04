"""Gives `env.<seat>.harness` the meaning that it has in prime-rl, where that is not simply one of our harnesses."""

from evalstream.config.agent import HarnessConfig
from evalstream.config.eval import EnvConfig
from evalstream.config.seat import SeatConfig
from evalstream.errors import ConfigError
from evalstream.loading.plugins import installed
from evalstream.loading.tasksets import ENTRY_POINTS, taskset_replacement
from evalstream.system.nested import merge
from evalstream.tasksets import BUILT_IN

_DEFAULT_HARNESS = {"terminal-bench-2": "bash", "swebench-verified": "bash"}


def settle_harnesses(env: EnvConfig) -> None:
    """Fill in a taskset's default harness, or hand a verifiers taskset the harnesses that its seats name."""
    if default := _DEFAULT_HARNESS.get(env.taskset.id):
        seat = env.seats.setdefault("agent", SeatConfig())
        seat.harness = HarnessConfig(**{"id": default} | seat.harness.given())
    elif any(seat.harness.given() for seat in env.seats.values()) and _is_verifiers(env.taskset.id):
        for name, seat in env.seats.items():
            _hand_over(env, name, seat)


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
