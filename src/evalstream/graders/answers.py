"""Finding the place in a reply where it gives its answer."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeVar

from evalstream.errors import EpisodeError
from evalstream.messages import Reply
from evalstream.score import Score

Gold = str | int | float | Sequence[str | int | float]
"""The right answer, or a list of answers that are all accepted."""

T = TypeVar("T")

_BOX_OR_BRACE = re.compile(r"\\(?:boxed|fbox)\s*\{|\\.|[{}]", re.DOTALL)
_LABEL = re.compile(
    r"(?:\banswer|答案|\b(?:correct|right|best) (?:option|choice)(?=\W{1,8}(?:is\W{1,8})?(?-i:[A-Z])\b))[*_ \t]{0,8}"
    r"(?:[:：]|(?-i:(?<=Answer ))[=-](?= )|(?P<verb>(?:to th(?:e|is) (?:question|problem) )?(?:is|would be)\b|是)"
    r"[*_ \t]{0,8}:?)(?:[*_]{1,3}(?=\s))?"
    r'|"(?:final[_ ])?answer"[ \t]{0,8}:[ \t]{0,8}(?:"(?P<string>(?:[^"\\\n]|\\.){0,2000})"|(?P<value>[\w.+-]{1,99}))'
    r"|<answer>(?:(?P<tagged>(?:(?!<answer>)[\s\S]){0,2000}?)</answer>)?"
    r"|^[^\w\n]{0,8}(?:final )?answer[*_ \t]{0,8}$"
    r"|^[ \t]{0,8}####(?=[ \t]{0,8}[-−$]{0,2}[\d.,/]{1,40}[ \t]{0,8}$)",  # GSM8K's mark, but not a Markdown heading
    re.IGNORECASE | re.MULTILINE,
)
# "To check the answer:" and "the answer is correct" speak of an answer that was given before.
_REMARK_BEFORE = re.compile(
    r"\b(?:this|that|(?:verify|check|confirm|explain|of)(?:ing)? (?:the|my|our))(?: final)? $", re.IGNORECASE
)
_REMARK_AFTER = re.compile(
    r"\s*(?:(?:indeed|also|thus|therefore) )?(?:correct|right|consistent|reasonable|valid|verified|confirmed"
    r"|supported|based|derived|rounded|given|in|because|not)\b",
    re.IGNORECASE,
)
_WORDS_IN_LATEX = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|rm|it)|mbox)\s*\{([^{}]*)\}")
_FIRST_LINE = re.compile(r"(?:\s|\\\[|\$\$|```\w*\n)*(.*)")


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
    return Reply({"content": reply}).text.replace("\r\n", "\n").strip()


def accepted(gold: Gold) -> list[str]:
    """Each accepted answer, as text."""
    golds = list(gold) if isinstance(gold, list | tuple) else [gold]
    texts = [_as_text(one).strip() for one in golds]
    if not texts or not all(texts):
        raise GoldError("the gold answer is empty")
    return texts


def boxed(text: str) -> str | None:
    """What the last complete \\boxed{} holds. An empty one is only a mention of the format."""
    found = None
    starts: list[int] = []  # of the open braces: where a box's contents begin, or 0 for any other
    for token in _BOX_OR_BRACE.finditer(text):
        if token[0] == "}":
            start = starts.pop() if starts else 0
            if start and start > (found or (0,))[0] and text[start : token.start()].strip():
                found = start, token.start()
        elif token[0] != "\\{" and token[0].endswith("{"):
            starts.append(0 if token[0] == "{" else token.end())
    return None if found is None else text[found[0] : found[1]].strip()


def labelled(text: str) -> str | None:
    """The rest of the line after the last "Answer:", "the answer is", "<answer>" or "####"."""
    return (label.line or None) if (label := last_label(text)) else None


def last_label(text: str) -> Label | None:
    labels = list(_LABEL.finditer(text))
    if not labels:
        return None
    found = next((label for label in reversed(labels) if not _is_remark(label)), labels[-1])
    if (enclosed := found["string"] or found["value"] or found["tagged"]) is not None:
        return Label(enclosed.strip(), enclosed, firm=True)
    line = _FIRST_LINE.match(text, found.end())
    assert line is not None
    firm = not (found["verb"] or _is_remark(found))
    return Label(line[1].partition("</answer>")[0].strip(), text[line.start(1) :], firm)


def after_box(text: str) -> str | None:
    """The line of an "Answer:" that comes after the last box, and so may take it back."""
    label = last_label(text[max(text.rfind("\\boxed"), text.rfind("\\fbox"), 0) :])
    return label.line if label and label.firm else None


def without_text_commands(latex: str) -> str:
    return _WORDS_IN_LATEX.sub(r" \1 ", latex)


def last(items: Iterable[T]) -> T | None:
    return next(iter(deque(items, maxlen=1)), None)


def verdict(answer: str | None, right: bool = False) -> Score:
    return Score(0.0, unparsed=True) if answer is None else Score(float(right), answer=answer)


def _is_remark(label: re.Match[str]) -> bool:
    text, start = label.string, label.start()
    if label[0][0].isalpha() and _REMARK_BEFORE.search(text, max(0, start - 30), start):
        return True
    return bool(label["verb"] and _REMARK_AFTER.match(text, label.end()))


def _as_text(gold: object) -> str:
    if isinstance(gold, float) and gold == gold:
        return format(Decimal(repr(float(gold))), "f").removesuffix(".0")
    if gold is None or isinstance(gold, float | dict | list):
        raise GoldError(f"the gold answer {gold!r:.80} is neither text nor a number")
    return str(gold)
