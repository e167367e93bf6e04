"""Grading an answer that is one number."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

from evalstream.graders.answers import (
    Gold,
    GoldError,
    accepted,
    after_box,
    boxed,
    last,
    last_label,
    spoken,
    verdict,
    without_text_commands,
)
from evalstream.score import Score

# Every repetition is bounded, so that a reply of a million digits costs neither time nor memory.
_NUMBER = re.compile(
    r"""
    (?P<sign>(?<![\w)\]}%-])-)? [$€£¥₹]? (?<![\d.]) (?P<late_sign>(?<=[$€£¥₹])-)?
    (?:(?P<whole>\d{1,3})\ (?=\d{1,3}/\d))?
    (?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,100}(?!\d)|\d{1,1000})(?:\.\d{1,1000})?|(?<![^\W\d])\.\d{1,1000})
    (?:(?:e|\ ?(?:×|x|\*|\\times|\\cdot)\ ?10\^\{?)(?P<exponent>[-+]?\d{1,3})\}?|/(?P<divisor>[1-9]\d{0,99}))?
    (?!\d)
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_RESPELLINGS: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (re.compile(r"(?<=\d) [–—] (?=\d+ [a-z]+ )"), "; "),  # a dash before an explanation
    (re.compile(r"[−–]"), "-"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[_\u00a0\u2009\u202f'’])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"(?<![\d.,/])[1-9]\d{0,2}(?: \d{3}(?![\d/-])){1,100}"), lambda found: found[0].replace(" ", ",")),
    (re.compile(r"\\[dt]?frac\s?(?:\{(-?\d+)\}|(\d))\s?(?:\{(\d+)\}|(\d))"), r" \1\2/\3\4"),
    (re.compile(r"(?<=\d) / (?=\d)"), "/"),
    (re.compile(r"(?<=\d):00\b"), ""),  # a whole hour
    (re.compile(r"\\(?:displaystyle|q?quad|approx)(?![a-z])"), " "),
    (re.compile(r"-(?: (?=\d+/\d)|\*\*)"), "-"),
    (re.compile(r"\^\{?\\circ\}?|\\[ ,;!()\[\]]|\*\*|__|`"), " "),
    (re.compile(r"(?<=[a-zA-Z]) ?(?:\^\{?[23]\}?|[²³])"), ""),  # the power of a unit, as in m^2
    (re.compile(r"\\(?=[$%])"), ""),
    (re.compile(r"(?<=[^\W\d])\.(?=\d)|\.{2,}"), ". "),
]
_LONGEST_SENTENCE = 2000
_BARE_INTEGER = re.compile(r"-?[0-9]{1,18}")  # most gold answers are, and need none of the reading below
_ASIDE = re.compile(r"(?<=[\w%]) \([^()]*\)")
_WORKING = re.compile(r" \([^()=\d]*\d[\d.,]* [^()=\d]+\d[^()=]*\)")  # as in "$18 (9 eggs at $2)"
_DENIED = re.compile(r"\bnot [$€£¥₹]?-?\d[\d,./]*")
_REASON = re.compile(r"\b(?:because|since)\b")
_CIRCUMSTANCE = re.compile(r"\W*(?:after|in|for|the|with|if|at|on|by|from|all|when)\W*", re.IGNORECASE)
_MULTIPLE = re.compile(r"k\b| (?:thousand|[mb]illion)\b", re.IGNORECASE)
_MULTIPLES = {"k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_HEDGE = re.compile(r"(?: [a-z]+)?[$,]* \(?or (?:(?:maybe|possibly|perhaps) )?\$?")
_FORMULA = re.compile(r"[\\^√π!]|\b(?:pi|[einxyz])\b")
# What may stand beside a gold number: not "(5)" or "5-" for minus five, "2 million", or a fraction turned date.
_UNITS = re.compile(r"(?!.*\b(?:k|thousand|[mb]illion)\b)[\w\s$€£¥₹%°./+']*", re.IGNORECASE | re.DOTALL)
_FORMULA_BEFORE = re.compile(r"(?:\^\{?|\\sqrt ?\{?|sqrt\(|√|\d[,.:])$")
_FORMULA_AFTER = re.compile(r"\^|\s?(?:\\(?:sqrt|pi)|[√π])|[,.:]\d| ?[-+*×] ?\d| to \d")


def numeric(reply: str, gold: Gold, *, tolerance: float = 0.0) -> Score:
    """Compare the reply's final number with the gold one, by value: `$1,250.00` is 1250.

    The number is the one in the last `\\boxed{}`, unless a later "Answer:" gives another; else the one after the last
    "Answer:" or "the answer is"; else the last in the reply. `tolerance` is the largest error allowed, as a share
    of the gold answer.
    """
    golds = [_gold(text) for text in accepted(gold)]
    if (found := _final_number(spoken(reply))) is None:
        return verdict(None)
    values = [_value(found)]
    if multiple := _MULTIPLE.match(found.string, found.end()):  # "million" may also be the unit that was asked for
        values.append(values[0] * _MULTIPLES.get(multiple[0].strip().lower(), 1))
    if not tolerance:
        return verdict(found[0].strip(), any(value in golds for value in values))
    margin = Fraction(str(tolerance))
    near = (abs(Fraction(value) - one) <= margin * abs(Fraction(one)) for one in golds for value in values)
    return verdict(found[0].strip(), any(near))


def _final_number(text: str) -> re.Match[str] | None:
    if not text or _BARE_INTEGER.fullmatch(text):
        return _NUMBER.match(text)
    if box := boxed(text):
        found = _only_number(_respelt(box).rpartition("=")[2])
        later = _NUMBER.finditer(_respelt((after_box(text) or "")[:_LONGEST_SENTENCE]))
        if len(values := list(map(_value, later))) != 1 or (found and _value(found) in values):
            return found
    if label := last_label(text):
        sentence = re.split(r"(?<=[^\s.])\.\s+(?=\D)", label.line[:_LONGEST_SENTENCE], maxsplit=1)[0]
        if _NUMBER.search(claim := _REASON.split(sentence)[0]):
            sentence = claim
        if found := _emphasised(sentence):
            return found
        sentence = _ASIDE.sub("", _DENIED.sub("", _respelt(sentence))).rpartition("=")[2]
        if numbers := list(_NUMBER.finditer(sentence)):
            # "about 18, for 9 eggs" leads with its answer, where "she sells 9 eggs for $18" ends with it.
            lead = sentence[: numbers[0].start()]
            return _unless_unclear(numbers[0 if len(lead.split()) <= 1 and not _CIRCUMSTANCE.fullmatch(lead) else -1])
        if label.firm:  # the working above "Answer: none" is no answer
            text = label.rest
    closing = re.split(r"\n|(?<=[^\s.])\.\s+(?=\D)", text[-_LONGEST_SENTENCE:])[-1]
    if found := _emphasised(closing.rpartition("=")[2]):
        return found
    if "(" in closing and _NUMBER.search(claim := _WORKING.sub("", closing)):
        text = text.removesuffix(closing) + claim
    found = last(_NUMBER.finditer(_DENIED.sub("", _respelt(text))))
    return found and _unless_unclear(found)


def _emphasised(sentence: str) -> re.Match[str] | None:
    """The last number in bold, as in "She makes **$18** in 2 days"."""
    for bold in reversed(re.findall(r"(?<= )(?<!not )\*\*([^*]+)\*\*", sentence) if " or " not in sentence else []):
        if not bold[0].isalpha() and (found := _only_number(_respelt(bold))):  # "**Day 3**" is a name
            return found
    return None


def _unless_unclear(found: re.Match[str]) -> re.Match[str] | None:
    """A number is no answer if it is part of a formula, or one of two that are offered."""
    text, start, end = found.string, found.start(), found.end()
    if _FORMULA_BEFORE.search(text[max(0, start - 10) : start]) or _FORMULA_AFTER.match(text, end):
        return None
    before = last(_NUMBER.finditer(text, max(0, start - 60), start))
    for first, second in ((before, found), (found, _NUMBER.search(text, end, end + 60))):
        if first and second and _HEDGE.fullmatch(text, first.end(), second.start()) and _value(first) != _value(second):
            return None
    return found


def _only_number(text: str) -> re.Match[str] | None:
    """The number in a text that holds nothing else but units."""
    found = _NUMBER.search(text)
    rest = text[: found.start()] + text[found.end() :] if found else ""
    return None if _FORMULA.search(rest) or re.search(r"\d", rest) else found


def _gold(text: str) -> Fraction | int:
    if _BARE_INTEGER.fullmatch(text):
        return int(text)
    # A data set in GSM8K's format holds a worked solution, and then the answer after "####".
    found = _only_number(_respelt(boxed(text) or text.rpartition("####")[2]))
    if found is None or not _UNITS.fullmatch(found.string[: found.start()] + " " + found.string[found.end() :]):
        raise GoldError(f"the gold answer {text!r:.80} is not one number, such as 1250, 1,250.5 or 3/4")
    return _value(found)


def _respelt(text: str) -> str:
    text = without_text_commands(text)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if not text.isascii():
        text = re.sub(r"[¼-¾⅐-⅞]", r" \g<0>", text)
        text = unicodedata.normalize("NFKC", re.sub("[²³¹⁰⁴-⁹]+", r"^\g<0>", text)).replace("⁄", "/")
    return re.sub(" {2,}", " ", text)


def _value(found: re.Match[str]) -> Fraction | int:
    if _BARE_INTEGER.fullmatch(found[0]):
        return int(found[0])
    value = Fraction(found["digits"].replace(",", "")) * Fraction(10) ** int(found["exponent"] or 0)
    value = int(found["whole"] or 0) + value / int(found["divisor"] or 1)
    return -value if found["sign"] or found["late_sign"] else value
