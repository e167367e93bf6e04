"""Grading an answer that is a word or a phrase."""

import re
import string
from collections import Counter

from evalstream.graders.answers import Gold, accepted, boxes, label_after_box, labelled, last, spoken, verdict
from evalstream.graders.languages import UNSPACED, any_of
from evalstream.graders.normalise import plain_forms, without_text_commands
from evalstream.score import Score

_WRAPPERS = ("**", "**"), ("*", "*"), ("`", "`"), ('"', '"'), ("'", "'"), ("$", "$"), ("\\(", "\\)")
_BOLD_SENTENCE = re.compile(r"(?:\*\*)?([^*]+)\*\*\. (?!Or\b)")  # "**Paris**. It lies on the Seine."
_LETTER = rf"[^\W_{UNSPACED}]"
_ENDING = re.compile(rf" ?{any_of('ending')}$")
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_YES_OR_NO = re.compile(rf"[*_]*({'|'.join(_OPPOSITES)})[*_]*(?:[,.!;:]\s| ?[–—]| - |\n| (?=because|since))", re.I)
_COURTESY = re.compile(r"\s*(?:i(?: can| will|'ll|'d| am happy|'m happy)|let me|let's)\b")  # "Yes, I can help."
_DOUBT = re.compile(
    r"\b(?:maybe|perhaps|possibly|depends|wait|unsure|or not|not sure|not know|but actually|on second thoughts?"
    r"|i was wrong)\b|n't know|\?"
)


def exact(reply: str, gold: Gold, *, case_sensitive: bool = False) -> Score:
    """The whole reply, or the answer that it marks with `\\boxed{}` or "Answer:", is the gold answer.

    Spacing, a final full stop, and quotes or emphasis around the answer make no difference. A yes or no, or a true
    or false, may be followed by its explanation.
    """
    golds = accepted(gold)
    wanted = {_folded(_bare(one), case_sensitive) for one in golds}
    text = spoken(reply)
    line = _marked(text) or text
    answer = _bare(line)
    readings = [answer]
    if line != text:
        bold = _BOLD_SENTENCE.match(line)
        readings += [_bare(text), _bare(_ENDING.sub("", answer)), _bare(bold[1]) if bold else answer]
    if all(one.casefold() in _OPPOSITES for one in wanted) and (word := _yes_or_no(line)):
        readings.append(answer := word)
    longest = 4 * max(map(len, wanted)) + 200  # no spacing makes up for more, so a long reply need not be folded
    for reading in readings:
        if len(reading) <= longest and _folded(reading, case_sensitive) in wanted:
            return verdict(reading, True, golds)
    return verdict(answer or None, False, golds)


def contains(reply: str, gold: Gold, *, case_sensitive: bool = False) -> Score:
    """The gold answer stands somewhere in the reply, and not as part of a longer word or number."""
    golds = accepted(gold)
    text = _folded(spoken(reply), case_sensitive)
    for one in golds:
        if (wanted := _folded(one, case_sensitive)) in text and re.search(_standing_alone(wanted), text):
            return verdict(one, True, golds)
    return Score(0.0, unparsed=not text, gold=" or ".join(golds), reason="the reply does not contain the gold answer")


def regex(reply: str, gold: Gold, pattern: str | re.Pattern[str], *, case_sensitive: bool = False) -> Score:
    """The last match of `pattern` is the gold answer, compared as `exact` does.

    Where the pattern has groups, the answer is the first group that took part in the match.
    """
    golds = accepted(gold)
    if (found := last(re.finditer(pattern, spoken(reply)))) is None:
        return verdict(None, False, golds, "match of the pattern")
    answer = _bare(next((group for group in found.groups() if group is not None), found[0]))
    right = _folded(answer, case_sensitive) in {_folded(_bare(one), case_sensitive) for one in golds}
    return verdict(answer or None, right, golds)


def f1(reply: str, gold: Gold) -> Score:
    """The F1 of the words that the marked answer, or the whole reply, shares with the best gold answer.

    As in SQuAD, letter case, ASCII punctuation and the articles a, an and the do not count.
    """
    golds, text = accepted(gold), spoken(reply)
    answer = _bare(_marked(text) or text)
    if not answer:
        return verdict(None, False, golds)
    words, best = _words(answer), 0.0
    for wanted in map(_words, golds):
        shared, total = (Counter(words) & Counter(wanted)).total(), len(words) + len(wanted)
        best = max(best, 2 * shared / total if total else 1.0)
    metrics = {"exact_match": float(words in map(_words, golds))}
    reason = f"its words overlap with the gold answer's by an F1 of {best:.2f}"
    return Score(best, metrics=metrics, answer=answer[:200], gold=" or ".join(golds), reason=reason)


def _words(text: str) -> list[str]:
    bare = plain_forms(text).lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(?:a|an|the)\b", " ", bare).split()


def _marked(text: str) -> str | None:
    if not (found := boxes(text)):
        return labelled(text)
    box, later = without_text_commands(", ".join(found)).replace("\\ ", " ").strip(), label_after_box(text)
    return later.line if later and later.firm and later.line and box.casefold() not in later.line.casefold() else box


def _yes_or_no(text: str) -> str | None:
    """The word that opens "No, penguins cannot fly", unless what follows doubts it or gives the opposite too."""
    if not (found := _YES_OR_NO.match(text)):
        return None
    rest, opposite = text[found.end() :].casefold(), _OPPOSITES[found[1].casefold()]
    # Within a phrase, as in "it has no wings", the opposite word is not an answer. In "yes it can", it is.
    both = re.search(rf"\b{opposite}\b(?! (?!if|in|for|when|and|or|(?:it|they|he|she|we|you)\b)\w)", rest)
    denied = re.search(rf"(?:\bnot|n't) {found[1].casefold()}\b(?! \w)", rest)
    return None if both or denied or _DOUBT.search(rest) or _COURTESY.match(rest) else found[1]


def _bare(text: str) -> str:
    text = plain_forms(text).strip()
    for _ in range(4):  # as deep as wrappers are nested in practice
        if text.count("**") == 1:  # the emphasis began before the label
            text = text.removesuffix("**") or text
        text = text.removesuffix(".").removesuffix("。").removesuffix("।").rstrip() or text
        for opening, closing in _WRAPPERS:
            if text.startswith(opening) and text.endswith(closing):
                text = text[len(opening) : -len(closing)].strip() or text
    return text


def _folded(text: str, case_sensitive: bool) -> str:
    text = " ".join(plain_forms(text).split())
    return text if case_sensitive else text.casefold()


def _standing_alone(gold: str) -> str:
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, gold[0]) else ""
    after = rf"(?!{_LETTER})" if re.match(_LETTER, gold[-1]) else ""
    if gold[0].isdigit():
        before += r"(?<!\d[.,])(?<!(?<!\w)-)"
    if gold[-1].isdigit():
        after += r"(?![.,]\d)"
    return before + re.escape(gold) + after
