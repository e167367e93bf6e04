"""What every grader shares: reading the gold answer, finding the answer that a reply marks, and making the score.

Marks are sought from the reply's end with `str.rfind`, and patterns run only where one is found. So the working
before an answer costs almost nothing.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeVar

from evalstream.errors import EpisodeError
from evalstream.graders.languages import any_of, words
from evalstream.messages import text_of
from evalstream.reasoning import split_reasoning
from evalstream.score import Score

Gold = str | int | float | Sequence[str | int | float]
"""The right answer, or a list of answers that are all accepted."""

T = TypeVar("T")

SENTENCE_END = re.compile(r"\n|\.(?<=[^\s.]\.)\s+(?=\D)|[。।]")

_BOX_COMMANDS = ("\\boxed", "\\fbox")
_BOX_TOKENS = {"<|begin_of_box|>": "\\boxed{", "<|end_of_box|>": "}"}  # GLM's
_BOX = re.compile(r"\\[a-z]+\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BETWEEN_BOXES = re.compile(
    rf"(?:[\s$,;*、}}]|\\[()\[\], ]|\\q?quad|\\text\{{|\b\w(?:_\{{?\d\}}?)? ?=|{any_of('or_')}|{any_of('and_')})*+"
)

_GAP = r"[*_ \t\u00a0\u202f]{0,8}"
_AFTER_NOUN = (
    rf"(?:{_GAP}{any_of('qualifier')}){{0,2}}(?: \([^()\n]{{1,40}}\))?{_GAP}"
    rf"(?:[:：】]|(?P<verb>{any_of('verb')}){_GAP}[:：]?|(?P<heading>$))(?:[*_]{{1,3}}(?=\s))?"
)
# The ways to mark an answer: a word to search for in lower case, and the patterns that may match where it stands.
_NOUN = re.compile(rf"(?<![a-zà-я])(?:{'|'.join(words('answer'))}){_AFTER_NOUN}", re.I | re.M)
_LABELS = {noun: [_NOUN] for noun in words("answer")}
_LABELS["answer"] += [
    re.compile(r"(?<!\w)Answer [=-](?= )"),
    re.compile(rf"(?i:answers){_GAP}(?:(?P<verb>are)|:){_GAP}(?=:?\W{{0,8}}[A-Z]\b)[:*]*"),
    re.compile(r"(?<=<)answer>(?:(?P<enclosed>(?:(?!<answer>)[\s\S]){0,2000}?)</answer>)?", re.I),
    re.compile(
        r'(?:(?<=")|(?<="final[_ ]))answer"[ \t]{0,8}:[ \t]{0,8}'
        r'(?P<quote>")?(?P<enclosed>(?(quote)(?:[^"\\\n]|\\.){0,2000}(?=")|[\w.+-]{1,99}))',
        re.I,
    ),
]
_LABELS["option"] = _LABELS["choice"] = [
    re.compile(
        r"(?:(?<=correct )|(?<=right )|(?<=best ))(?:option|choice)(?=\W{1,8}(?:is\W{1,8})?(?-i:[A-Z])\b)"
        rf"{_GAP}(?::|(?P<verb>is){_GAP}:?)(?:[*_]{{1,3}}(?=\s))?",
        re.I,
    )
]
_LABELS["选"] = _LABELS["選"] = [re.compile(r"(?<=[故题題应應以此]).[:：]?(?=\W{0,3}[A-ZＡ-Ｚ])")]  # "hence choose C"
_LABELS["సమాధానం"].append(re.compile(r"\S+(?P<verb> )(?=[\d(A-Z$])"))  # Telugu has no "is"
_LABELS["####"] = [re.compile(r"(?<![^\s])####(?=[ \t]{0,8}[-−$]{0,2}[\d.,/]{1,40}[ \t]{0,8}$)", re.M)]  # GSM8K's
_ASCII_LABELS = [word for word in _LABELS if word.isascii()]
_BEFORE_HEADING = re.compile(r"^[^\w\n]{0,8}(?:final |最终)?\Z", re.I | re.M)
# "To check the answer:" and "the answer is correct" speak of an answer that was given before.
_REMARK_BEFORE = re.compile(
    r"\b(?:this|that|wrong|incorrect|other|(?:verify|check|confirm|explain|of)(?:ing)? (?:the|my|our))(?: final)? \Z",
    re.I,
)
_REMARK_AFTER = re.compile(
    r"\s*(?:(?:indeed|also|thus|therefore) )?(?:correct|right|consistent|reasonable|valid|verified|confirmed"
    r"|supported|based|derived|rounded|given|in|because|not|richtig|korrekt|correct[ae]|correta|corretta)\b"
    r"|正确|正しい",
    re.I,
)
_FIRST_LINE = re.compile(r"(?:\s|\\\[|\$\$|```\w*\n)*+(.{0,2000})")
_SHOWN_CHARACTERS = 60


class GoldError(EpisodeError):
    """The gold answer is not one that the grader can read. That is a fault of the data, so it is never a zero."""


class Label(NamedTuple):
    """A place where a reply says that its answer follows."""

    line: str
    rest: str
    """The line, and all of the reply after it."""
    firm: bool
    """It is a heading or a field, such as "Answer:", and not a phrase that any sentence might hold."""


def spoken(reply: str) -> str:
    """A reply without its reasoning."""
    text = split_reasoning(text_of(reply))[1]
    return (text.replace("\r\n", "\n") if "\r" in text else text).strip()


def accepted(gold: Gold) -> list[str]:
    """Each accepted answer, as text."""
    golds = list(gold) if isinstance(gold, (list, tuple)) else [gold]
    texts = [_as_text(one).strip() for one in golds]
    if not texts or not all(texts):
        raise GoldError("the gold answer is empty")
    return texts


def boxes(text: str) -> list[str]:
    """What the last box holds, after any that are listed with it, as in "\\boxed{2} and \\boxed{5}"."""
    text = _with_latex_boxes(text)
    found: list[str] = []
    next_start = 0
    for start, end, contents in _boxes_from_last(text):
        if found and not (end <= next_start < end + 40 and _BETWEEN_BOXES.fullmatch(text, end, next_start)):
            break
        found.append(contents)
        next_start = start
    return list(dict.fromkeys(reversed(found)))


def boxed(text: str) -> str | None:
    """What the last complete \\boxed{} holds. An empty one is only a mention of the format."""
    return next((contents for *_, contents in _boxes_from_last(_with_latex_boxes(text))), None)


def labelled(text: str) -> str | None:
    """The rest of the line after the last "Answer:", "the answer is", "<answer>" or "####"."""
    return (label.line or None) if (label := last_label(text)) else None


def last_label(text: str) -> Label | None:
    """The last label that gives an answer. A remark on an answer counts only where there is no other label."""
    remark = None
    for found in _labels_from_last(text):
        if not _is_remark(found):
            return _read_label(found, firm=not found.groupdict().get("verb"))
        remark = remark or found
    return _read_label(remark, firm=False) if remark else None


def label_after_box(text: str) -> Label | None:
    """The last label, if it comes after the last box, and so may take the box back."""
    return last_label(text[max(0, *map(text.rfind, (*_BOX_COMMANDS, *_BOX_TOKENS))) :])


def last(items: Iterable[T]) -> T | None:
    return next(iter(deque(items, maxlen=1)), None)


def verdict(
    answer: str | None, right: bool, golds: Iterable[str], sought: str = "answer", unmarked: bool = False
) -> Score:
    """The score for an answer that was read, or for None where no `sought` could be."""
    gold = " or ".join(golds)
    if answer is None:
        return Score(0.0, unparsed=True, gold=gold, reason=f"no single {sought} could be read from the reply")
    reason = f"the {f'last {sought}' if unmarked else 'answer'} {_shown(answer)} "
    reason += f"{'matches' if right else 'does not match'} {_shown(gold)}"
    return Score(float(right), answer=answer, gold=gold, reason=reason, unmarked=unmarked)


def _shown(text: str) -> str:
    return '"' + " ".join(text[:_SHOWN_CHARACTERS].split()) + ('…"' if len(text) > _SHOWN_CHARACTERS else '"')


def _with_latex_boxes(text: str) -> str:
    for token, latex in _BOX_TOKENS.items() if "|" in text else ():
        text = text.replace(token, latex)
    return text


def _from_last(text: str, sought: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each place where one of these words stands, and the word, from the last to the first."""
    places = {word: place for word in sought if word[0] in text and (place := text.rfind(word)) >= 0}
    while places:
        word = max(places, key=places.__getitem__)
        yield places[word], word
        if (place := text.rfind(word, 0, places.pop(word))) >= 0:
            places[word] = place


def _boxes_from_last(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and contents of each box that is closed and not empty."""
    limit = len(text)
    for start, _ in _from_last(text, _BOX_COMMANDS):
        if not (opening := _BOX.match(text, start)):
            continue
        depth = 1
        for brace in _BRACE.finditer(text, opening.end(), limit):
            depth += (brace[0] == "{") - (brace[0] == "}")
            if not depth:
                if contents := text[opening.end() : brace.start()].strip():
                    yield start, brace.end(), contents
                break
        else:
            limit = start  # no earlier box can close beyond one that stays open


def _labels_from_last(text: str) -> Iterator[re.Match[str]]:
    lower = text.replace("İ", "I").lower()  # the only letter whose lower case is longer, which would shift places
    for start, word in _from_last(lower, _ASCII_LABELS if text.isascii() else _LABELS):
        found = next(filter(None, (pattern.match(text, start) for pattern in _LABELS[word])), None)
        if found and (
            found.groupdict().get("heading") is None or _BEFORE_HEADING.search(text, max(0, start - 15), start)
        ):
            yield found


def _read_label(found: re.Match[str], firm: bool) -> Label:
    if (enclosed := found.groupdict().get("enclosed")) is not None:
        return Label(enclosed.strip(), enclosed, firm=True)
    line = _FIRST_LINE.match(found.string, found.end())
    assert line is not None
    return Label(line[1].partition("</answer>")[0].strip(), found.string[line.start(1) :], firm)


def _is_remark(label: re.Match[str]) -> bool:
    text, start = label.string, label.start()
    if _REMARK_BEFORE.search(text, max(0, start - 30), start):
        return True
    return bool(label.groupdict().get("verb") and _REMARK_AFTER.match(text, label.end()))


def _as_text(gold: object) -> str:
    if isinstance(gold, float) and gold == gold:
        return format(Decimal(repr(float(gold))), "f").removesuffix(".0")
    if gold is None or isinstance(gold, (float, dict, list)):
        raise GoldError(f"the gold answer {gold!r:.80} is neither text nor a number")
    return str(gold)
