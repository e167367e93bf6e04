"""A row's choices, in the layouts that data sets use, and which of them its gold answer names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalstream.data import Row, as_text
from evalstream.tasksets.dataset.cells import LETTERS, AnswerFormat, literal, read_golds

# What the parts of a choice are called where it is an object, or where each part is a list in one object.
_TEXT_KEYS = ("text", "content", "value", "choice", "option", "choices", "options")
_LABEL_KEYS = ("label", "key", "id", "letter")
_SCORE_KEYS = ("correct", "is_correct", "score", "labels")
# "(A)tin", "A) tin" or "A. tin", but not "A.D. 79".
_LETTERED = re.compile(r"(?:[(\[（]([A-Za-z])[)\]）][.:]?|([A-Za-z])(?:[):：、．]|\.(?![A-Z]\.)))\s*(\S.*)", re.S)
_LIST_OF_LETTERS = re.compile(r"[\s,;&|/()]+(?:and\s+)?")


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    labels: list[str] = field(default_factory=list)
    """What the row itself calls each choice, such as "1". The prompt always letters them from A."""
    best: list[int] = field(default_factory=list)
    """The places of the right ones, where the row gives each choice a score."""
    as_written: list[str] = field(default_factory=list)
    """The texts with the letters that they came with, if they did."""


def read_choices(row: Row, columns: str | Sequence[str], has_answer: bool) -> Choices:
    """`has_answer` says that another column names the right one, so that {"A": 1, "B": 0} holds no scores."""
    if isinstance(columns, str):
        cells, labels, scores = _parts(row, columns, has_answer)
    else:
        cells, labels, scores = [row[column] for column in columns], [], []
    texts = _checked_texts(row, cells)
    top = max(scores) if scores and all(isinstance(score, int | float) for score in scores) else 0
    best = [place for place, score in enumerate(scores) if score == top] if top > 0 else []
    return Choices(texts, [as_text(label).strip() for label in labels[: len(texts)]], best)


def read_choices_as_written(row: Row, columns: str | Sequence[str]) -> Choices:
    """Each item of the list as text, whatever it holds. Runs that began with such prompts go on with them."""
    cells = _value(row, columns) if isinstance(columns, str) else [row[column] for column in columns]
    return Choices(_checked_texts(row, cells if isinstance(cells, list) else []))


def without_letters(choices: Choices) -> Choices:
    """Take off the letters that the texts came with, if each has the one for its place."""
    found = [one for text in choices.texts if (one := _LETTERED.fullmatch(text))]
    if "".join(one[1] or one[2] for one in found).upper() != LETTERS[: len(choices.texts)]:
        return choices
    labels = choices.labels or list(LETTERS[: len(found)])
    return Choices([one[3] for one in found], labels, choices.best, choices.texts)


def lettered(texts: Sequence[str]) -> str:
    return "\n".join(map("{}. {}".format, LETTERS, texts))


def read_selection(row: Row, column: str, choices: Choices) -> list[str]:
    """The gold answers of a select-all question: a list, or one text such as "A, C", "AC" or "0; 2"."""
    golds = read_golds(row, column)
    if len(golds) > 1 or golds[0] in (*choices.texts, *choices.as_written):
        return golds
    if isinstance(items := literal(golds[0]), list) and items:
        return [as_text(item).strip() for item in items]
    parts = [part for part in _LIST_OF_LETTERS.split(golds[0]) if part]
    if len(parts) == 1 and parts[0].isupper() and set(parts[0]) <= set(LETTERS[: len(choices.texts)]):
        return list(parts[0])
    return parts if parts and all(len(part) <= 2 for part in parts) else golds


def as_letter(row: Row, gold: str, choices: Choices, form: AnswerFormat | None) -> str:
    """The letter of the choice that a gold answer means. Raises ConfigError if it could mean two."""
    if form in (None, "letter") and choices.labels.count(gold) == 1:
        return LETTERS[choices.labels.index(gold)]
    letter = gold.strip("().").upper()
    readings: dict[str, int] = {}
    if len(letter) == 1 and letter in LETTERS:
        readings["letter"] = LETTERS.index(letter)
    for texts in (choices.texts, choices.as_written):
        folded = [text.casefold() for text in texts]
        if texts.count(gold) == 1 or folded.count(gold.casefold()) == 1:
            readings["text"] = texts.index(gold) if gold in texts else folded.index(gold.casefold())
    if re.fullmatch("[0-9]{1,2}", gold):
        readings |= {"index0": int(gold), "index1": int(gold) - 1}
    count = len(choices.texts)
    readings = {name: at for name, at in readings.items() if 0 <= at < count and form in (None, name)}
    if not readings:
        several = re.fullmatch(r"\W*[A-Z](?:\W*[A-Z])+\W*", gold)
        raise row.error(
            f"the answer {gold!r:.80} is not the {form or 'letter or text'} of one of its {count} choices"
            + (". If it lists several that must all be given, set env.taskset.select_all." if several else "")
        )
    if form is None and (len(set(readings.values())) > 1 or readings.keys() - {"letter", "text"}):
        raise row.error(
            f"the answer {gold!r} could mean several choices. Set env.taskset.answer_format to letter, text, "
            "index0 (the first choice is 0) or index1 (it is 1)."
        )
    return LETTERS[next(iter(readings.values()))]


def _parts(row: Row, column: str, has_answer: bool) -> tuple[list[Any], list[Any], list[Any]]:
    """The texts, labels and scores in one column. The last two may be empty."""
    value = _value(row, column)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {key: [item.get(key) for item in value] for key in value[0]}
        if not _part(value, _TEXT_KEYS):
            raise row.error(f"each choice in {column!r} needs its text under one of {', '.join(_TEXT_KEYS)}")
    if isinstance(value, list) and value:
        owner, _, key = column.rpartition(".")  # "choices.text" has its labels beside it
        beside = row[owner] if key in _TEXT_KEYS and owner and owner in row else None
        return value, _part(beside, _LABEL_KEYS) if isinstance(beside, dict) else [], []
    if not isinstance(value, dict) or not value:
        raise row.error(
            f'the column {column!r} must hold a list of choices, such as ["red", "blue"], not {row[column]!r:.80}'
        )
    if texts := _part(value, _TEXT_KEYS):
        return texts, _part(value, _LABEL_KEYS), _part(value, _SCORE_KEYS)
    # Parquet gives every row the keys of all the others, as nulls.
    pairs = [(as_text(key), item) for key, item in value.items() if item is not None]
    keys = sorted(key.upper() for key, _ in pairs)
    is_lettered = keys == list(LETTERS[: len(keys)])
    if all(isinstance(item, int | float) for _, item in pairs) and not (is_lettered and has_answer):
        return [key for key, _ in pairs], [], [item for _, item in pairs]
    if is_lettered:
        pairs.sort(key=lambda pair: pair[0].upper())
    return [item for _, item in pairs], [key for key, _ in pairs], []


def _part(parts: Mapping[str, Any], keys: Sequence[str]) -> list[Any]:
    return next((parts[key] for key in keys if isinstance(parts.get(key), list)), [])


def _value(row: Row, column: str) -> Any:
    return literal(value) if isinstance(value := row[column], str) else value


def _checked_texts(row: Row, cells: Sequence[Any]) -> list[str]:
    texts = [as_text(cell).strip() for cell in cells]
    while texts and not texts[-1]:  # this row has fewer choices than the table has columns for
        texts.pop()
    if not all(texts) or not 2 <= len(texts) <= len(LETTERS):
        raise row.error(f"a question needs 2 to {len(LETTERS)} choices, none of them empty, not {texts!r:.200}")
    return texts
