"""Finds `@task` functions by reading source files, without importing them."""

import ast
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalstream.errors import ConfigError, nearest

TASK_KEY = "env.taskset.task"


@dataclass(frozen=True)
class Entry:
    name: str
    file: Path
    function: ast.FunctionDef
    root: Path
    """The folder in which its absolute imports are looked up."""
    package: str = ""
    """Empty for a task in a file of the user's."""


def list_tasks(package: str = "inspect_evals") -> dict[str, str]:
    """Every task of an installed package, by the name that `task` takes, with the first line of its docstring."""
    about = ((entry.name, ast.get_docstring(entry.function) or "") for entry in package_entries(package))
    return {f"{package}/{name}": text.partition("\n")[0] for name, text in sorted(about)}


def find(spec: str) -> Entry:
    """The task that `package/name`, `file.py` or `file.py@name` means. Raises ConfigError."""
    path, _, name = spec.rpartition("@") if ".py@" in spec else (spec, "", "")
    if path.endswith(".py"):
        if not (file := Path(path).expanduser().absolute()).is_file():
            raise ConfigError(f"there is no file {file}", TASK_KEY)
        found = {entry.name: entry for entry in _file_entries(file, file.parent)}
        if not found:
            raise ConfigError(f"{path} has no function that is marked @task", TASK_KEY)
        if not name and len(found) > 1:
            raise ConfigError(f"{path} defines {', '.join(found)}; choose one, as in {path}@{min(found)}", TASK_KEY)
        name = name or min(found)
    else:
        path, _, name = (spec if "/" in spec else f"inspect_evals/{spec}").partition("/")
        found = {entry.name: entry for entry in package_entries(path, name)}
        if name not in found:
            found = {entry.name: entry for entry in package_entries(path)}
    if name not in found:
        raise ConfigError(f"{path} has no task {name!r}; {nearest(name, found)}", TASK_KEY)
    return found[name]


def package_entries(package: str, mentioning: str = "") -> Iterator[Entry]:
    """The tasks in those files of a package that hold the text `mentioning`."""
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None or not spec.submodule_search_locations:
        hint = "it comes with the `inspect` extra" if package == "inspect_evals" else "a file's name ends in .py"
        raise ConfigError(f"no package {package!r} is installed; {hint}", TASK_KEY)
    folder = Path(spec.submodule_search_locations[0])
    for file in sorted(folder.rglob("*.py")):
        if b"\n@task" in (source := file.read_bytes()) and mentioning.encode() in source:
            yield from _file_entries(file, folder.parent, package)


def _file_entries(file: Path, root: Path, package: str = "") -> Iterator[Entry]:
    for node in ast.parse(file.read_bytes(), file).body:
        if isinstance(node, ast.FunctionDef) and (mark := decorator(node, "task")):
            given = (word.value for word in getattr(mark, "keywords", ()) if word.arg == "name")
            name = next((str(value.value) for value in given if isinstance(value, ast.Constant)), node.name)
            yield Entry(name, file, node, root, package)


def decorator(node: ast.AST, name: str) -> ast.expr | None:
    """The node's decorator of this name, with or without arguments."""
    marks: list[ast.expr] = getattr(node, "decorator_list", [])
    return next((mark for mark in marks if ast.unparse(getattr(mark, "func", mark)).split(".")[-1] == name), None)
