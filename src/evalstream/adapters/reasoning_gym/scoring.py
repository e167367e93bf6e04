"""reasoning-gym's scorers, as the checker's process calls them.

Some of them hand the answer to `eval`, directly or through SymPy. What a model writes must not run outside a
sandbox, so those get an answer only if it is plain data or a plain formula.
"""

import ast
import functools
import inspect
import json
import pickle
import re
import warnings
from collections.abc import Iterator
from typing import Any

import reasoning_gym

_FORMULA = re.compile(r"(?:[A-Za-z0-9\s+*/^(),-]|\.(?!\s*[A-Za-z]))*+", re.ASCII)
_FUNCTION = re.compile(r"[A-Za-z]\d*|a?(?:sin|cos|tan|cot|sec|csc)h?|arc(?:sin|cos|tan)|sqrt|cbrt|exp|log|ln|[Aa]bs|pi")
_NONSENSE = "zqxj"


def score(family: str, settings: dict[str, Any], pickled: str, answer: str) -> float:
    generator, entry = _generator(family, json.dumps(settings)), pickle.loads(bytes.fromhex(pickled))
    used = set(_names_used(type(generator), type(generator).score_answer, set()))
    if used & {"parse_expr", "sympify", "S", "simplify"} and not is_formula(answer):
        return 0.0
    if used & {"eval", "exec"} and not is_data(answer):
        return 0.0
    credit = _credit(generator, answer, entry)
    if credit >= 1 and _credit(generator, _NONSENSE, entry) >= 1:  # game_of_life_halting accepts any text
        return float(answer.casefold() == str(entry["answer"]).casefold())
    return credit


def is_formula(answer: str) -> bool:
    """Whether the answer holds only numbers, variables, operators and elementary functions."""
    return bool(_FORMULA.fullmatch(answer)) and all(
        map(_FUNCTION.fullmatch, re.findall("[A-Za-z][A-Za-z0-9]*", answer))
    )


def is_data(answer: str) -> bool:
    """Whether `eval` of the answer would only return a literal or fail."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(answer.strip(), mode="eval")
    except (SyntaxError, ValueError):
        return True
    inert = ast.Expression | ast.Constant | ast.List | ast.Tuple | ast.UnaryOp | ast.unaryop | ast.Load
    return all(
        isinstance(node, inert) or (isinstance(node, ast.Name) and re.fullmatch("[A-Z]+|_", node.id))
        for node in ast.walk(tree)
    )


@functools.cache
def _generator(family: str, settings: str) -> Any:
    return reasoning_gym.create_dataset(family, seed=0, size=1, **json.loads(settings))


def _credit(generator: Any, answer: str, entry: dict[str, Any]) -> float:
    try:
        return max(0.0, min(1.0, float(generator.score_answer(answer, entry))))
    except Exception:
        # Several scorers raise on an answer of the wrong shape. If it raises on its own answer too, it is broken.
        if isinstance(entry["answer"], str):
            generator.score_answer(entry["answer"], entry)
        return 0.0


def _names_used(kind: type, function: Any, seen: set[Any]) -> Iterator[str]:
    """The names used by a scorer and by what it calls within reasoning-gym, so that new families are covered too."""
    seen.add(function)
    codes = [function.__code__]
    for code in codes:
        codes.extend(filter(inspect.iscode, code.co_consts))
        for name in code.co_names:
            called = getattr(kind, name, None) or function.__globals__.get(name)
            if not (inspect.isfunction(called) and called.__module__.startswith("reasoning_gym")):
                yield name
            elif called not in seen:
                yield from _names_used(kind, called, seen)
