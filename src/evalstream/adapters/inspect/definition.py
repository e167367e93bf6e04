"""What a task's code can reach, read from its source: which outside names it uses, and how it calls them.

Solvers and scorers are closures, which show none of this until they run, and so until model calls have been made.
"""

import ast
import functools
import importlib.util
import re
from dataclasses import dataclass, field
from pathlib import Path

from evalstream.adapters.inspect.catalogue import Entry, decorator

_GRADERS = ("inspect_ai.scorer.model_graded_qa", "inspect_ai.scorer.model_graded_fact")
_GET_MODEL = "inspect_ai.model.get_model"
_GRADER_ROLE = re.compile("grad|judg|rater|evaluat|scor|extract")


@dataclass
class _Module:
    defined: dict[str, list[ast.stmt]] = field(default_factory=dict)
    imported: dict[str, str] = field(default_factory=dict)
    """The dotted name behind each imported one, wherever in the file it is imported."""


class Definition:
    def __init__(self, entry: Entry) -> None:
        self.files: set[Path] = set()
        self.names: set[str] = set()
        """Dotted names from other packages, such as `inspect_ai.tool.bash`."""
        self.calls: list[tuple[str, ast.Call]] = []
        self.has_judge = False
        """It may call a model besides the one under test."""
        self._entry = entry
        self._seen: set[tuple[ast.AST, bool]] = set()
        self._visit(entry.file, entry.function, grading=False)
        self.has_judge |= not self.names.isdisjoint(_GRADERS)

    def keywords(self, callee: str) -> list[ast.keyword]:
        return [word for name, call in self.calls if name == callee for word in call.keywords]

    @property
    def roles(self) -> set[str]:
        """The model roles that it names."""
        words = (word for callee in (_GET_MODEL, *_GRADERS) for word in self.keywords(callee))
        values = (word.value for word in words if word.arg in ("role", "model_role"))
        return {value.value for value in values if isinstance(value, ast.Constant) and isinstance(value.value, str)}

    def _visit(self, file: Path, statement: ast.stmt, grading: bool) -> None:
        grading = grading or decorator(statement, "scorer") is not None
        if (statement, grading) in self._seen:
            return
        self._seen.add((statement, grading))
        self.files.add(file)
        for node in ast.walk(statement):
            used = node.func if isinstance(node, ast.Call) else node
            if not (dotted := _dotted(used)) or not (name := self._follow(file, dotted, grading)):
                continue
            self.names.add(name)
            if isinstance(node, ast.Call):
                self.calls.append((name, node))
                names_a_model = node.args or any(word.arg in ("model", "role", "default") for word in node.keywords)
                self.has_judge |= name == _GET_MODEL and bool(grading or names_a_model)

    def _follow(self, file: Path, dotted: str, grading: bool, depth: int = 0) -> str | None:
        """Visit what a name means in a file. If that lies in another package, return its full name."""
        module = _read(file, self._entry.root)
        head, dot, rest = dotted.partition(".")
        for statement in module.defined.get(head, ()):
            self._visit(file, statement, grading)
        if head not in module.imported or depth > 10:  # two modules may import a name from each other
            return None
        parts = f"{module.imported[head]}{dot}{rest}".split(".")
        if self._entry.package in ("", parts[0]):
            for count in range(len(parts) - 1, 0, -1):
                if home := _file_of(self._entry.root, *parts[:count]):
                    return self._follow(home, ".".join(parts[count:]), grading, depth + 1)
        # Inspect's private modules define the public names: inspect_ai.model._model.get_model is get_model.
        return ".".join(part for part in parts if not part.startswith("_"))


def is_grader(role: str) -> bool:
    return _GRADER_ROLE.search(role) is not None


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


@functools.cache
def _file_of(root: Path, *parts: str) -> Path | None:
    path = root.joinpath(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


@functools.cache
def _read(file: Path, root: Path) -> _Module:
    module, tree = _Module(), ast.parse(file.read_bytes(), file)
    package = ".".join(file.parent.relative_to(root).parts)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                module.imported[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.relative_to(root).parts) - 1:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            module.imported |= {alias.asname or alias.name: f"{source}.{alias.name}" for alias in node.names}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names = [statement.name]
        else:
            names = [n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        for name in names:
            module.defined.setdefault(name, []).append(statement)
    return module
