"""Giving one spelling to what replies write in many: Unicode forms, digits, decimal marks and joining words.

Apart from `plain_forms`, these are slow on a long text. Graders apply them to the few words around an answer.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

from evalstream.graders.languages import MULTIPLES, UNSPACED, words

DecimalMark = Literal[".", ","]

_WORDS_IN_LATEX = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|rm|it)|mbox)\s*\{([^{}]*)\}")
_TYPOGRAPHY = dict(zip("‘’“”−٫٬", "''\"\"-.,", strict=True))
_ODD_FORM = re.compile(rf"[{''.join(_TYPOGRAPHY)}！-～]|[^\D0-9]")
_PUNCTUATION = str.maketrans({"。": ". ", "।": ". ", "、": ", ", "،": ", ", "؟": "?", "【": "[", "】": "]", "⁄": "/"})

# Hedges and denials are put into English, so that one set of rules reads them in every language.
_ENGLISH = {word: field.rstrip("_") for field in ("or_", "maybe", "not_") for word in words(field)}
_UNSPACED_WORD = re.compile("|".join(word for word in _ENGLISH if re.match(f"[{UNSPACED}]", word)))
_SPACED_WORD = re.compile(rf"(?<![^ (])(?:{'|'.join(map(re.escape, _ENGLISH))})(?= )")

_UNIT = "[百千万萬亿億백천만억]"
# Each row is a text that must be present for the pattern to match, the pattern, and its replacement.
_NUMBER_SPELLINGS: list[tuple[str, str, str | Callable[[re.Match[str]], str]]] = [
    ("–", r"(?<=\d) – (?=\d+ [a-z]+ )", "; "),  # a dash before an explanation
    ("–", "–", "-"),
    ("{,}", r"\{,\}", ","),
    *((mark, rf"(?<=\d){re.escape(mark)}(?=\d{{3}}(?!\d))", ",") for mark in (",\\!", "\\,", "_", "'")),
    (" ", r"[1-9](?<![\d.,/].)\d{0,2}(?: \d{3}(?![\d/-])){1,100}", lambda found: found[0].replace(" ", ",")),
    (",", r"[1-9](?<![\d.,].)\d?(?:,\d\d){1,9},\d{3}(?!\d)", lambda found: found[0].replace(",", "")),  # 1,14,200
    ("frac", r"\\[dt]?frac\s?(?:\{(-?\d+)\}|(\d))\s?(?:\{(\d+)\}|(\d))", r" \1\2/\3\4"),
    (" / ", r"(?<=\d) / (?=\d)", "/"),
    (":00", r"(?<=\d):00\b", ""),  # a whole hour
    ("-", r"-(?: (?=\d+/\d)|\*\*)", "-"),
    ("\\", r"\\(?:displaystyle|q?quad|approx)(?![a-z])|\^\{?\\circ\}?|\\[ ,;!()\[\]]", " "),
    *((mark, re.escape(mark), " ") for mark in ("**", "__", "`")),
    ("^", r"(?<=[a-zA-Z]) ?\^\{?[23]\}?", ""),  # the power of a unit, as in m^2
    ("\\", r"\\(?=[$%])", ""),
    (".", r"\.(?:(?<=[^\W\d]\.)(?=\d)|\.+)", ". "),
    ("  ", " {2,}", " "),
]
_RESPELLINGS = [(needed, re.compile(pattern), new) for needed, pattern, new in _NUMBER_SPELLINGS]
_COMPOUND = re.compile(rf"(?<![\d.,])\d{{1,4}}{_UNIT}(?:(?: ?\d{{1,4}})?{_UNIT}){{0,6}}(?:\d{{1,4}}(?![\d.,]\d))?")
_MARKED_NUMBER = re.compile(r"\d+(?:(?:[.,]|\{,\})\d+)+")
_WITH_DECIMAL_COMMA = re.compile(r"([1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,(\d+))?")


def plain_forms(text: str) -> str:
    """Use ASCII for full-width characters, curly quotes and any script's digits. `x²` does not become `x2`."""
    return text if text.isascii() else _ODD_FORM.sub(_plain_form, unicodedata.normalize("NFC", text))


def plain_words(text: str) -> str:
    """Also drop LaTeX's text commands, use ASCII punctuation, and say "or", "maybe" and "not" in English."""
    text = without_text_commands(text)
    if not text.isascii():
        text = re.sub("[²³¹⁰⁴-⁹⁻]+", r"^\g<0>", re.sub("[¼-¾⅐-⅞]", r" \g<0>", plain_forms(text)))
        text = _UNSPACED_WORD.sub(lambda found: f" {_ENGLISH[found[0]]} ", text)
        text = unicodedata.normalize("NFKC", text).translate(_PUNCTUATION).replace("−", "-").replace(" — ", " – ")
    return _SPACED_WORD.sub(lambda found: _ENGLISH[found[0]], text)


def plain_numbers(text: str, decimal: DecimalMark = ".") -> str:
    """Also write each number as `-1,250.5`, `3/4` or `1e-5`."""
    text = plain_words(text)
    if decimal == ",":
        text = with_decimal_points(re.sub(r"(?<=\d)(?: |\\,)(?=\d{3},\d)", "", text))
    for needed, pattern, replacement in _RESPELLINGS:
        if needed in text:
            text = pattern.sub(replacement, text)
    return text if text.isascii() else _COMPOUND.sub(_sum_of_units, text)


def with_decimal_points(text: str) -> str:
    """Rewrite `2,5` as 2.5 and `70.000` as 70000. What cannot have a decimal comma, such as `2.5`, stays."""

    def rewrite(found: re.Match[str]) -> str:
        parts = _WITH_DECIMAL_COMMA.fullmatch(found[0].replace("{,}", ","))
        return parts[1].replace(".", "") + (f".{parts[2]}" if parts[2] else "") if parts else found[0]

    return _MARKED_NUMBER.sub(rewrite, text)


def without_text_commands(latex: str) -> str:
    return _WORDS_IN_LATEX.sub(r" \1 ", latex) if "\\" in latex else latex


def _plain_form(found: re.Match[str]) -> str:
    character = found[0]
    if character.isdecimal():
        return str(int(character))
    return _TYPOGRAPHY.get(character) or unicodedata.normalize("NFKC", character)


def _sum_of_units(found: re.Match[str]) -> str:
    """Write `1万2千500` as 12500. With one unit, as in `7万`, the unit may be the one asked for, so it stays."""
    parts = re.findall(rf"(\d*)({_UNIT}|$)", found[0].replace(" ", ""))
    if sum(any(part) for part in parts) < 2:
        return found[0]
    terms: list[int] = []
    for digits, unit in parts:
        size, count = MULTIPLES.get(unit, 1), int(digits or 0)
        smaller = [term for term in terms if term < size]  # in 3千5百万, 万 multiplies all that is before it
        terms = [*(term for term in terms if term >= size), (count + sum(smaller)) * size]
    return str(sum(terms))
