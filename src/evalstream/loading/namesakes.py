"""Finds a user's taskset that has the name of a built-in one, without importing it."""

import ast
import importlib.util
import os
from importlib.machinery import PathFinder
from pathlib import Path

from evalstream.adapters.verifiers.find_installed import python_files


def module_namesake(name: str) -> str | None:
    """An installed module, or one in the working directory, that defines a taskset.

    It is read and not run, since a script named after a benchmark may well be one that evaluates it.
    """
    if not name.isidentifier():
        return None
    spec = importlib.util.find_spec(name) or PathFinder.find_spec(name, [os.getcwd()])
    return f"the taskset in {spec.origin}" if spec and any(map(_defines_taskset, python_files(spec))) else None


def _defines_taskset(path: Path) -> bool:
    """Whether a class in this file derives from one of ours, or from one with Taskset in its name."""
    source = path.read_bytes()
    try:
        nodes = list(ast.walk(ast.parse(source))) if b"evalstream" in source or b"Taskset" in source else []
    except (SyntaxError, ValueError):
        return True  # importing it says what is wrong
    ours = {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("evalstream")
        for alias in node.names
    }
    bases = (ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases)
    return any("Taskset" in base or base.partition(".")[0] in {*ours, "evalstream"} for base in bases)
