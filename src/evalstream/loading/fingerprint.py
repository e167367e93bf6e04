"""A hash of a taskset's code that ignores comments, layout and where the files lie."""

import ast
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalstream.system.json_values import digest
from evalstream.taskset import Taskset

_LIBRARY = Path(__file__).parents[1]
"""The `evalstream` package. Its files are left out of every hash, so that an upgrade does not change one."""


def code_hash(taskset: type[Taskset]) -> str:
    """Hash the modules of the class and its bases, and what they import from their own folder or package."""
    if vars(taskset).get("version") is not None:
        return f"version {taskset.version}"
    parts: list[str] = []
    seen: set[Path] = set()
    for base in taskset.__mro__:
        module = sys.modules.get(base.__module__)
        if not issubclass(base, Taskset) or not (file := getattr(module, "__file__", None)):
            continue
        path = Path(file)
        # Built-in classes count by their version alone, so that a run resumes after an upgrade of evalstream.
        # Each adds a part: giving a built-in another Taskset base changes the hash of users' subclasses of it.
        if path.is_relative_to(_LIBRARY) or vars(base).get("version") is not None:
            parts.append(f"version {base.version}")
        else:
            depth = base.__module__.count(".") + (path.name == "__init__.py")
            root = path.parents[depth]
            installed = root.name in ("site-packages", "dist-packages")
            parts.extend(_sources(path, root, base.__module__.partition(".")[0] if installed else None, seen))
    return digest(parts)


def files_hash(paths: Iterable[Path]) -> str:
    """Hash just these Python files, without what they import."""
    return digest([next(_sources(path, path.parent, None, set()), "") for path in paths])


def local_imports(path: Path, root: Path) -> set[Path]:
    """A module's file, and those under `root` that it imports, however indirectly."""
    seen: set[Path] = set()
    list(_sources(path, root, None, seen))
    return seen


def _sources(path: Path, root: Path, package: str | None, seen: set[Path]) -> Iterator[str]:
    if path in seen or path.suffix != ".py" or not path.is_file() or path.is_relative_to(_LIBRARY):
        return
    seen.add(path)
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # a file that is named in an import which never runs
        return
    yield repr(_normalized(tree))
    for start, dotted in _imports(tree, path, root):
        if start == root and package is not None and dotted.partition(".")[0] != package:
            continue
        for part in filter(None, dotted.split(".")):
            start = start / part
            for candidate in (start.with_suffix(".py"), start / "__init__.py"):
                yield from _sources(candidate, root, package, seen)


def _imports(tree: ast.AST, path: Path, root: Path) -> Iterator[tuple[Path, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((root, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            start = path.parents[node.level - 1] if node.level else root
            yield from ((start, f"{node.module or ''}.{alias.name}") for alias in node.names)


def _normalized(node: object) -> object:
    """The syntax tree without empty fields, which is the same under every version of Python."""
    if isinstance(node, list):
        return [_normalized(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.JoinedStr):  # early 3.12 pads a format specification with empty strings
        node = ast.JoinedStr([part for part in node.values if not isinstance(part, ast.Constant) or part.value])
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = ((name, _normalized(value)) for name, value in ast.iter_fields(node))
        return (
            type(node).__name__,
            _tool_docstring(node),
            [(name, value) for name, value in fields if value not in (None, [])],
        )
    return node


def _tool_docstring(node: ast.AST) -> str:
    """The docstring of a function that could be a tool. The model reads those, so they count in the hash."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return ""
    is_hook = node.name in ("tasks", "run", "key", "tags") and [arg.arg for arg in node.args.args[:1]] == ["self"]
    return "" if is_hook else ascii(ast.get_docstring(node))


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
