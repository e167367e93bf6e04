"""Finding the source of a class or function that was defined in a notebook, a script or another function."""

import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef

_DATA = (type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset)


class ExportError(Exception):
    """The taskset cannot be written out as a module."""


def find_definition(value: Any) -> Definition:
    """Find a definition's syntax tree. `inspect.getsource` misses a notebook's classes, and later ones of a name."""
    codes = [one.__code__ for one in _functions(value) if one.__code__.co_qualname.startswith(value.__qualname__)]
    for code in codes:
        around = [
            node
            for node in _definitions(code.co_filename, value.__name__)
            if min(part.lineno for part in [node, *node.decorator_list])
            <= code.co_firstlineno
            <= (node.end_lineno or 0)
        ]
        if around:
            return around[0]
    if inspect.isclass(value) and not codes:  # no method gives a line number, as with most dataclasses
        file = getattr(sys.modules.get(value.__module__), "__file__", None)
        cells = [name for name in linecache.cache if not name.endswith(".py") or "ipykernel" in name]
        for name in [*filter(None, [file]), *reversed(cells)]:
            if found := [node for node in _definitions(name, value.__name__) if isinstance(node, ast.ClassDef)]:
                return max(found, key=lambda node: node.lineno)
    hint = "use def" if value.__name__ == "<lambda>" else "a plain prompt keeps none, nor a cell under %%time"
    raise ExportError(f"the source of {value.__name__} cannot be found ({hint})")


def scope_of(value: Any) -> dict[str, Any]:
    """What the names in a definition stand for now."""
    scope = dict(vars(sys.modules[value.__module__])) if value.__module__ in sys.modules else {}
    for function in _functions(value):
        scope |= function.__globals__
    # A base class may have been imported inside a function, or defined again since.
    scope |= {base.__name__: base for base in getattr(value, "__bases__", ())}
    for function in _functions(value):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                scope[name] = cell.cell_contents
    return scope | {value.__name__: value}


def defers_annotations(value: Any) -> bool:
    return any(function.__code__.co_flags & __future__.annotations.compiler_flag for function in _functions(value))


def check_unchanged(source: str, originals: Sequence[Any]) -> None:
    """Run the source, and refuse it if it differs from what is in memory, as it does after a later `Quiz.size = 9`."""
    module = sys.modules[__name__ + "_trial"] = ModuleType(__name__ + "_trial")
    search_path = list(sys.path)
    try:
        exec(compile(source, "<taskset>", "exec", dont_inherit=True), vars(module))
        for original in originals:
            ours, theirs = _comparable_members(original), _comparable_members(getattr(module, original.__name__))
            for name in {**ours, **theirs}:
                if ours.get(name) != theirs.get(name):
                    raise ExportError(f"{original.__name__}.{name} is no longer what its source says")
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"its source does not run on its own ({type(error).__name__}: {error})") from None
    finally:
        sys.path[:] = search_path
        del sys.modules[module.__name__]


def _comparable_members(value: Any) -> dict[str, Any]:
    members = vars(value) if inspect.isclass(value) else {"defaults": value}
    comparable: dict[str, Any] = {"__annotations__": list(inspect.get_annotations(value))}
    for name, member in members.items():
        if name.startswith("__"):
            continue
        if function := _function_in(member):
            comparable[name] = function.__name__, _plain([function.__defaults__, function.__kwdefaults__])
        elif type(member) in _DATA:
            comparable[name] = _plain(member)
    return comparable


def _plain(value: Any) -> Any:
    """What can be compared between a class and its copy: data, and of anything else its type's name."""
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(item)) for item in value)
    if isinstance(value, dict | list | tuple):
        return [_plain(item) for item in (value.items() if isinstance(value, dict) else value)]
    return repr(value) if type(value) in _DATA else type(value).__name__


def _functions(value: Any) -> Iterator[FunctionType]:
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        function = _function_in(member)
        if function and function.__globals__.get("__name__") == value.__module__:
            yield function


def _function_in(member: Any) -> FunctionType | None:
    if isinstance(member, property | functools.cached_property):
        member = member.fget if isinstance(member, property) else member.func
    found = inspect.unwrap(member) if callable(member) or isinstance(member, classmethod) else None
    return found if isinstance(found, FunctionType) else None


def _definitions(file: str, name: str) -> list[Definition]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, Definition) and node.name == name]
