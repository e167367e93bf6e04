"""The part of the maths grader that runs in the checker's process, which alone imports math-verify."""

import logging
import math
import re
from typing import Any

import math_verify

# It warns that its own timeouts are off. They measure wall time, and the checker's limit replaces them.
logging.getLogger("math_verify").setLevel(logging.ERROR)

_DELIMITED = re.compile(r"\$\$([^$]+)\$\$|\$([^$]+)\$|\\\((.+)\\\)|\\\[(.+)\\\]", re.DOTALL)
_PROSE = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|exp)[a-zA-Z]{3,}|\bis\b|\$|\\[(\[]")


def compare(golds: list[str], box: str | None, line: str | None, text: str) -> tuple[str | None, str | None, bool]:
    """A gold answer that cannot be read, if any; the answer that was found; and whether it is right."""
    expected = [_latex(gold) for gold in golds]
    for gold, parsed in zip(golds, expected, strict=True):
        if not parsed:
            return gold, None, False
    given = _latex(box) if box is not None else (_sentence(line) if line else []) or _sentence(text)
    if not given and line and (word := re.fullmatch(r"\W*([A-Za-z]+)\W*", line)):
        given = _latex(f"\\text{{{word[1]}}}") if any("\\text" in gold for gold in golds) else []
    right = any(math_verify.verify(one, given, float_rounding=_places(one), timeout_seconds=None) for one in expected)
    return None, str(given[-1]) if given else None, right or box in golds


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
compare(["\\frac{1}{2}"], None, None, "The answer is $0.5$.")
