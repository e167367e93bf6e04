"""Grading an answer that is one number."""

import re
from fractions import Fraction

from evalstream.graders.answers import (
    SENTENCE_END,
    Gold,
    GoldError,
    accepted,
    boxed,
    boxes,
    label_after_box,
    last,
    last_label,
    spoken,
    verdict,
)
from evalstream.graders.languages import MULTIPLES, any_of
from evalstream.graders.normalise import DecimalMark, plain_numbers, plain_words
from evalstream.score import Score

# Every repetition is bounded, so that a reply of a million digits costs neither time nor memory.
_NUMBER = re.compile(
    r"""
    (?=[-$€£¥₹\d.])
    (?P<sign>(?<![\w)\]}%-])-)? [$€£¥₹]? (?<![\d.]) (?P<late_sign>(?<=[$€£¥₹])-)?
    (?:(?P<whole>\d{1,3})\ (?=\d{1,3}/\d))?
    (?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,100}(?!\d)|\d{1,1000})(?:\.\d{1,1000})?|(?<![^\W\d])\.\d{1,1000})
    (?:(?:e|\ ?(?:×|x|\*|\\times|\\cdot)\ ?10\^\{?)(?P<exponent>[-+]?\d{1,3})\}?|/(?P<divisor>[1-9]\d{0,99}))?
    (?!\d)
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LONGEST_SENTENCE = 2000
_CONTEXT = 60  # the characters on each side of a number that can hedge or deny it
_BARE_INTEGER = re.compile(r"-?[0-9]{1,18}")  # most gold answers are, and need none of the reading below
_ASIDE = re.compile(r"(?<=[\w%]) \((?!or (?:maybe )?\$?[\d.,]+\))[^()]*\)")
_WORKING = re.compile(r" \([^()=\d]*\d[\d.,]* [^()=\d]+\d[^()=]*\)")  # as in "$18 (9 eggs at $2)"
_DENIED = re.compile(r"not(?<!\wnot) [$€£¥₹]?-?\d[\d,./]*")
_DENIED_AFTER = re.compile(rf" ?\S{{0,3}}? ?{any_of('not_after')}")
# As in "12 rows times 5 seats, which equals", where the words do the work of an equals sign.
_SPELT_WORKING = re.compile(
    r"\D*[\d.,]+(?: [a-z]+){0,3} (?:times|plus|minus|(?:multiplied|divided) by|[x×*+÷/-]) \$?\d"
    r".*\b(?:equals?|equal to|is|gives|makes|totals?|total of)\b"
)
_REASON = re.compile(r"\b(?:because|since)\b")
_CIRCUMSTANCE = re.compile(r"\W*(?:after|in|for|the|with|if|at|on|by|from|all|when)\W*", re.IGNORECASE)
# 千 also begins the Chinese for kilogram, kilometre, kilowatt and kilocalorie.
_MULTIPLE = re.compile(rf"(?! k) ?({'|'.join(sorted(MULTIPLES, key=len, reverse=True))})(?![a-zа-я克米瓦卡])", re.I)
_HEDGE = re.compile(r"(?: ?[^\W\d]+)?[$,%]* \(?or (?:maybe )?\$?")
_FORMULA = re.compile(r"[\\^√π!]|\b(?:pi|[einxyz])\b")
# What may stand beside a gold number: not "(5)" or "5-" for minus five, "2 million", or a fraction turned date.
_UNITS = re.compile(r"[\w\s$€£¥₹%°./+']*(?: \([^\W\d][\w\s./^]*\))?")
_MULTIPLE_AS_UNIT = re.compile(r"\b(?:k|thousand|[mb]illion)s?\b", re.IGNORECASE)
_FORMULA_BEFORE = re.compile(r"(?:\^\{?|\\sqrt ?\{?|sqrt\(|√|\d[,.:])$")
_FORMULA_AFTER = re.compile(r"\^|\s?(?:\\(?:sqrt|pi)|[√π])|[,.:]\d| ?[-+*×] ?\d| to \d")


def numeric(reply: str, gold: Gold, *, tolerance: float = 0.0, decimal: DecimalMark = ".") -> Score:
    """Compare the reply's final number with the gold one, by value: `$1,250.00` is 1250.

    The number is the one in the last `\\boxed{}`, unless a later "Answer:" gives another; else the one after the last
    "Answer:" or "the answer is"; else the last in the reply. `tolerance` is the largest error allowed, as a share
    of the gold answer. `decimal` is the reply's decimal mark; the gold answer's is always a point.
    """
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    golds = dict(map(_gold, accepted(gold)))
    found, unmarked = _final_number(spoken(reply), decimal)
    if found is None:
        return verdict(None, False, golds, "number")
    values = [_value(found)]
    if multiple := _MULTIPLE.match(found.string, found.end()):  # "million" may also be the unit that was asked for
        values.append(values[0] * MULTIPLES.get(multiple[1].lower(), 1))
    pairs = [(value, one) for one in golds.values() for value in values]
    right = any(value == one for value, one in pairs)
    if tolerance and not right:
        margin = Fraction(str(tolerance))
        right = any(abs(Fraction(value) - one) <= margin * abs(Fraction(one)) for value, one in pairs)
    return verdict(found[0].strip(), right, golds, "number", unmarked)


def _final_number(text: str, decimal: DecimalMark) -> tuple[re.Match[str] | None, bool]:
    """The reply's answer, and whether it is unmarked: only the last number in a longer text."""
    if not text or _BARE_INTEGER.fullmatch(text):
        return _NUMBER.match(text), False
    if contents := boxes(text):
        numbers = [_only_number(plain_numbers(box, decimal).rpartition("=")[2]) for box in contents]
        found = numbers[-1] if len({one and _value(one) for one in numbers}) == 1 else None
        label = label_after_box(text)
        later = list(_NUMBER.finditer(plain_numbers(label.line, decimal))) if label and label.firm else []
        if len(later) != 1 or (found and _value(found) == _value(later[0])):
            return found, False
    if label := last_label(text):
        if found := _in_labelled_sentence(SENTENCE_END.split(label.line, maxsplit=1)[0], decimal):
            return _unless_unclear(found), False
        if label.firm:  # the working above "Answer: none" is no answer
            text = label.rest
    return _last_number(text, decimal), len(text.split(maxsplit=1)) > 1


def _in_labelled_sentence(sentence: str, decimal: DecimalMark) -> re.Match[str] | None:
    if _BARE_INTEGER.fullmatch(bare := sentence.removesuffix(".")):
        return _NUMBER.match(bare)
    if _NUMBER.search(claim := _REASON.split(sentence)[0]):
        sentence = claim
    if found := _emphasised(sentence, decimal):
        return found
    sentence = _ASIDE.sub("", _DENIED.sub("", plain_numbers(sentence, decimal))).rpartition("=")[2]
    if (working := _SPELT_WORKING.match(sentence)) and _NUMBER.search(sentence, working.end()):
        sentence = sentence[working.end() :]
    if not (numbers := list(_NUMBER.finditer(sentence))):
        return None
    # "about 18, for 9 eggs" leads with its answer, where "she sells 9 eggs for $18" ends with it.
    lead = sentence[: numbers[0].start()]
    return numbers[0 if len(lead.split()) <= 1 and not _CIRCUMSTANCE.fullmatch(lead) else -1]


def _last_number(text: str, decimal: DecimalMark) -> re.Match[str] | None:
    """The number that a reply ends on. Only the words around it are normalised, however long the reply is."""
    if "**" in (tail := text[-_LONGEST_SENTENCE:]) or ")" in tail:
        closing = SENTENCE_END.split(tail.rpartition("\n")[2])[-1]
        if found := _emphasised(closing.rpartition("=")[2], decimal):
            return found
        if "(" in closing and _NUMBER.search(claim := _WORKING.sub("", closing)):
            text = text.removesuffix(closing) + claim
    if not (end := _end_of_last_digit(text)):
        return None
    earliest = max(0, end - _LONGEST_SENTENCE)
    start = max(earliest, text.rfind(" ", earliest, max(0, end - _CONTEXT)))  # never within a number
    found = last(_NUMBER.finditer(_DENIED.sub("", plain_numbers(text[start : end + _CONTEXT // 2], decimal))))
    return found and _unless_unclear(found)


def _end_of_last_digit(text: str) -> int:
    end = max(map(text.rfind, "0123456789")) + 1
    if not (after := text[end:]).isascii() and (other := re.search(r"[\d¼-¾⅐-⅞]", after[::-1])):
        return len(text) - other.start()
    return end


def _emphasised(sentence: str, decimal: DecimalMark) -> re.Match[str] | None:
    """The last number in bold, as in "She makes **$18** in 2 days"."""
    if "**" not in sentence or " or " in (sentence := plain_words(sentence)):
        return None
    for bold in reversed(re.findall(r"(?<= )(?<!not )\*\*([^*]+)\*\*", sentence)):
        if not bold[0].isalpha() and (found := _only_number(plain_numbers(bold, decimal))):  # "**Day 3**" is a name
            return found
    return None


def _unless_unclear(found: re.Match[str]) -> re.Match[str] | None:
    """A number is no answer if it is part of a formula, is denied, or is one of two that are offered."""
    text, start, end = found.string, found.start(), found.end()
    if _FORMULA_BEFORE.search(text[max(0, start - 10) : start]) or _FORMULA_AFTER.match(text, end):
        return None
    if _DENIED_AFTER.match(text, end):
        return None
    if "or " not in text:
        return found
    before = last(_NUMBER.finditer(text, max(0, start - _CONTEXT), start))
    for first, second in ((before, found), (found, _NUMBER.search(text, end, end + _CONTEXT))):
        if first and second and _HEDGE.fullmatch(text, first.end(), second.start()) and _value(first) != _value(second):
            return None
    return found


def _only_number(text: str) -> re.Match[str] | None:
    """The number in a text that holds nothing else but units."""
    found = _NUMBER.search(text)
    rest = text[: found.start()] + text[found.end() :] if found else ""
    return None if _FORMULA.search(rest) or re.search(r"\d", rest) else found


def _gold(text: str) -> tuple[str, Fraction | int]:
    """A gold number as it is written, and its value."""
    if _BARE_INTEGER.fullmatch(text):
        return text, int(text)
    # A data set in GSM8K's format holds a worked solution, and then the answer after "####".
    written = (boxed(text) or text.rpartition("####")[2]).strip()
    found = _only_number(plain_numbers(written))
    units = found.string[: found.start()] + " " + found.string[found.end() :] if found else ""
    if found is None or not _UNITS.fullmatch(units) or _MULTIPLE_AS_UNIT.search(units):
        raise GoldError(f"the gold answer {text!r:.80} is not one number, such as 1250, 1,250.5 or 3/4")
    return written, _value(found)


def _value(found: re.Match[str]) -> Fraction | int:
    if _BARE_INTEGER.fullmatch(whole := found[0].replace(",", "").removeprefix("$")):
        return int(whole)
    value = Fraction(found["digits"].replace(",", "")) * Fraction(10) ** int(found["exponent"] or 0)
    value = int(found["whole"] or 0) + value / int(found["divisor"] or 1)
    return -value if found["sign"] or found["late_sign"] else value
