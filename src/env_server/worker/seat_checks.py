"""Loads each seat's harness and runtime, and checks that they can be served here."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from env_server import harnesses
from env_server.runtimes.images import is_path
from env_server.sandbox.seat_setup import (
    RunsInSandbox,
    SeatSetup,
    find_runtime,
    read_runtime_config,
    sandbox_needs,
    setup_of,
)
from evalstream.errors import ConfigError, explain_import_errors
from evalstream.harness import Harness
from evalstream.loading.options import check_options
from evalstream.loading.plugins import find_plugin
from evalstream.loading.tasksets import load_from_file
from evalstream.sandbox import Runtime
from evalstream.taskset import Taskset
from evalstream.wire.messages import SeatRules

_ONLY_IF_ALLOWED = "which the env-server allows only if started with --allow_subprocess"


def set_up_seats(taskset: Taskset, rules: Mapping[str, SeatRules], unconfined: bool) -> dict[str, SeatSetup]:
    """Load each seat's harness and runtime and check their options, or raise ConfigError. It runs no program."""
    return {seat: _set_up_seat(taskset, seat, own, unconfined) for seat, own in rules.items()}


def check_tasks(taskset: Taskset, tasks: Iterable[tuple[str, Any]], seat_setup: Mapping[str, SeatSetup]) -> None:
    """Raise ConfigError if one of these tasks, given by key, needs a sandbox that cannot be had here."""
    if type(taskset).sandboxes is Taskset.sandboxes:  # then all tasks need the same
        tasks = itertools.islice(tasks, 1)
    passed = set()
    for key, task in tasks:
        for name, spec in (needs := sandbox_needs(taskset, task, seat_setup)).items():
            if (need := (name, repr(spec))) in passed:
                continue
            try:
                own = setup_of(name, needs, seat_setup)
                runtime = own.choose_runtime(spec)
                if runtime.local:
                    from env_server.runtimes.capacity import check_fits
                    from env_server.runtimes.container import machine_of

                    check_fits(runtime.spec, own.config, own.seat, machine_of(runtime))
            except ConfigError as error:
                raise ConfigError(f"for task {key}, {error}", error.key) from None
            passed.add(need)


def _set_up_seat(taskset: Taskset, seat: str, rules: SeatRules, unconfined: bool) -> SeatSetup:
    table, title = f"env.{seat}.harness", type(taskset).__name__
    given = dict(rules.harness)
    if "id" not in given and taskset.needs_harness and rules.role == "policy":
        raise ConfigError(
            f"{title} is played with a harness's tools; choose one, as in --{table}.id bash", f"{table}.id"
        )
    if "id" in given and taskset.refuses_harness:
        raise ConfigError(taskset.refuses_harness, f"{table}.id")
    name = given.pop("id", "null")
    harness = _find_harness(name, f"{table}.id", unconfined)
    if name == "oracle" and type(taskset).solve is Taskset.solve:
        raise ConfigError(f"{title} has no reference solutions for the oracle: it defines no solve()", f"{table}.id")
    harness_options = check_options(harness, given, f"the {name} harness", table, ["id"])
    if issubclass(harness, RunsInSandbox) and harness_options.get("files") and not unconfined:
        raise ConfigError(f"this would read the env-server's files, {_ONLY_IF_ALLOWED}", f"{table}.files")

    if not rules.runtime:
        return SeatSetup(seat, name, harness, harness_options, {}, {}, None)
    table, config = f"env.{seat}.runtime", read_runtime_config(rules.runtime)
    runtime = None if config.type == "auto" else find_runtime(config.type, seat)
    extra, owner = config.model_extra or {}, f"the {config.type} runtime"
    runtime_options = check_options(runtime or Runtime, extra, owner, table, type(config).model_fields)
    # With run_args, a client could mount the whole host.
    loose = "type" if runtime and not runtime.confined else "run_args" if runtime_options.get("run_args") else None
    if loose and not unconfined:
        raise ConfigError(f"this would run code unconfined, {_ONLY_IF_ALLOWED}", f"{table}.{loose}")
    if config.image and is_path(config.image) and not unconfined:
        raise ConfigError(f"this would read the env-server's files, {_ONLY_IF_ALLOWED}", f"{table}.image")
    return SeatSetup(seat, name, harness, harness_options, rules.runtime, runtime_options, runtime)


def _find_harness(name: str, key: str, unconfined: bool) -> type[Harness]:
    if not (name.endswith(".py") or ".py:" in name):
        return find_plugin(name, Harness, harnesses.BUILT_IN, harnesses.ENTRY_POINTS, key)
    if not unconfined:
        raise ConfigError(f"this would run a file of the client's choice, {_ONLY_IF_ALLOWED}", key)
    with explain_import_errors(name, key):
        return load_from_file(name, Harness, key)
