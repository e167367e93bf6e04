"""Grading an answer that is one number."""

import re
import unicodedata
from fractions import Fraction

from evalstream.graders.answers import (
    Gold,
    GoldError,
    accepted,
    boxed,
    labelled,
    last,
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
_RESPELLINGS = [
    (re.compile(r"[−–]"), "-"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f'’])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"\\[dt]?frac\s?(?:\{(-?\d+)\}|(\d))\s?(?:\{(\d+)\}|(\d))"), r" \1\2/\3\4"),
    (re.compile(r"- (?=\d+/\d)"), "-"),
    (re.compile(r"\^\{?\\circ\}?|\\[ ,;!()\[\]]|\*\*|__|`"), " "),
    (re.compile(r"(?<=[a-zA-Z]) ?(?:\^\{?[23]\}?|[²³])"), ""),  # the power of a unit, as in m^2
    (re.compile(r"\\(?=[$%])"), ""),
    (re.compile(r"(?<=[^\W\d])\.(?=\d)|\.{2,}"), ". "),
]
_HEDGE = re.compile(r"[^\d.,;]{0,20}?,? ?\(?\b(?:or|to)\b(?: (?:maybe|possibly|perhaps))? *[-$€£¥₹]*\d|[-/]\$?\d")
_FORMULA = re.compile(r"[\\^√π!]|\bpi\b")
# What may stand beside a gold number: not "(5)" or "5-" for minus five, "2 million", or a fraction turned date.
_UNITS = re.compile(r"(?!.*\b(?:k|thousand|[mb]illion)\b)[\w\s$€£¥₹%°./+']*", re.IGNORECASE | re.DOTALL)
_CONTINUED = re.compile(r"\^|\s?(?:\\(?:sqrt|pi)|[√π])|,\d|\.\d| ?[-+*×] ?\d")


def numeric(reply: str, gold: Gold, *, tolerance: float = 0.0) -> Score:
    """Compare the reply's final number with the gold one, by value: `$1,250.00` is 1250.

    The number is the one in the last `\\boxed{}`, else the one after the last "Answer:" or "the answer is",
    else the last in the reply. `tolerance` is the largest error allowed, as a share of the gold answer.
    """
    golds = [_gold(text) for text in accepted(gold)]
    if (found := _final_number(spoken(reply))) is None:
        return verdict(None)
    value, margin = _value(found), Fraction(str(tolerance))
    return verdict(found[0].strip(), any(abs(value - one) <= margin * abs(one) for one in golds))


def _final_number(text: str) -> re.Match[str] | None:
    if (box := boxed(text)) is not None:
        return _only_number(_respelt(box).rpartition("=")[2])
    if (line := labelled(text)) is not None:
        sentence = re.split(r"(?<=[^\s.])\. ", _respelt(line), maxsplit=1)[0]
        found = _NUMBER.search(sentence, sentence.rfind("=") + 1 if "(" not in sentence else 0)
        if found:
            unclear = _HEDGE.match(sentence, found.end()) or _CONTINUED.match(sentence, found.end())
            return None if unclear else found
    return last(_NUMBER.finditer(_respelt(text)))


def _only_number(text: str) -> re.Match[str] | None:
    """The number in a text that holds nothing else but units."""
    found = _NUMBER.search(text)
    rest = text[: found.start()] + text[found.end() :] if found else ""
    return None if _FORMULA.search(rest) or re.search(r"\d", rest) else found


def _gold(text: str) -> Fraction:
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


def _value(found: re.Match[str]) -> Fraction:
    value = Fraction(found["digits"].replace(",", "")) * Fraction(10) ** int(found["exponent"] or 0)
    value = int(found["whole"] or 0) + value / int(found["divisor"] or 1)
    return -value if found["sign"] or found["late_sign"] else value
