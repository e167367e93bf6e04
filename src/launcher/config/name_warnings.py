"""Warnings about a name that both we and something of the user's have, which say which one runs."""

from collections.abc import Iterator

from env_server import harnesses, runtimes
from evalstream.config.eval import SourceConfig
from evalstream.loading.plugins import replacement
from evalstream.loading.tasksets import taskset_replacement, verifiers_namesake
from evalstream.tasksets import BUILT_IN


def name_warnings(source: SourceConfig) -> Iterator[str]:
    name = source.env.taskset.id
    if theirs := taskset_replacement(name):
        yield f"{name} is {theirs}, and not the built-in taskset of that name; for that, give the id {BUILT_IN[name]}"
    elif name in BUILT_IN and name != "verifiers" and (theirs := verifiers_namesake(name)):
        yield (
            f"{name} is the built-in taskset, and not {theirs}; for that, "
            f'set env.taskset.id = "verifiers" and env.taskset.name = "{name}"'
        )
    for seat, config in source.env.seats.items():
        for key, name, kind in (
            ("harness.id", config.harness.id, harnesses),
            ("runtime.type", config.runtime.type, runtimes),
        ):
            if theirs := replacement(name, kind.BUILT_IN, kind.ENTRY_POINTS):
                yield f"env.{seat}.{key}: {name} is the installed {theirs}; uninstall that to get the built-in one"
