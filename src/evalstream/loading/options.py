"""A taskset's options: checking them, and describing the taskset that they configure."""

import ast
import functools
import inspect
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from evalstream.config.values import anchor_paths, from_flag, holds_path, validate
from evalstream.errors import ConfigError, nearest
from evalstream.loading.fingerprint import code_hash
from evalstream.loading.tasksets import ID_KEY, load_taskset
from evalstream.system.json_values import plain
from evalstream.taskset import OPERATIONAL, Role, Taskset, option_types
from evalstream.wire.messages import Description, TasksetSpec

RESERVED_SEATS = ("taskset", "id")


def build_taskset(spec: TasksetSpec, fallback: Mapping[str, Any] | None = None) -> Taskset:
    """`fallback` holds values for options that the spec leaves unset."""
    kind = load_taskset(spec.id)
    types = option_types(kind)
    values = {}
    inherited = {name: value for name, value in (fallback or {}).items() if name in types}
    for name, given in (inherited | spec.options).items():
        key = f"env.taskset.{name}"
        if name not in types:
            raise ConfigError(f"{spec.id} has no option {name!r}; {nearest(name, types)}", key)
        value = validate(from_flag(given, types[name]) if name in spec.typed else given, types[name], key)
        values[name] = anchor_paths(value, Path(spec.bases.get(name, ".")))
    for name in types:
        if name not in values and not hasattr(kind, name):
            raise ConfigError(f"{spec.id} needs this option", f"env.taskset.{name}")
    return kind(**values)


def describe(taskset: Taskset, spec: TasksetSpec) -> Description:
    kind = type(taskset)
    types = option_types(kind)
    seats = dict(taskset.active_seats())
    for name, role in seats.items():
        if role not in typing.get_args(Role) or name in RESERVED_SEATS or not name.isidentifier():
            raise ConfigError(
                f"{kind.__name__}.seats has {name!r}: {role!r}. A seat's name is a word other than "
                f"{' and '.join(RESERVED_SEATS)}, and its role is policy, opponent or judge.",
                ID_KEY,
            )
    if "policy" not in seats.values():
        raise ConfigError(f"{kind.__name__}.seats needs a policy seat", ID_KEY)
    low, high = taskset.reward_range
    return Description(
        name=kind.__name__,
        code=f"version {taskset.version}" if "version" in vars(taskset) else code_hash(kind),
        options={name: plain(getattr(taskset, name), lenient=True) for name in types},
        given=sorted(spec.options),
        operational=[name for name, hint in types.items() if is_operational(hint)],
        seats=dict(seats),
        reward_range=(float(low), float(high)),
    )


def is_operational(hint: Any) -> bool:
    return holds_path(hint) or OPERATIONAL in getattr(hint, "__metadata__", ())


@functools.cache
def attribute_docs(kind: type) -> dict[str, str]:
    """The strings that stand under the annotated attributes of a class and its bases."""
    bases = [base for base in reversed(kind.__mro__[:-1]) if not base.__module__.startswith("pydantic")]
    return dict(pair for base in bases for pair in _own_attribute_docs(base))


def _own_attribute_docs(kind: type) -> Iterator[tuple[str, str]]:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    except (OSError, TypeError, SyntaxError):
        return
    body = definition.body if isinstance(definition, ast.ClassDef) else []
    for index, node in enumerate(body[1:]):
        match body[index], node:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, " ".join(text.split())
