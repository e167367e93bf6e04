"""Grading an answer that is the letter of a choice."""

import re
import string
from collections.abc import Sequence

from evalstream.graders.answers import (
    Gold,
    GoldError,
    accepted,
    boxed,
    labelled,
    spoken,
    verdict,
    without_text_commands,
)
from evalstream.score import Score

_DECORATION = re.compile(r"\\[()\[\]]|[*_`$\"“”{}]")
_OPENING = re.compile(r"(?:(?:option|choice|letter)\s+)?[(\[']?(?P<letter>[a-z])(?![\w-]|'\w)(?P<rest>.*)", re.I)
_SECOND_LETTER = re.compile(
    r"[)\]']?\s*(?:[,/&+;]\s*|\(?\s*(?=or|and))*(?:(?i:or|and|maybe|possibly|perhaps|option|choice)\s+){0,3}"
    r"[(\[]?(?:[A-Za-z](?=\s*(?:[)\].,/]|$|or\b|and\b))(?!\.\w)|[B-HJ-Z](?= is\b| too\b))"
)
_LATER_HEDGE = re.compile(r"\bor\s+(?:(?:maybe|possibly|perhaps|option)\s+)?(?:\(?[A-Z][).]|[A-Z]$)")
_REASON = re.compile(r"\s+(?:because|since|as|is|which)\b")


def multiple_choice(reply: str, gold: Gold, choices: Sequence[str] | None = None) -> Score:
    """The reply picks the gold letter: in its last `\\boxed{}`, after its last "Answer:", or on a line of its own.

    A reply that picks none, or several, is unparsed. Given the `choices`, lettered from A, a letter beyond them
    is unparsed too, and the full text of one counts as its letter.
    """
    letters = string.ascii_uppercase[: len(choices) if choices else None]
    golds = {_gold(text, letters) for text in accepted(gold)}
    text = spoken(reply)
    marked = boxed(text) or labelled(text)
    lines = [marked] if marked else [line for line in text.split("\n") if line.strip()]
    if not marked and len(lines) > 1:
        # The last line of a list of all the choices is no answer, so only a lone lettered line counts.
        picks = [(index, _pick(line, choices or (), marked=False)) for index, line in enumerate(lines)]
        lone = len({letter for _, letter in picks if letter}) == 1
        lines = [lines[index] for index, letter in picks if lone and letter and index in (0, len(lines) - 1)]
    letter = _pick(lines[-1], choices or (), marked=bool(marked)) if lines else None
    return verdict(letter if letter and letter in letters else None, letter in golds)


def _pick(line: str, choices: Sequence[str], marked: bool) -> str | None:
    line = _plain(line[:2000])
    texts = [_plain(str(choice)).casefold() for choice in choices]
    found = _OPENING.match(line)
    if found and not found["rest"].strip(")]'.: "):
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
    if re.match(r"[)\]]|[.:,](?!\w)|\s+[-–—(]", rest):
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
