"""Finding a dotted key in a config model."""

import typing
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from evalstream.config.values import alternatives
from evalstream.errors import nearest

KeyPath = tuple[str | int, ...]


class UnknownKey(Exception):
    def __init__(self, path: KeyPath, hint: str) -> None:
        self.path = path
        self.hint = hint


def dotted(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def lookup(data: Any, path: Sequence[str | int]) -> Any:
    """The value at a path in nested tables and lists, or None."""
    for part in path:
        try:
            data = data[part]
        except (KeyError, IndexError, TypeError):
            return None
    return data


def nest(path: Sequence[str], value: Any) -> Any:
    """Nested tables that hold only this value, at this path."""
    return {path[0]: nest(path[1:], value)} if path else value


def table_in(hint: Any) -> type[BaseModel] | None:
    return next((arm for arm in alternatives(hint) if isinstance(arm, type) and issubclass(arm, BaseModel)), None)


def item_of(hint: Any, container: type) -> Any:
    """The type of a list's items or a dict's values, if the annotation allows that container."""
    return next((typing.get_args(arm)[-1] for arm in alternatives(hint) if typing.get_origin(arm) is container), None)


def extra_of(table: type[BaseModel]) -> Any:
    """The type of the keys that a table does not declare, if it takes any."""
    if table.model_config.get("extra") != "allow":
        return None
    declared = table.__annotations__.get("__pydantic_extra__")
    return typing.get_args(declared)[-1] if declared else Any


def locate(root: type[BaseModel], parts: Sequence[str | int]) -> tuple[KeyPath, Any]:
    """Find a key in a model, and return its proper spelling and its type. Raises UnknownKey."""
    path: KeyPath = ()
    hint: Any = root
    for part in parts:
        if table := table_in(hint):
            name = str(part).replace("-", "_")
            if field := table.model_fields.get(name):
                hint = field.annotation
            elif (extra := extra_of(table)) is None or (extra is not Any and _misspells(name, table)):
                raise UnknownKey((*path, part), _suggest(name, table, root))
            else:
                hint = extra
            path += (name,)
        elif (item := item_of(hint, list)) and str(part).isdecimal():
            path, hint = (*path, int(part)), item
        elif item := Any if hint is Any else item_of(hint, dict):
            path, hint = (*path, part), item
        else:
            listed = item_of(hint, list) is not None
            advice = f"is a list; number its entry, as in {dotted(path)}.0.{part}" if listed else "is not a table"
            raise UnknownKey((*path, part), f"{dotted(path)} {advice}")
    return path, hint


def leaves(table: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, type[BaseModel], FieldInfo]]:
    """Every key that holds a value, with the table that declares it."""
    for name, field in table.model_fields.items():
        if inner := table_in(field.annotation):
            yield from leaves(inner, f"{prefix}{name}.")
        elif not table_in(item_of(field.annotation, list)):
            yield prefix + name, table, field


def _misspells(name: str, table: type[BaseModel]) -> bool:
    import difflib

    return bool(difflib.get_close_matches(name, table.model_fields, cutoff=0.75))


def _suggest(name: str, table: type[BaseModel], root: type[BaseModel]) -> str:
    if not _misspells(name, table):
        # The name may be spelt correctly, but belong in another table.
        for scope in (table, root):
            for key, _, _ in leaves(scope):
                if key.rpartition(".")[2] == name and name != "max_tokens":
                    return f"did you mean {key!r}{'' if scope is table else ', at the top level'}?"
    return nearest(name, table.model_fields)
