"""Grading an answer that is the letter of a choice."""

import re
import string
from collections.abc import Sequence

from evalstream.graders.answers import (
    Gold,
    GoldError,
    accepted,
    after_box,
    boxed,
    last_label,
    spoken,
    verdict,
    without_text_commands,
)
from evalstream.score import Score

_DECORATION = re.compile(r"\\[()\[\]]|[*_`$\"“”{}]")
_OPENING = re.compile(r"(?:(?:option|choice|letter)\s+)?[(\['<]?(?P<letter>[a-z])(?![\w+#-]|'\w)(?P<rest>.*)", re.I)
_SECOND_LETTER = re.compile(
    r"[)\]']?\s*(?:[,/&+;]\s*|\(?\s*(?=or|and))*(?:(?i:or|and|maybe|possibly|perhaps|option|choice)\s+){0,3}"
    r"[(\[]?(?:[A-Za-z](?=\s*(?:[)\].,/]|$|or\b|and\b))(?!\.\w)|[B-HJ-Z](?= is\b| too\b))"
)
_LATER_HEDGE = re.compile(r"\bor\s+(?:(?:maybe|possibly|perhaps|option)\s+)?(?:\(?[A-Z][).]|[A-Z]$)")
_ENDORSED = re.compile(r"[)\]]? is (?:the )?(?:correct|right|best)\b")
_REJECTED = re.compile(r"\bis (?:wrong|incorrect|not (?:correct|right))\b")
_REASON = re.compile(r"\s+(?:because|since|as|is|which)\b")


def multiple_choice(reply: str, gold: Gold, choices: Sequence[str] | None = None) -> Score:
    """The reply picks the gold letter: in its last `\\boxed{}`, after its last "Answer:", or on a line of its own.

    A reply that picks none, or several, is unparsed. Given the `choices`, lettered from A, a letter beyond them
    is unparsed too, and the full text of one counts as its letter.
    """
    letters = string.ascii_uppercase[: len(choices) if choices else None]
    golds = {_gold(text, letters) for text in accepted(gold)}
    text = spoken(reply)
    marked = _marked(text, choices or ())
    lines = [marked] if marked else [line for line in text.split("\n") if line.strip()]
    if not marked and len(lines) > 1:
        # The last line of a list of all the choices is no answer, so only a lone lettered line counts.
        picks = [(index, _pick(line, choices or (), marked=False)) for index, line in enumerate(lines)]
        lone = len({letter for _, letter in picks if letter}) == 1
        lines = [lines[index] for index, letter in picks if lone and letter and index in (0, len(lines) - 1)]
    letter = _pick(lines[-1], choices or (), marked=bool(marked)) if lines else None
    return verdict(letter if letter and letter in letters else None, letter in golds)


def _marked(text: str, choices: Sequence[str]) -> str | None:
    if box := boxed(text):
        later = after_box(text)
        return later if later and _pick(later, choices, marked=True) else box
    if (label := last_label(text)) is None:
        return None
    # "Answer:" above a list of the choices does not pick the first of them.
    opening = [_plain(line[:2000]) for line in label.rest.split("\n", 2)[:2]]
    is_list = [line.lstrip("(")[:2].replace(")", ".") for line in opening] == ["A.", "B."]
    return None if is_list and f"\n{label.line}" in text else label.line.partition("\n")[0]


def _pick(line: str, choices: Sequence[str], marked: bool) -> str | None:
    line = _plain(line[:2000])
    texts = [_plain(str(choice)).casefold() for choice in choices]
    found = _OPENING.match(line)
    if found and not re.search(r"[\w?]", found["rest"]):
        return found["letter"].upper()
    if texts.count(line.casefold()) == 1:
        return string.ascii_uppercase[texts.index(line.casefold()) % 26]
    if not found:
        return None
    letter, rest = found["letter"].upper(), found["rest"]
    if texts[ord(letter) - ord("A") :][:1] == [rest.lstrip(")].:- ").casefold()]:
        return letter
    if _SECOND_LETTER.match(rest) or _LATER_HEDGE.search(rest):
        return None
    if not marked and _REJECTED.search(rest.lstrip(")].: ").partition(". ")[0]):
        return None
    if _ENDORSED.match(rest) or re.match(r"[)\]]|[.:,](?!\w)|\s+[-–—(]", rest):
        return letter
    # "A" and "I" also begin sentences.
    is_word = letter in "AI" and not _REASON.match(rest)
    return letter if marked and found["letter"].isupper() and not is_word else None


def _plain(text: str) -> str:
    return " ".join(_DECORATION.sub("", without_text_commands(text)).split()).removesuffix(".")


def _gold(text: str, letters: str) -> str:
    letter = text.strip("()[]. ").upper()
    if len(letter) != 1 or letter not in letters:
        raise GoldError(f"the gold answer {text!r:.80} is not a letter from A to {letters[-1]}")
    return letter
