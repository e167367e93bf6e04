"""Grading an answer that is a word or a phrase."""

import re
import unicodedata

from evalstream.graders.answers import (
    Gold,
    accepted,
    after_box,
    boxed,
    labelled,
    last,
    spoken,
    verdict,
    without_text_commands,
)
from evalstream.score import Score

_WRAPPERS = ("**", "**"), ("*", "*"), ("`", "`"), ('"', '"'), ("'", "'"), ("$", "$"), ("\\(", "\\)")
_BOLD_SENTENCE = re.compile(r"(?:\*\*)?([^*]+)\*\*\. (?!Or\b)")  # "**Paris**. It lies on the Seine."
_TYPOGRAPHY = str.maketrans("‘’“”−", "''\"\"-")
# Scripts from Thai on, such as Chinese, put no space between words, so any neighbour may touch them.
_LETTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\ud7ff]"


def exact(reply: str, gold: Gold, *, case_sensitive: bool = False) -> Score:
    """The whole reply, or the answer that it marks with `\\boxed{}` or "Answer:", is the gold answer.

    Spacing, a final full stop, and quotes or emphasis around the answer make no difference.
    """
    golds = {_folded(_bare(one), case_sensitive) for one in accepted(gold)}
    text = spoken(reply)
    if box := boxed(text):
        box, later = without_text_commands(box).replace("\\ ", " ").strip(), after_box(text)
        line = later if later and box.casefold() not in later.casefold() else box
    else:
        line = labelled(text) or text
    answer = _bare(line)
    bold = _BOLD_SENTENCE.match(line) if line != text else None
    for candidate in (answer, _bare(text), *([_bare(bold[1])] if bold else [])):
        if _folded(candidate, case_sensitive) in golds:
            return verdict(candidate, True)
    return verdict(answer or None)


def contains(reply: str, gold: Gold, *, case_sensitive: bool = False) -> Score:
    """The gold answer stands somewhere in the reply, and not as part of a longer word or number."""
    golds = accepted(gold)
    text = _folded(spoken(reply), case_sensitive)
    for one in golds:
        if re.search(_standing_alone(_folded(one, case_sensitive)), text):
            return verdict(one, True)
    return Score(0.0, unparsed=not text)


def regex(reply: str, gold: Gold, pattern: str | re.Pattern[str], *, case_sensitive: bool = False) -> Score:
    """The last match of `pattern` is the gold answer, compared as `exact` does.

    Where the pattern has groups, the answer is the first group that took part in the match.
    """
    golds = {_folded(_bare(one), case_sensitive) for one in accepted(gold)}
    if (found := last(re.finditer(pattern, spoken(reply)))) is None:
        return verdict(None)
    answer = _bare(next((group for group in found.groups() if group is not None), found[0]))
    return verdict(answer or None, _folded(answer, case_sensitive) in golds)


def _bare(text: str) -> str:
    text = text.translate(_TYPOGRAPHY).strip()
    for _ in range(4):  # as deep as wrappers are nested in practice
        if text.count("**") == 1:  # the emphasis began before the label
            text = text.removesuffix("**") or text
        text = text.removesuffix(".").removesuffix("。").rstrip() or text
        for opening, closing in _WRAPPERS:
            if text.startswith(opening) and text.endswith(closing):
                text = text[len(opening) : -len(closing)].strip() or text
    return text


def _folded(text: str, case_sensitive: bool) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).split())
    return text if case_sensitive else text.casefold()


def _standing_alone(gold: str) -> str:
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, gold[0]) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, gold[-1]) else ""
    if gold[0].isdigit():
        before += r"(?<!\d[.,])(?<!(?<!\w)-)"
    if gold[-1].isdigit():
        after += r"(?![.,]\d)"
    return before + re.escape(gold) + after
