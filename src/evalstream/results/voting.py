"""maj@k: the chance that the commonest answer among k of a task's rollouts is one that passed."""

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

Votes = tuple[tuple[int, int], ...]
"""For each distinct answer to a task, how many rollouts gave it and how many of those passed."""

_DECORATION = re.compile(r"[\s$]|\\left|\\right|(?<=\\)[dt](?=frac)|(?<=\d),(?=\d{3}\b)|\.\Z")
_LATEX_FRACTION = re.compile(r"\\frac\{(-?\d+)\}\{(\d+)\}")
_NUMBER = re.compile(r"[+-]?(?:\d{0,50}\.?\d{1,50}|\d{1,50}/0{0,9}[1-9]\d{0,50})")


def count_votes(answers: Sequence[tuple[str, bool]]) -> Votes:
    """Group answers, each given with whether it passed. The gold answer plays no part in which are equal."""
    if len(set(answers)) == 1:
        return ((len(answers), len(answers) * answers[0][1]),)
    given, passes = Counter[object](), Counter[object]()
    for (answer, passed), count in Counter(answers).items():
        text = _DECORATION.sub("", answer).casefold()
        number = _LATEX_FRACTION.sub(r"\1/\2", text, count=1) if _LATEX_FRACTION.fullmatch(text.lstrip("-")) else text
        value = Fraction(number).as_integer_ratio() if _NUMBER.fullmatch(number) else text  # a pair hashes faster
        given[value] += count
        passes[value] += count * passed
    return tuple(sorted((count, passes[value]) for value, count in given.items()))


@functools.lru_cache(maxsize=1 << 14)
def majority_at(rollouts: int, votes: Votes, k: int) -> float:
    """The mean over every draw of k rollouts. One without an answer is drawn but has no vote; a tie gets its share."""
    if k == rollouts:
        shares = [passed / count for count, passed in votes if count == votes[-1][0]]
        return sum(shares) / len(shares) if shares else 0.0
    total = 0.0
    for index, (count, passed) in enumerate(votes):
        rivals = [size for size, _ in votes[:index] + votes[index + 1 :]]
        for drawn in range(1, min(count, k) + 1) if passed else ():
            total += passed / count * math.comb(count, drawn) * _wins(drawn, rivals, rollouts - count, k - drawn)
    return total / math.comb(rollouts, k)


def _wins(votes: int, rivals: list[int], others: int, draws: int) -> float:
    """In how many ways `draws` of the other rollouts give no rival more than `votes`, with ties counted in part."""
    threats = [size for size in rivals if size >= votes]
    ways = Counter({(0, 0): 1})  # by how many are drawn so far, and how many rivals tie
    for size in threats:
        before, ways = ways, Counter()
        for (drawn, ties), count in before.items():
            for more in range(min(votes, draws - drawn) + 1):
                ways[drawn + more, ties + (more == votes)] += count * math.comb(size, more)
    harmless = others - sum(threats)
    return sum(count * math.comb(harmless, draws - drawn) / (ties + 1) for (drawn, ties), count in ways.items())
