"""Comparing two expressions with math-verify. It runs only in a subprocess of `checker`, since it can hang."""

import cmath
import logging
import math
import re
from typing import Any

import math_verify
import sympy  # type: ignore[import-untyped]

# It warns that its own timeouts are off. They measure wall time, and the checker's limit replaces them.
logging.getLogger("math_verify").setLevel(logging.ERROR)

_DELIMITED = re.compile(r"\$\$([^$]+)\$\$|\$([^$]+)\$|\\\((.+)\\\)|\\\[(.+)\\\]", re.DOTALL)
_PROSE = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|exp)[a-zA-Z]{3,}|\bis\b|\$|\\[(\[]")
_E_NOTATION = re.compile(r"(?<![\w.^])(\d+\.?\d*|\.\d+)[eE]\+?(-?)0*(\d{1,3})(?![\w.])")
_EULERS_NUMBER = re.compile(r"(?<![a-zA-Z\\])e(?![a-zA-Z])")
_TINY = 1e-6


def compare(golds: list[str], boxes: list[str], line: str | None, text: str) -> tuple[str | None, str | None, bool]:
    """A gold answer that cannot be read, if any; the answer that was found; and whether it is right."""
    # `2e-1` is 0.2, unless the constant e stands elsewhere in the gold answer or the boxes.
    if not _EULERS_NUMBER.search(_E_NOTATION.sub("", " ".join([*golds, *boxes]))):
        golds, boxes = [_with_powers(gold) for gold in golds], [_with_powers(box) for box in boxes]
        line, text = line and _with_powers(line, prose=True), _with_powers(text, prose=True)
    expected = [_latex(gold) for gold in golds]
    for gold, parsed in zip(golds, expected, strict=True):
        if not parsed:
            return gold, None, False
    box = ", ".join(boxes)
    given = _latex(box) if box else (_sentence(line) if line else []) or _sentence(text)
    if not given and line and (word := re.fullmatch(r"\W*([A-Za-z]+)\W*", line)):
        given = _latex(f"\\text{{{word[1]}}}") if any("\\text" in gold for gold in golds) else []
    right = box in golds or any(_equal(one, given) for one in expected)
    if not right and len(boxes) > 1:  # they may be forms of one answer, such as 1/2 and 0.5
        right = any(all(_equal(one, _latex(each)) for each in boxes) for one in expected)
    return None, str(given[-1]) if given else None, right


def _with_powers(text: str, prose: bool = False) -> str:
    """Write `4.5e33` as a power of ten, since math-verify would multiply by the constant e."""
    dollar = "$" if prose and _PROSE.search(text) and not _DELIMITED.search(text) else ""
    return _E_NOTATION.sub(rf"{dollar}\1 \\times 10^{{\2\3}}{dollar}", text)


def _equal(gold: list[Any], given: list[Any]) -> bool:
    if not math_verify.verify(gold, given, float_rounding=_places(gold), timeout_seconds=None):
        return bool(given) and _same_but_for_floats(gold[0], given[0])
    # math-verify takes a difference below about 1e-15 for none, so 9e-19 would equal 1.6e-19.
    ours, theirs = _values(gold[0]), _values(given[0])
    return len(ours) != len(theirs) or all(
        max(abs(one), abs(other)) > _TINY or cmath.isclose(one, other, rel_tol=1e-3)
        for one, other in zip(ours, theirs, strict=True)
    )


def _same_but_for_floats(gold: Any, given: Any) -> bool:
    """Whether two numbers differ only by binary rounding, as 1.1 x 10^23 and 11 x 10^22 do."""
    if not all(getattr(one, "is_number", False) for one in (gold, given)):
        return False
    if not (gold.has(sympy.Float) or given.has(sympy.Float)):
        return False
    values = [*_values(gold), *_values(given)]
    return len(values) == 2 and all(values) and cmath.isclose(*values, rel_tol=1e-14)


def _values(parsed: Any) -> list[complex]:
    """The value of each part of an answer, with a fixed number for any variable. Empty where one has no value."""
    try:
        if isinstance(parsed, sympy.Equality):
            return _values(parsed.rhs) if parsed.lhs.is_Symbol else []
        if isinstance(parsed, sympy.Tuple | sympy.FiniteSet | sympy.Interval):
            parts = parsed.args[:2] if isinstance(parsed, sympy.Interval) else parsed.args
            values = [value for part in parts for value in _values(part)]
            return sorted(values, key=abs) if isinstance(parsed, sympy.FiniteSet) else values
        value = complex(parsed.evalf(subs=dict.fromkeys(parsed.free_symbols, sympy.Rational(7, 5)), strict=True))
    except (AttributeError, TypeError, ValueError, ArithmeticError):
        return []
    return [value] if cmath.isfinite(value) else []


def _places(gold: list[Any]) -> int:
    """math-verify rounds decimals to six places, at which all small numbers are equal."""
    try:
        return max(6, 3 - math.floor(math.log10(abs(float(gold[0])))))
    except (TypeError, ValueError, OverflowError):
        return 6


def _sentence(text: str) -> list[Any]:
    """math-verify's search of prose would read the bare formula `2\\sqrt{2}` as 2, and `3 or 4` as 4."""
    bare = re.sub(r"(?<=[\w)])\*\*(\w+)", r"^{\1}", text).replace("**", "")
    if bare and "\n" not in bare and not _PROSE.search(bare):
        return _latex(bare.rstrip(". "))
    return _parse(text)


def _latex(expression: str) -> list[Any]:
    if delimited := _DELIMITED.fullmatch(expression):
        expression = next(filter(None, delimited.groups()))
    expression = re.sub(r"√ ?(\d+|[a-z]|\([^()]*\))", r"\\sqrt{\1}", expression)
    return _parse(f"$\\boxed{{{' '.join(expression.split())}}}$", [math_verify.LatexExtractionConfig()])


def _parse(text: str, *targets: Any) -> list[Any]:
    # Only the first match: where the answer cannot be parsed, a fragment of it must not stand in for it.
    return list(math_verify.parse(text, *targets, extraction_mode="first_match", parsing_timeout=None))


# The first parse builds the parser's tables, which no answer should be charged for.
compare(["\\frac{1}{2}"], [], None, "The answer is $0.5$.")
