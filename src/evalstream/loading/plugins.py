"""From the name of a harness, runtime or monitor to its class: a built-in, or an installed package's entry point."""

import pkgutil
from collections.abc import Iterable, Mapping
from typing import TypeVar

from evalstream.errors import ConfigError, explain_import_errors, nearest

T = TypeVar("T")

RELEASED = {
    "evalstream.tasksets": (
        "aime25", "aime26", "arithmetic", "dataset", "gsm8k", "harbor", "kuhn-poker", "lifelong", "math500",
        "reasoning-gym", "reverse-text", "swebench-verified", "terminal-bench-2", "verifiers",
    ),
    "evalstream.harnesses": ("bash", "null", "oracle", "rlm"),
    "evalstream.runtimes": ("bubblewrap", "docker", "podman", "subprocess"),
}  # fmt: skip
"""The built-in names of the first release, by entry-point group. Never add to it.

Any other built-in name may have been a user's first, so it yields to theirs and their configs keep their meaning.
"""


def installed(group: str) -> dict[str, str]:
    """The entry points of a group, each as `module:attribute`, by name."""
    from importlib.metadata import entry_points  # slow to import, and built-ins do without it

    return {point.name: ":".join(filter(None, [point.module, point.attr])) for point in entry_points(group=group)}


def may_yield(name: str, built_in: Mapping[str, str], group: str) -> bool:
    return name in built_in and name not in RELEASED.get(group, built_in)


def replacement(name: str, built_in: Mapping[str, str], group: str) -> str | None:
    """The entry point that is used in place of the built-in called `name`, if there is one."""
    return installed(group).get(name) if may_yield(name, built_in, group) else None


def find_plugin(
    name: str, base: type[T], built_in: Mapping[str, str], group: str, key: str, also: Iterable[str] = ()
) -> type[T]:
    """The class called `name`, in `built_in` or else in the entry points of `group`.

    Errors name the config key `key`, and may suggest the further values in `also`.
    """
    known = built_in if name in built_in and not replacement(name, built_in, group) else installed(group)
    if name not in known:
        raise ConfigError(f"unknown {base.__name__.lower()} {name!r}; {nearest(name, {*built_in, *known, *also})}", key)
    return import_plugin(name, known[name], base, key)


def import_plugin(name: str, target: str, base: type[T], key: str) -> type[T]:
    """Import `target`, written `module:Class`. Raises ConfigError unless that gives a subclass of `base`."""
    plugin = f"the {base.__name__.lower()} {name!r}"
    with explain_import_errors(plugin, key):
        found = pkgutil.resolve_name(target)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{plugin} is {target}, which is no subclass of evalstream.{base.__name__}", key)
    return found
