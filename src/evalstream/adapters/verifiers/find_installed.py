"""Finds an installed verifiers taskset by reading its source, without importing it or verifiers."""

import importlib.util
import re
from importlib.machinery import ModuleSpec
from pathlib import Path

from evalstream import Taskset
from evalstream.adapters.verifiers.taskset import class_for

_IMPORTS_VERIFIERS = re.compile(rb"^\s*(?:from|import)\s+verifiers\b", re.MULTILINE)
_IMPORTS_EVALSTREAM = re.compile(rb"^\s*(?:from|import)\s+evalstream\b", re.MULTILINE)


def resolve(name: str) -> type[Taskset] | None:
    """The class that runs the verifiers taskset of this name, if one is installed."""
    return class_for(name) if is_installed(name) else None


def module_of(name: str) -> str:
    """The module of a taskset id. A hub id, `owner/name@version`, is installed under its bare name."""
    return name.rpartition("/")[2].partition("@")[0].replace("-", "_").lower()


def source_files(module: str) -> list[Path]:
    """The Python files of a top-level module or package, or none if there is no such thing."""
    spec = importlib.util.find_spec(module) if module.isidentifier() and module != "__main__" else None
    return python_files(spec) if spec else []


def python_files(spec: ModuleSpec) -> list[Path]:
    if not spec.has_location or not spec.origin:
        return []
    origin = Path(spec.origin)
    if spec.submodule_search_locations is None:
        return [origin]
    found = (path for path in origin.parent.rglob("*.py") if path.is_file())
    return sorted(path for path in found if all(map(str.isidentifier, path.relative_to(origin.parent).parent.parts)))


def is_installed(name: str) -> bool:
    sources = [path.read_bytes() for path in source_files(module_of(name))]
    return any(map(_IMPORTS_VERIFIERS.search, sources)) and not any(map(_IMPORTS_EVALSTREAM.search, sources))
