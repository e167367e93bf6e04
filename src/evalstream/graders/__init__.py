"""Graders for any taskset. Each compares a reply with a gold answer and returns a `Score`.

None of them reads a reply's reasoning. A gold answer that a grader cannot read raises `GoldError`.
"""

from evalstream.graders.answers import GoldError
from evalstream.graders.numbers import numeric
from evalstream.graders.text import contains, exact, regex

__all__ = ["GoldError", "contains", "exact", "numeric", "regex"]
