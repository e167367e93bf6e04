"""From the name of a harness or a runtime to its class, and from config keys to its options."""

import pkgutil
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from evalstream.config.values import validate
from evalstream.errors import ConfigError, nearest

T = TypeVar("T")


def find_plugin(
    name: str, base: type[T], built_in: Mapping[str, str], group: str, key: str, also: Iterable[str] = ()
) -> type[T]:
    """`group` is the entry points' group, and `also` holds further names that the key takes."""
    noun = base.__name__.lower()
    if (target := built_in.get(name)) is None:
        from importlib.metadata import entry_points

        installed = {point.name: point.value for point in entry_points(group=group)}
        if (target := installed.get(name)) is None:
            raise ConfigError(f"unknown {noun} {name!r}; {nearest(name, [*built_in, *installed, *also])}", key)
    try:
        found = pkgutil.resolve_name(target)
    except Exception as error:
        raise ConfigError(f"the {noun} {name!r} failed on import: {type(error).__name__}: {error}", key) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"the {noun} {name!r} is {target}, which is no subclass of evalstream.{base.__name__}", key)
    return found


def check_options(kind: type, given: Mapping[str, Any], owner: str, table: str, also: Iterable[str]) -> dict[str, Any]:
    """The values for a class's annotated attributes. `also` holds the other keys of its table."""
    types = {
        name: hint
        for name, hint in typing.get_type_hints(kind, include_extras=True).items()
        if not name.startswith("_") and typing.ClassVar not in (hint, typing.get_origin(hint))
    }
    values = {}
    for name, value in given.items():
        if name not in types:
            raise ConfigError(f"{owner} has no option {name!r}; {nearest(name, [*types, *also])}", f"{table}.{name}")
        values[name] = validate(value, types[name], f"{table}.{name}")
    for name in types:
        if name not in values and not hasattr(kind, name):
            raise ConfigError(f"{owner} needs this option", f"{table}.{name}")
    return values
