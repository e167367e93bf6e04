"""The options of `dataset`, and the checks on how they are combined."""

import re
from pathlib import Path
from typing import Literal

from evalstream import ConfigError, Operational, Taskset
from evalstream.tasksets.dataset.cells import AnswerFormat
from evalstream.tasksets.dataset.template import columns_of, names_column

Grader = Literal[
    "auto",
    "numeric",
    "exact",
    "contains",
    "regex",
    "f1",
    "multiple_choice",
    "maths",
    "math",
    "judge",
    "likelihood",
    "none",
    "code",
    "tool_call",
]

_OPTIONS_OF_GRADERS = {
    "pattern": ("regex",),
    "rubric": ("judge",),
    "judge_scale": ("judge",),
    "tolerance": ("auto", "numeric"),
    "decimal": ("auto", "numeric", "maths", "math"),
    "case_sensitive": ("auto", "exact", "contains", "regex"),
    "choices_field": ("auto", "multiple_choice", "likelihood", "none"),
    "shuffle_choices": ("auto", "multiple_choice", "likelihood"),
    "select_all": ("auto", "multiple_choice"),
    "by_length": ("likelihood",),
    "tests_field": ("code",),
    "cpu_seconds": ("code",),
    "tools_field": ("tool_call",),
}
_NEEDS = {
    "subset": "hub",
    "split": "hub",
    "revision": "hub",
    "few_shot_split": "hub",
    "few_shot_path": "few_shot",
    "few_shot_answer_field": "few_shot",
    "columns": "path",
    "sheet": "path",
    "answer_format": "choices_field",
    "shuffle_choices": "choices_field",
    "select_all": "choices_field",
    "chain_memory": "chain_field",
    "chain_keep": "chain_field",
    "few_shot_by": "few_shot",
}


class DatasetOptions(Taskset):
    path: Path | None = None
    """A JSONL, JSON, CSV or TSV file, or with the `parquet` or `excel` extra a Parquet file or a workbook."""
    hub: Operational[str | None] = None
    """In place of a path, a data set on the Hugging Face hub, such as cais/mmlu. Needs the `hub` extra."""
    subset: Operational[str | None] = None
    """The hub data set's configuration."""
    split: Operational[str | None] = None
    """The hub data set's split. Default: test, or its only one."""
    revision: Operational[str | None] = None
    """A commit of the hub data set. Default: its latest."""
    encoding: Operational[str | None] = None
    """The file's encoding, if it is not UTF-8, UTF-16 or Windows-1252."""
    columns: Operational[list[str]] = []
    """The names of all the columns, in order, for a table that has no header."""
    sheet: Operational[str | None] = None
    """The workbook's sheet. Default: the only one that has the columns."""
    where: Operational[dict[str, str | int | bool | list[str | int]]] = {}
    """Keeps only the rows with these values, such as {subject = ["algebra", "geometry"]}."""

    prompt_field: str = "question"
    """The column that holds the prompt."""
    prompt_template: str | None = None
    """In place of prompt_field, text in which {column} stands for that column."""
    messages_field: str | None = None
    """In place of prompt_field, a column of chat messages."""
    choices_field: str | list[str] | None = None
    """A column that holds a list of choices, or a list of columns that hold one each."""
    shuffle_choices: bool = False
    """Shows the choices in an order drawn from the run's seed and the row."""
    select_all: bool = False
    """The gold answer lists every right choice, and a reply must give them all and no other."""
    image_field: str | list[str] | None = None
    """The columns that hold images for the prompt: paths from the file's folder, URLs, or the hub's images."""
    system_prompt: str | None = None
    """The system message."""
    answer_field: str = "answer"
    """The column that holds the gold answer, or a list of accepted answers."""
    answer_format: AnswerFormat | None = None
    """How the gold answer names a choice. Needed where it is a number, or could mean two."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of gold numbers and of replies. Needed where a file leaves it in doubt."""
    id_field: str | None = None
    """The column that names each task. Default: a hash of its prompt."""
    tag_fields: Operational[list[str]] = []
    """Columns whose values each get a score of their own."""
    chain_field: str | None = None
    """Rows with the same value in this column are played in order, as one conversation."""
    chain_memory: int | None = None
    """How many of its chain's earlier exchanges a task sees. Default: all."""
    chain_keep: Literal["all", "passed"] = "all"
    """With `passed`, a task sees only those earlier exchanges of its chain that were right."""

    few_shot: int = 0
    """How many solved examples precede each prompt. By default they are the first rows, which are not scored."""
    few_shot_path: Path | None = None
    """A file to take the examples from."""
    few_shot_split: Operational[str | None] = None
    """A split of the hub data set to take the examples from."""
    few_shot_by: str | None = None
    """A task's examples are the first rows that share its value in this column."""
    few_shot_answer_field: str | None = None
    """The column that holds an example's reply, such as a worked solution. Default: the gold answer."""

    grader: Grader = "auto"
    """`auto` is multiple_choice for choices or a gold answer from A to J, numeric for a number, else exact.
    `none` needs no answers, and gives no score."""
    case_sensitive: bool = False
    """Whether letter case counts, for exact, contains and regex."""
    tolerance: float = 0.0
    """The relative error that numeric allows."""
    pattern: str | None = None
    """For regex: the answer is this pattern's last match, or that match's first group."""
    by_length: bool = False
    """For likelihood: the reward goes by each choice's log-probability per character, and not in all."""
    tests_field: str = "tests"
    """For code: the column of assertions, or of inputs and outputs. The answer, if any, is a reference solution."""
    cpu_seconds: int = 10
    """For code: the CPU time that it may use, for all assertions or for each input."""
    tools_field: str = "tools"
    """For tool_call: the column of tools to offer. The answer lists the calls to make."""
    rubric: str | None = None
    """What the judge looks for; {column} stands for a column. Default: agreement with the gold answer."""
    judge_scale: int | None = None
    """The judge gives 0 to this many points. Default: it gives pass or fail."""

    def _check(self) -> None:
        if (self.path is None) == (self.hub is None):
            raise _option_error("path", "set either this, to a file of rows, or env.taskset.hub, to a hub data set")
        for first, second in (
            ("prompt_template", "prompt_field"),
            ("messages_field", "prompt_field"),
            ("messages_field", "prompt_template"),
            ("messages_field", "choices_field"),
            ("few_shot_path", "few_shot_split"),
        ):
            if self._is_set(first) and self._is_set(second):
                raise _option_error(first, f"set either this or env.taskset.{second}")
        for name, needed in (*_NEEDS.items(), ("few_shot_split", "few_shot")):
            if self._is_set(name) and not self._is_set(needed):
                raise _option_error(name, f"this has no effect without env.taskset.{needed}")
        for name, graders in _OPTIONS_OF_GRADERS.items():
            if self._is_set(name) and self.grader not in graders:
                raise _option_error(
                    name, f"this is for the grader {' or '.join(graders)}, and the grader is {self.grader}"
                )
        for name, least in (
            ("few_shot", 0),
            ("chain_memory", 0),
            ("tolerance", 0),
            ("judge_scale", 1),
            ("cpu_seconds", 1),
        ):
            if self._is_set(name) and not least <= getattr(self, name) < float("inf"):
                raise _option_error(name, f"should be at least {least}, not {getattr(self, name)}")
        if self.rubric is not None and not self.rubric.strip():
            raise _option_error("rubric", "this is empty")
        self._check_template()
        if self.grader == "regex":
            self._check_pattern()
        if self.grader == "likelihood" and not self.choices_field:
            raise _option_error("choices_field", "the likelihood grader needs this option")
        if self.grader == "likelihood" and self.image_field:
            raise _option_error("image_field", "the likelihood grader scores plain text, which holds no image")
        if self.grader == "tool_call" and (self.chain_field or self.few_shot):
            raise _option_error("grader", "tool_call takes no chain_field or few_shot, as their calls have no results")
        if self.grader == "likelihood" and self.chain_field:
            raise _option_error("chain_field", "a chain shows earlier replies, and the likelihood grader gets none")

    @property
    def _choice_columns(self) -> list[str]:
        return [self.choices_field] if isinstance(self.choices_field, str) else self.choices_field or []

    def _shows_choices(self) -> Literal["lettered", "own way", "no"]:
        """How the prompt shows them: as our lettered list, or by a template that names their columns."""
        if names_column(self.prompt_template, "choices"):
            return "lettered"
        if any(names_column(self.prompt_template, column) for column in self._choice_columns):
            return "own way"
        return "no" if self.grader == "likelihood" else "lettered"

    def _check_template(self) -> None:
        if self.shuffle_choices and self._shows_choices() != "lettered":
            raise _option_error("shuffle_choices", "this needs the prompt to list them, as a template's {choices} does")
        if self.prompt_template is not None and not columns_of(self.prompt_template):
            raise _option_error("prompt_template", "this names no column; write one in single braces, as in {question}")
        if names_column(self.prompt_template, self.answer_field):
            name = self.answer_field
            raise _option_error(
                "prompt_template", f"{{{name}}} would give the answer away; {{{{{name}}}}} is plain text"
            )

    def _check_pattern(self) -> None:
        if not self.pattern:
            raise _option_error("pattern", "the regex grader needs this option")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise _option_error("pattern", f"this is not a regular expression: {error}") from None

    def _is_set(self, name: str) -> bool:
        return bool(getattr(self, name) != getattr(DatasetOptions, name))


def _option_error(option: str, message: str) -> ConfigError:
    return ConfigError(message, f"env.taskset.{option}")
