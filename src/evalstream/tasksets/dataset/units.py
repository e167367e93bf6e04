"""Gold answers that are a number and its unit, which the grader `auto` takes for text."""

import re

from evalstream import Score, graders

_NUMBER = r"[-$€£]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+|/[1-9]\d*)?"
# "2 million" is not 2, and "5 pm" is not any 5.
_UNIT = r"(?!(?:k|[ap]m|bce?|ad|(?:dozen|hundred|thousand|\w+illion)s?)\b)[a-z][a-z/]*"
_BRACKETED = re.compile(rf"({_NUMBER}) ?\({_UNIT}(?: [a-z]+)*\)")
_SPELT_OUT = re.compile(rf"({_NUMBER}) {_UNIT}")


def bracketed_numbers(golds: list[str]) -> list[str] | None:
    """The numbers, if every gold answer is like "9 (pears)", where the unit is only a note."""
    numbers = [found[1] for gold in golds if (found := _BRACKETED.fullmatch(gold))]
    return numbers if len(numbers) == len(golds) else None


def exact_with_or_without_unit(reply: str, golds: list[str], case_sensitive: bool) -> Score:
    """For "9 kg", accept "9" too. Another unit, as in "9 g", stays wrong."""
    numbers = [found[1] for gold in golds if (found := _SPELT_OUT.fullmatch(gold))]
    return graders.exact(reply, [*golds, *numbers], case_sensitive=case_sensitive)
