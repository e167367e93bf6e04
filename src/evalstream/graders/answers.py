"""Finding the place in a reply where it gives its answer."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TypeVar

from evalstream.errors import EpisodeError
from evalstream.messages import Reply
from evalstream.score import Score

Gold = str | int | float | Sequence[str | int | float]
"""The right answer, or a list of answers that are all accepted."""

T = TypeVar("T")

_BOX_OR_BRACE = re.compile(r"\\(?:boxed|fbox)\s*\{|\\.|[{}]", re.DOTALL)
_LABEL = re.compile(
    r"\banswer[*_ \t]{0,8}(?:[:：]|is\b[*_ \t]{0,8}:?)(?:[*_]{1,3}(?=\s))?"
    r"|<answer>"
    r"|^[#*_ \t]{0,8}(?:final )?answer[*_ \t]{0,8}$"
    r"|^[ \t]{0,8}####(?=[ \t]{0,8}[-−$]{0,2}[\d.,/]{1,40}[ \t]{0,8}$)",  # GSM8K's mark, but not a Markdown heading
    re.IGNORECASE | re.MULTILINE,
)
_WORDS_IN_LATEX = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|rm|it)|mbox)\s*\{([^{}]*)\}")
_FIRST_LINE = re.compile(r"(?:\s|\\\[|\$\$)*(.*)")


class GoldError(EpisodeError):
    """The gold answer is not one that the grader can read. That is a fault of the data, so it is never a zero."""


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
    """What the last complete \\boxed{} holds."""
    found = None
    starts: list[int] = []  # of the open braces: where a box's contents begin, or 0 for any other
    for token in _BOX_OR_BRACE.finditer(text):
        if token[0] == "}":
            if starts and (start := starts.pop()):
                found = start, token.start()
        elif token[0] != "\\{" and token[0].endswith("{"):
            starts.append(0 if token[0] == "{" else token.end())
    return None if found is None else text[found[0] : found[1]].strip()


def labelled(text: str) -> str | None:
    """The rest of the line after the last "Answer:", "the answer is", "<answer>" or "####"."""
    if (label := last(_LABEL.finditer(text))) is None:
        return None
    line = _FIRST_LINE.match(text, label.end())
    return (line[1].partition("</answer>")[0].strip() or None) if line else None


def without_text_commands(latex: str) -> str:
    return _WORDS_IN_LATEX.sub(r" \1 ", latex)


def last(items: Iterable[T]) -> T | None:
    return next(iter(deque(items, maxlen=1)), None)


def verdict(answer: str | None, right: bool = False) -> Score:
    return Score(0.0, unparsed=True) if answer is None else Score(float(right), answer=answer)


def _as_text(gold: object) -> str:
    if isinstance(gold, float) and gold == gold:
        return format(Decimal(repr(float(gold))), "f").removesuffix(".0")
    if gold is None or isinstance(gold, float | dict | list):
        raise GoldError(f"the gold answer {gold!r:.80} is neither text nor a number")
    return str(gold)
