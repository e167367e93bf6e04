"""The options of tasksets, harnesses and runtimes: checking them, and describing a configured taskset."""

import ast
import functools
import inspect
import textwrap
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evalstream.config.values import anchor_paths, from_flag, holds_path, unsets, validate
from evalstream.errors import ConfigError, nearest
from evalstream.loading.fingerprint import code_hash
from evalstream.loading.tasksets import ID_KEY, load_taskset
from evalstream.system.json_values import plain
from evalstream.taskset import OPERATIONAL, Role, Taskset, corpus_metrics, marked_methods, option_types
from evalstream.wire.messages import Description, TasksetSpec

RESERVED_SEATS = ("taskset", "id")


def check_options(
    kind: type,
    given: Mapping[str, Any],
    owner: str,
    table: str,
    other_keys: Iterable[str] = (),
    from_flags: Collection[str] = (),
) -> dict[str, Any]:
    """Convert the `given` values to the types of `kind`'s options, or raise ConfigError.

    Messages call the class `owner` and its config table `table`, and may suggest that table's `other_keys`.
    The options named in `from_flags` are still the text that was typed on the command line.
    """
    types = option_types(kind)
    values = {}
    for name, value in given.items():
        key = f"{table}.{name}"
        if name not in types:
            raise ConfigError(f"{owner} has no option {name!r}; {nearest(name, [*types, *other_keys])}", key)
        if name in from_flags and unsets(value, types[name]):
            continue
        values[name] = validate(from_flag(value, types[name]) if name in from_flags else value, types[name], key)
    for name in types:
        if name not in values and not hasattr(kind, name):
            raise ConfigError(f"{owner} needs this option", f"{table}.{name}")
    return values


def build_taskset(spec: TasksetSpec, fallback: Mapping[str, Any] | None = None) -> Taskset:
    """Load and configure a taskset. `fallback` holds values for those of its options that the spec leaves unset."""
    kind = load_taskset(spec.id)
    inherited = {name: value for name, value in (fallback or {}).items() if name in option_types(kind)}
    values = check_options(kind, inherited | spec.options, spec.id, "env.taskset", from_flags=spec.typed)
    return kind(**{name: anchor_paths(value, Path(spec.bases.get(name, "."))) for name, value in values.items()})


def describe(taskset: Taskset, spec: TasksetSpec) -> Description:
    """What the orchestrator needs to know of a taskset. Raises ConfigError if its seats are not valid."""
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
        has_corpus_metrics=bool(marked_methods(taskset, corpus_metrics)),
    )


def is_operational(hint: Any) -> bool:
    """Whether a resume may change an option with this annotation."""
    return holds_path(hint) or OPERATIONAL in getattr(hint, "__metadata__", ())


@functools.cache
def attribute_docs(kind: type) -> dict[str, str]:
    """The docstring of each annotated attribute of a class and its bases."""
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
