"""Grading an answer that is a mathematical expression."""

import re
from collections.abc import Coroutine
from typing import Any

from evalstream.graders.answers import (
    Gold,
    GoldError,
    accepted,
    boxed,
    last_label,
    spoken,
    verdict,
    without_text_commands,
)
from evalstream.graders.checker import CutOff, check
from evalstream.score import Score

_COMPARE = "evalstream.graders.symbolic_check:compare"
_INTEGER = re.compile(r"-?[0-9]{1,1000}")


def maths(reply: str, gold: Gold, *, seconds: float = 5.0) -> Coroutine[Any, Any, Score]:
    """Await it: the reply's answer equals the gold one, as math-verify sees it. `\\frac12` is 0.5.

    The answer is the last `\\boxed{}`, else what follows the last "Answer:", else the last expression. One that
    takes more than `seconds` of CPU time to check is wrong.
    """
    if seconds <= 0:
        raise ValueError("the checker needs some time: seconds must be above 0")
    return _grade(spoken(reply), [_gold(text) for text in accepted(gold)], seconds)


async def _grade(text: str, golds: list[str], seconds: float) -> Score:
    box = boxed(text)
    if not text:
        return verdict(None)
    if box and all(map(_INTEGER.fullmatch, [bare := without_text_commands(box).strip(), *golds])):
        return verdict(box, int(bare) in map(int, golds))
    # math-verify would gather several boxes into a set, and would prefer an earlier "final answer" to the last.
    label = None if box else last_label(text)
    line = label.line if label else None
    if label and label.firm:  # the working above "Answer: unknown" is no answer
        text = label.rest
    try:
        unread, answer, right = await check(_COMPARE, golds, box, line, "" if box else text, seconds=seconds)
    except CutOff:
        try:
            unread, *_ = await check(_COMPARE, golds, None, None, "", seconds=seconds)
        except CutOff:
            unread = golds[0]
        if unread is None:
            return Score(0.0, answer=box or line, info={"checker": "cut off"})
    if unread is not None:
        raise GoldError(f"math-verify cannot read the gold answer {unread!r:.80}")
    return verdict(box or answer, right)


def _gold(text: str) -> str:
    # Some data sets hold a worked solution, with the answer in a box or after "####".
    gold = (boxed(text) or text.rpartition("####")[2]).strip()
    braces = re.sub(r"\\.", "", gold)
    if not gold.strip("$ ") or braces.count("{") != braces.count("}"):
        raise GoldError(f"the gold answer {text!r:.80} is not LaTeX: it is empty, or its braces do not pair up")
    return gold
