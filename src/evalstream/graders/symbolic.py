"""The `maths` grader: finds the answer in a reply, and sends it to `symbolic_check` to be compared."""

import re
from collections.abc import Coroutine
from typing import Any

from evalstream.graders.answers import Gold, GoldError, accepted, boxes, last_label, spoken, verdict
from evalstream.graders.checker import CutOff, check
from evalstream.graders.normalise import DecimalMark, plain_forms, with_decimal_points, without_text_commands
from evalstream.score import Score

_COMPARE = "evalstream.graders.symbolic_check:compare"
_INTEGER = re.compile(r"-?[0-9]{1,1000}")
_CLOSING_CHARACTERS = 200


def maths(reply: str, gold: Gold, *, seconds: float = 5.0, decimal: DecimalMark = ".") -> Coroutine[Any, Any, Score]:
    """Await it: the reply's answer equals the gold one, as math-verify sees it. `\\frac12` is 0.5.

    The answer is the last `\\boxed{}` and any listed with it, else what follows the last "Answer:", else the last
    expression. One that takes more than `seconds` of CPU time to check is wrong. `decimal` is the reply's decimal mark.
    """
    if seconds <= 0:
        raise ValueError("the checker needs some time: seconds must be above 0")
    return _grade(spoken(reply), [_gold(text) for text in accepted(gold)], seconds, decimal)


async def _grade(text: str, golds: list[str], seconds: float, decimal: DecimalMark) -> Score:
    def normalised(part: str) -> str:
        # Where the gold answer is a list or an interval, the comma in (1,2) separates.
        is_decimal = decimal == "," and not any("," in gold for gold in golds)
        return with_decimal_points(plain_forms(part)) if is_decimal else plain_forms(part)

    if not text:
        return verdict(None, False, golds, "expression")
    found = [normalised(box) for box in boxes(text)]
    box = ", ".join(found)
    if box and all(map(_INTEGER.fullmatch, [bare := without_text_commands(box).strip(), *golds])):
        return verdict(box, int(bare) in map(int, golds), golds)
    # math-verify would gather all boxes into a set, and would prefer an earlier "final answer" to the last.
    label = None if box else last_label(text)
    line = normalised(label.line) if label else None
    if label and label.firm:  # the working above "Answer: unknown" is no answer
        text = label.rest
    closing = "" if box else normalised(_closing(text))
    try:
        unread, answer, right = await check(_COMPARE, golds, found, line, closing, seconds=seconds)
    except CutOff:
        try:
            unread, *_ = await check(_COMPARE, golds, [], None, "", seconds=seconds)
        except CutOff:
            unread = golds[0]
        if unread is None:
            reason = f"checking the answer took more than {seconds:g} s of CPU time, or too much memory"
            return Score(0.0, answer=box or line, info={"checker": "cut off"}, gold=" or ".join(golds), reason=reason)
    if unread is not None:
        raise GoldError(f"math-verify cannot read the gold answer {unread!r:.80}")
    return verdict(box or answer, right, golds, "expression", unmarked=not (box or line) and " " in text)


def _closing(text: str) -> str:
    """The sentences from shortly before the last digit or formula. math-verify's time grows with what it is given."""
    before = max(0, max(map(text.rfind, "0123456789$\\")) - _CLOSING_CHARACTERS)
    return text[max(text.rfind(". ", 0, before), text.rfind("\n\n", 0, before)) + 1 :].strip()


def _gold(text: str) -> str:
    # Some data sets hold a worked solution, with the answer in boxes or after "####".
    gold = (", ".join(boxes(text)) or text.rpartition("####")[2]).strip()
    braces = re.sub(r"\\.", "", gold)
    if not gold.strip("$ ") or braces.count("{") != braces.count("}"):
        raise GoldError(f"the gold answer {text!r:.80} is not LaTeX: it is empty, or its braces do not pair up")
    return gold
