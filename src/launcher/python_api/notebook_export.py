"""Gives a Taskset class an id that a worker process can load.

A class in a module of its own is imported from there. One in a notebook, a script or a function cannot be, or not
without running the rest, so its source is written to a file together with everything that it refers to. Source,
unlike a pickle, can be hashed for a resume, read in a traceback, and edited for a rescore.
"""

import ast
import builtins
import contextlib
import dataclasses
import enum
import inspect
import io
import math
import pickle
import symtable
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

import evalstream
from evalstream.errors import ConfigError, explain_os_errors
from evalstream.system.files import write_atomic
from evalstream.system.json_values import digest
from evalstream.taskset import Taskset
from launcher.python_api.notebook_source import (
    ExportError,
    check_unchanged,
    defers_annotations,
    find_definition,
    scope_of,
)

# The exported file is hashed into a run's identity, so it must go on naming these modules by their released paths.
_SAVED_PATHS = {
    "evalstream.results.run": "evalstream.runs",
    "evalstream.results.episode_result": "evalstream.episode_result",
}
_HEADER = "# Written by evalstream.evaluate, so that worker processes can load {name}.\n"
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def taskset_id(kind: type[Taskset], store: Path) -> str:
    module = sys.modules.get(kind.__module__)
    if _is_importable(kind) and module is not None and module.__file__:
        in_package = Path(module.__file__).with_name("__init__.py").is_file()
        return f"{kind.__module__ if in_package else module.__file__}:{kind.__name__}"
    try:
        source = _NotebookModule(kind).source()
    except ExportError as error:
        raise ConfigError(
            f"{kind.__name__} cannot be sent to a worker process: {error}. "
            f'Put the taskset in a file of its own, and use evaluate("file.py:{kind.__name__}").'
        ) from None
    path = store / digest(source) / f"{kind.__name__}.py"
    with explain_os_errors(f"cannot write to {store}"):
        write_atomic(path, source.encode())
    return f"{path}:{kind.__name__}"


def _is_importable(value: Any) -> bool:
    home = getattr(value, "__module__", None)
    name = getattr(value, "__name__", None)
    return isinstance(name, str) and home != "__main__" and getattr(sys.modules.get(home or ""), name, None) is value


class _NotebookModule:
    """Builds the source of a module that defines a taskset and all that it refers to."""

    def __init__(self, kind: type[Taskset]) -> None:
        self._kind = kind
        self._bound: dict[str, Any] = {}
        self._defined: list[Any] = []
        self._roots: dict[str, None] = {}
        self._imports: dict[str, None] = {}
        self._parts: list[str] = []

    def source(self) -> str:
        self._bind(self._kind.__name__, self._kind)
        head = ["from __future__ import annotations"] if any(map(defers_annotations, self._defined)) else []
        if self._roots:
            head.append(f"__import__('sys').path.extend({list(self._roots)!r})")
        source = _HEADER.format(name=self._kind.__name__) + "\n".join([*head, *sorted(self._imports)])
        source = "\n\n\n".join([source, *self._parts]) + "\n"
        check_unchanged(source, self._defined)
        return source

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise ExportError(f"it uses two different things called {name}; run the cells that define them again")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self._imports[f"import {self._module(value.__name__)} as {name}"] = None
        elif name in evalstream.__all__ and value is getattr(evalstream, name):
            self._imports[f"from evalstream import {name}"] = None
        elif _is_importable(value):
            home = _SAVED_PATHS.get(value.__module__, value.__module__)
            self._imports[f"from {self._module(home)} import {value.__name__} as {name}"] = None
        elif _is_local(value) and name == value.__name__:
            self._define(value)
        else:
            expression = self._express(name, value)
            self._parts.append(f"{name} = {expression}")

    def _define(self, value: Any) -> None:
        definition, scope = find_definition(value), scope_of(value)
        text = ast.unparse(definition)
        for name in _free_names(symtable.symtable(text, "<taskset>", "exec")):
            if name in scope and not name.startswith("__") and scope[name] is not vars(builtins).get(name, self):
                self._bind(name, scope[name])
            elif name in evalstream.__all__:  # imported inside a function, and used only in an annotation
                self._bind(name, getattr(evalstream, name))
        for node in ast.walk(definition):  # `import xml.etree` binds only `xml`
            if isinstance(node, ast.Attribute):
                first, _, rest = ast.unparse(node).partition(".")
                top = self._bound.get(first)
                if isinstance(top, ModuleType) and f"{top.__name__}.{rest}" in sys.modules:
                    self._imports[f"__import__({f'{top.__name__}.{rest}'!r})"] = None
        self._defined.append(value)
        self._parts.append(text)

    def _express(self, name: str, value: Any) -> str:
        """Write an expression that rebuilds a value. It must be the same in every process, as a resume compares it."""
        kind = type(value)
        if kind in (type(None), bool, int, str, bytes, range) or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind in (list, tuple, set, frozenset):
            items = [self._express(name, item) for item in value]
            listed = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
            return listed if kind is list else f"{kind.__name__}({listed})"
        if kind is dict:
            pairs = (f"{self._express(name, key)}: {self._express(name, item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, PurePath):
            return f"__import__('pathlib').{kind.__name__}({str(value)!r})"
        if _is_local(value):
            self._bind(value.__name__, value)
            return str(value.__name__)
        if isinstance(value, enum.Enum) and _is_local(kind):
            return f"{self._express(name, kind)}({self._express(name, value.value)})"
        if dataclasses.is_dataclass(value) and _is_local(kind) and not hasattr(kind, "__post_init__"):
            fields = (f"{f.name}={self._express(name, getattr(value, f.name))}" for f in dataclasses.fields(value))
            return f"{self._express(name, kind)}({', '.join(fields)})"
        return f"__import__('pickle').loads({self._pickle(name, value)!r})"

    def _pickle(self, name: str, value: Any) -> bytes:
        note_module = self._module

        class Pickler(pickle.Pickler):
            def reducer_override(self, part: Any) -> Any:
                if _is_local(part):
                    raise pickle.PicklingError(f"it holds {part.__name__}, which no other process can import")
                if inspect.isclass(part) or inspect.isfunction(part):
                    note_module(part.__module__)
                return NotImplemented

        try:
            Pickler(file := io.BytesIO(), protocol=5).dump(value)
        except Exception as error:
            raise ExportError(f"it uses `{name}`, a {type(value).__name__} that cannot be copied ({error})") from None
        return file.getvalue()

    def _module(self, name: str) -> str:
        """Return a module's name, and add its folder to the exported file's search path unless it is installed."""
        top = name.partition(".")[0]
        if top == "__main__":
            raise ExportError("it uses the module __main__")
        file = getattr(sys.modules.get(top), "__file__", None)
        if file and top != "evalstream" and not file.startswith(_INSTALLED):
            with contextlib.suppress(IndexError):
                self._roots[str(Path(file).absolute().parents[Path(file).name == "__init__.py"])] = None
        return name


def _is_local(value: Any) -> bool:
    """Whether this is a class or a function, perhaps decorated, that exists only in this process."""
    if not (inspect.isclass(value) or isinstance(value, FunctionType) or hasattr(type(value), "cache_info")):
        return False
    return not _is_importable(value) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__)


def _free_names(table: symtable.SymbolTable) -> Iterator[str]:
    """The names that the code may look up outside itself, including `size` in a class body's `size = size`."""
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or table.get_type() != "function"):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _free_names(child)
