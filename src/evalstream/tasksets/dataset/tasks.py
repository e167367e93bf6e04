"""From a row to a task."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from evalstream import Reply, graders
from evalstream.data import Row, as_text
from evalstream.tasksets.dataset import cells
from evalstream.tasksets.dataset.choices import (
    Choices,
    as_letter,
    lettered,
    read_choices,
    read_choices_as_written,
    read_selection,
    without_letters,
)
from evalstream.tasksets.dataset.images import read_images, with_images
from evalstream.tasksets.dataset.options import DatasetOptions
from evalstream.tasksets.dataset.shuffling import shuffled
from evalstream.tasksets.dataset.template import columns_of, fill, names_column
from evalstream.tasksets.graders.code import read_tests
from evalstream.tasksets.graders.tool_calls import read_calls, read_tools
from evalstream.tasksets.outlined import Outline

_PICK_A_LETTER = 'End your reply with "Answer:" and the letter of your choice.'
_PICK_LETTERS = 'One or more choices may be right. End your reply with "Answer:" and the letters of all that are.'
_AGREEMENT = "The response's final answer means the same as the reference. Wording and style do not matter."
_LETTER = re.compile(r"[A-J]|\([A-Z]\)")
_SOLVED = re.compile(r"\n####[ \t]*(\S[^\n]*)\Z")
_LONGEST_NAME = 200  # a longer row is named by its hash, as the name is kept with the task
_sorted_json = json.JSONEncoder(sort_keys=True, default=str).encode
_canonical = msgspec.json.Encoder(order="sorted").encode  # as in `json_values`, which a taskset may not import
_NUMERIC_TASK = b'{"answers":["%s"],"grader":"numeric","messages":[{"content":%s,"role":"user"}]}'
_sha256 = hashlib.sha256()
_quoted = json.encoder.encode_basestring_ascii


class Task(dict[str, Any]):
    """One task. Its items affect the episode and make up its digest; its attributes are labels outside the digest."""

    key: str
    tags: list[str]
    example: str

    def __deepcopy__(self, memo: dict[int, Any]) -> "Task":
        """Copy shallowly: each episode gets a copy, but `run` changes nothing in it."""
        copy = Task(self)
        vars(copy).update(vars(self))
        return copy


def wanted_columns(options: DatasetOptions) -> list[str]:
    choices = options._choice_columns
    templated = [name for name in columns_of(options.prompt_template) if not (choices and name == "choices")]
    named = [
        *(templated or [options.messages_field or options.prompt_field]),
        {"none": None, "code": options.tests_field}.get(options.grader, options.answer_field),
        *choices,
        options.id_field,
        options.chain_field,
        options.few_shot_by,
        *options.tag_fields,
        *options.where,
        *columns_of(options.rubric),
    ]
    return list(dict.fromkeys(filter(None, named)))


def build_task(options: DatasetOptions, row: Row, path: Path | None, as_written: bool = False) -> Task:
    """The task of a row of the file at `path`, or of the hub.

    With `as_written`, choices keep their own letters, and objects show as JSON, as they did in older runs.
    """
    example = _name_of_row(row)
    choices = _choices(options, row, as_written)
    messages = _prompt(options, row, choices)
    if messages[-1]["role"] == "assistant" and options.answer_field not in row:  # fine-tuning data
        row = Row(row.where, {**row.fields, options.answer_field: Reply(messages.pop()).text}, row.delimiter)
    if not messages or messages[-1]["role"] != "user":
        raise row.error(f"the last message in {options.messages_field!r} must be the user's, for the model to answer")
    task = Task(messages=messages, **_grading(options, row, choices))
    if options.image_field and (images := read_images(row, options.image_field, path.parent if path else Path())):
        task["images"] = images
    if options.id_field:
        task.key = _column(row, options.id_field, "id_field").strip()
    else:
        asked = [messages, task["continuations"]] if "continuations" in task else with_images(task)["messages"]
        task.key = hashlib.sha256(_sorted_json(asked).encode()).hexdigest()[:16]
    task.example = example
    task.tags = [f"{name}={value}" for name in options.tag_fields for value in values_of(row, name)]
    return task


def has_plain_rows(options: DatasetOptions) -> bool:
    """Whether the options make a task of just a row's question and answer, so that `outline_tasks` applies."""
    others = options.prompt_template, options.messages_field, options.choices_field, options.image_field
    return options.grader == "auto" and not any((*others, options.id_field, options.tag_fields, options.rubric))


def outline_tasks(options: DatasetOptions, rows: Iterable[Row]) -> Iterator[Outline]:
    """The parts of what `build_task` gives for each of these plain rows, in a third of the time."""
    prompt_field, answer_field = options.prompt_field, options.answer_field
    answer_sorts_first = answer_field < prompt_field
    for row in rows:
        fields, name = row.fields, ""
        prompt, gold = fields.get(prompt_field), fields.get(answer_field)
        if type(prompt) is not str or not prompt.strip():
            task = build_task(options, row, None)
            yield task.key, task.example, _canonical(dict(task))
            continue
        if type(gold) is str and _is_integer(gold):
            contents = _NUMERIC_TASK % (gold.encode(), _canonical(prompt))
            if len(fields) == 2 and answer_sorts_first:
                name = f"{answer_field}\0{gold}\0{prompt_field}\0{prompt}"  # as `_name_of_row` gives it
        else:
            contents = _canonical({"messages": [{"role": "user", "content": prompt}], **_grading(options, row, None)})
        asked = f'[{{"content": {_quoted(prompt)}, "role": "user"}}]'  # as `_sorted_json` gives the messages
        hasher = _sha256.copy()  # which is quicker than making one
        hasher.update(asked.encode())
        yield hasher.hexdigest()[:16], name if 0 < len(name) <= _LONGEST_NAME else _name_of_row(row), contents


def task_from_outline(key: str, example: str, contents: bytes) -> Task:
    parts = msgspec.json.decode(contents)
    messages = [{"role": "user", "content": parts["messages"][0]["content"]}]
    task = Task(messages=messages, grader=parts["grader"], answers=parts["answers"])  # in `build_task`'s order
    task.key, task.example, task.tags = key, example, []
    return task


def build_example(options: DatasetOptions, row: Row, task: Task) -> list[dict[str, Any]]:
    """A solved row and its task, as the messages of one exchange."""
    if options.shuffle_choices and not options.few_shot_answer_field:  # a worked solution names the row's letters
        task = shuffled(task, 0)
    if options.few_shot_answer_field:
        reply = _column(row, options.few_shot_answer_field, "few_shot_answer_field")
    elif not task["answers"]:
        raise row.error(f"an example needs a reply, in the column {options.answer_field!r} or few_shot_answer_field")
    elif "continuations" in task:
        reply = task["continuations"][cells.LETTERS.index(task["answers"][0])]
    else:
        reply = f"Answer: {right_answer(task)}" if "choices" in task else right_answer(task)
    return [*asked_in(task), {"role": "assistant", "content": reply}]


def asked_in(task: Task) -> list[dict[str, Any]]:
    """Its messages with their images, and without the system's."""
    return without_system(with_images(task)["messages"])


def right_answer(task: Task) -> str:
    return ", ".join(task["answers"] if task["grader"] == "select_all" else task["answers"][:1])


def without_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return messages[1:] if messages[0]["role"] == "system" else messages


def values_of(row: Row, column: str) -> list[str]:
    value = row[column]
    value = cells.list_in_cell(row, value) or value
    return [text for one in (value if isinstance(value, list) else [value]) if (text := as_text(one).strip())]


def _name_of_row(row: Row) -> str:
    """The same whichever columns the options use, and in whichever format the file was saved."""
    texts = []
    for name, value in row.fields.items():
        if text := value if type(value) is str else as_text(value):
            texts.append(f"{name}\0{text}")
    texts.sort()
    whole = "\0".join(texts)
    return whole if len(whole) <= _LONGEST_NAME else hashlib.sha256(whole.encode(errors="replace")).hexdigest()


def _choices(options: DatasetOptions, row: Row, as_written: bool) -> Choices | None:
    if not options.choices_field:
        return None
    if as_written:
        return read_choices_as_written(row, options.choices_field)
    choices = read_choices(row, options.choices_field, _has_answer_column(options, row))
    return choices if options._shows_choices() == "own way" else without_letters(choices)


def _has_answer_column(options: DatasetOptions, row: Row) -> bool:
    return options.answer_field in row and options.answer_field != options.choices_field


def _prompt(options: DatasetOptions, row: Row, choices: Choices | None) -> list[dict[str, Any]]:
    if options.messages_field:
        return cells.read_messages(row, options.messages_field)
    listed = lettered(choices.texts) if choices else ""
    if options.prompt_template is None:
        _require(row, options.prompt_field, "prompt_field")
        if isinstance(row[options.prompt_field], list | dict):
            raise row.error(f"the column {options.prompt_field!r} is not text; for a chat, set messages_field")
        prompt = row.text(options.prompt_field)
    else:
        prompt = fill(
            options.prompt_template,
            lambda name: listed if choices and names_column("{choices}", name) else _templated(row, name),
        )
    # A template that shows the choices in its own way is left as it is.
    if choices and options._shows_choices() == "lettered" and not names_column(options.prompt_template, "choices"):
        prompt = f"{prompt}\n\n{listed}\n\n{_PICK_LETTERS if options.select_all else _PICK_A_LETTER}"
    if not prompt.strip():
        raise row.error("the prompt is empty")
    return [{"role": "user", "content": prompt}]


def _grading(options: DatasetOptions, row: Row, choices: Choices | None) -> dict[str, Any]:
    grader: str = "maths" if options.grader == "math" else options.grader
    if grader == "code":
        _require(row, options.tests_field, "tests_field")
        solution = as_text(row[options.answer_field]) if options.answer_field in row else ""
        tests = read_tests(row, row[options.tests_field])
        return {"grader": grader, "answers": [solution] if solution.strip() else [], "tests": tests}
    if grader == "tool_call":
        _require(row, options.tools_field, "tools_field")
        _require(row, options.answer_field, "answer_field")
        tools = read_tools(row, options.tools_field)
        return {"grader": grader, "answers": [], "tools": tools, "calls": read_calls(row, options.answer_field, tools)}
    if grader == "none":  # an answer is still read where there is one, for few-shot examples
        return {
            "grader": grader,
            "answers": values_of(row, options.answer_field) if options.answer_field in row else [],
        }
    if choices:
        return _grading_of_choices(options, row, choices)
    if options.rubric and options.answer_field == "answer" and ("answer" not in row or not values_of(row, "answer")):
        golds = []  # a rubric can stand alone
    else:
        _require(row, options.answer_field, "answer_field")
        golds = cells.read_golds(row, options.answer_field)
    if grader == "judge":
        rubric = fill(options.rubric or _AGREEMENT, lambda name: _templated(row, name))
        if not rubric.strip():
            raise row.error("the rubric is empty")
        return {"grader": grader, "answers": golds, "rubric": rubric}
    if (
        grader in ("auto", "contains", "f1")
        and golds[0][0] == "["
        and cells.list_in_cell(row, row[options.answer_field])
    ):
        raise row.error(
            f"the answer {golds[0]!r:.80} could be one text or a list of accepted answers. For the text, set "
            "env.taskset.grader to exact; for a list, save the rows as JSONL."
        )
    if grader == "auto":
        grader = _auto_grader(row, golds)
    if grader in ("exact", "contains", "regex", "f1"):
        golds = [solved[1] if (solved := _SOLVED.search(gold)) else gold for gold in golds]
    if grader == "numeric" or (grader == "maths" and options.decimal):
        golds = [cells.with_decimal_point(row, gold, options.decimal) for gold in golds]
    _check_golds(row, grader, golds)
    return {"grader": grader, "answers": golds}


def _grading_of_choices(options: DatasetOptions, row: Row, choices: Choices) -> dict[str, Any]:
    letters = _gold_letters(options, row, choices)
    if options.select_all:
        return {"grader": "select_all", "answers": sorted(set(letters)), "choices": choices.texts}
    if options.grader != "likelihood":
        return {"grader": "multiple_choice", "answers": letters, "choices": choices.texts}
    continuations = choices.texts if options._shows_choices() == "no" else list(cells.LETTERS[: len(choices.texts)])
    to_shuffle = {"choices": choices.texts} if options.shuffle_choices else {}
    return {"grader": "likelihood", "answers": letters, "continuations": continuations, **to_shuffle}


def _gold_letters(options: DatasetOptions, row: Row, choices: Choices) -> list[str]:
    column = options.answer_field
    if choices.best and not _has_answer_column(options, row):
        return [cells.LETTERS[place] for place in choices.best]
    if column == options.choices_field:
        raise row.error(f"no choice in {column!r} has a score above 0")
    _require(row, column, "answer_field")
    golds = read_selection(row, column, choices) if options.select_all else cells.read_golds(row, column)
    if column in options._choice_columns:  # one column holds the right choice, and the others wrong ones
        return [cells.LETTERS[options._choice_columns.index(column)]]
    return [as_letter(row, gold, choices, options.answer_format) for gold in golds]


def _auto_grader(row: Row, golds: list[str]) -> str:
    if all(map(_LETTER.fullmatch, golds)):
        return "multiple_choice"
    if all(cells.is_number(row, gold) for gold in golds):
        return "numeric"
    if "\\boxed{" in golds[0]:
        raise row.error(
            "the answer has a \\boxed{}; set env.taskset.grader to maths or numeric to grade by what it holds"
        )
    return "exact"


def _is_integer(gold: str) -> bool:
    return len(gold) < 100 and gold.isascii() and gold.isdigit()


def _check_golds(row: Row, grader: str, golds: list[str]) -> None:
    if grader == "numeric" and len(golds) == 1 and _is_integer(golds[0]):
        return  # a plain integer is always valid, and skipping the check loads a large file faster
    try:
        if grader == "maths":
            graders.maths("", golds).close()
        elif grader in ("numeric", "multiple_choice"):
            getattr(graders, grader)("", golds)
    except graders.GoldError as error:
        hint = ", or env.taskset.decimal if its comma marks decimals" if re.search(r"\d,\d", golds[0]) else ""
        raise row.error(f"{error}. Correct it, or set env.taskset.grader{hint}.") from None


def _templated(row: Row, column: str) -> str:
    if column not in row:
        raise row.error(
            f"a template names {{{column}}}, but the columns are {', '.join(map(repr, row.fields))}. "
            f"For the text itself, write {{{{{column}}}}}."
        )
    return as_text(row[column])


def _column(row: Row, column: str, option: str) -> str:
    _require(row, column, option)
    return row.text(column)


def _require(row: Row, column: str, option: str) -> None:
    if column not in row:
        names = ", ".join(map(repr, row.fields))
        raise row.error(f"there is no column {column!r}, only {names:.500}; env.taskset.{option} names the one to use")
