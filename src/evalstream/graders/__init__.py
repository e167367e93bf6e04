"""Graders for any taskset. Each compares a reply with a gold answer and returns a `Score`.

Each takes the same steps: remove the reasoning (`evalstream.reasoning`), find the marked answer (`answers`), normalise
it (`normalise`), and compare. The words that they know are in `languages`.

A gold answer that a grader cannot read raises `GoldError`, whatever the reply, so grading an empty reply checks a
gold answer.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from evalstream.errors import import_extra
from evalstream.graders.answers import GoldError
from evalstream.graders.choices import multiple_choice, select_all
from evalstream.graders.numbers import numeric
from evalstream.graders.rubrics import JudgeError, judge
from evalstream.graders.text import contains, exact, f1, regex

# Without `maths`, so that `import *` needs no extra.
__all__ = [
    "GoldError",
    "JudgeError",
    "contains",
    "exact",
    "f1",
    "judge",
    "multiple_choice",
    "numeric",
    "regex",
    "select_all",
]

if TYPE_CHECKING:
    from evalstream.graders.symbolic import maths as maths
else:

    def __getattr__(name: str) -> object:
        """Importing `maths` is what finds that its extra is missing, and so before any model is called."""
        if name != "maths":
            raise AttributeError(f"module 'evalstream.graders' has no attribute {name!r}")
        if find_spec("math_verify") is None:
            import_extra("math_verify", "math")
        from evalstream.graders.symbolic import maths

        globals()["maths"] = maths
        return maths
