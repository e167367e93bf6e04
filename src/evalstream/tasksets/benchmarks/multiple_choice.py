"""MMLU (Hendrycks et al. 2021), MMLU-Pro (Wang et al. 2024) and GPQA (Rein et al. 2023)."""

import functools
import random
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import ClassVar, Literal

from evalstream import ConfigError, Episode, Operational, Score, graders
from evalstream.data import Row, as_text
from evalstream.tasksets.benchmarks.base import Example, HubBenchmark, Task, first_examples, short_hash, with_examples
from evalstream.tasksets.dataset.cells import list_in_cell

# The publisher's four categories. Every other subject is in "other".
_MMLU_CATEGORIES = {
    "stem": """abstract_algebra astronomy college_biology college_chemistry college_computer_science college_mathematics
        college_physics computer_security conceptual_physics electrical_engineering elementary_mathematics
        high_school_biology high_school_chemistry high_school_computer_science high_school_mathematics
        high_school_physics high_school_statistics machine_learning""",
    "humanities": """formal_logic high_school_european_history high_school_us_history high_school_world_history
        international_law jurisprudence logical_fallacies moral_disputes moral_scenarios philosophy prehistory
        professional_law world_religions""",
    "social_sciences": """econometrics high_school_geography high_school_government_and_politics
        high_school_macroeconomics high_school_microeconomics high_school_psychology human_sexuality
        professional_psychology public_relations security_studies sociology us_foreign_policy""",
}
_MMLU_CATEGORY = {subject: name for name, subjects in _MMLU_CATEGORIES.items() for subject in subjects.split()}


class MultipleChoice(HubBenchmark):
    instruction: str = 'Think it through, then end your reply with "Answer:" and the letter of your choice.'
    """Follows each question."""

    async def run(self, task: Task, episode: Episode) -> Score:
        reply = await self.ask(task, episode, self.instruction)
        return graders.multiple_choice(reply, task["answer"], task["choices"])

    async def solve(self, task: Task, episode: Episode) -> str:
        return f"Answer: {task['answer']}"


class BySubject(MultipleChoice):
    """A test split, and a small split of solved examples for each subject."""

    subset: ClassVar[str | None] = None
    subject_field: ClassVar[str]
    example_split: ClassVar[str]

    few_shot: int = 0
    """How many of the publisher's examples from the same subject precede each question, up to 5."""
    few_shot_path: Path | None = None
    """A local file of the examples, read in place of the hub's."""

    @abstractmethod
    def task(self, row: Row) -> Task: ...

    def solution(self, row: Row) -> str:
        return f"Answer: {self.task(row)['answer']}"

    def read(self) -> Iterator[Task]:
        if self.few_shot_path and not self.few_shot:
            raise ConfigError("this has no effect without env.taskset.few_shot", "env.taskset.few_shot_path")
        solved = list(self.rows(self.few_shot_path, self.example_split, self.subset)) if self.few_shot else []

        @functools.cache
        def examples(subject: str) -> list[Example]:
            rows = (row for row in solved if row.text(self.subject_field) == subject)
            pairs = ((self.task(row)["question"], self.solution(row)) for row in rows)
            return first_examples(self.few_shot, lambda: pairs, subject)

        for row in self.rows(self.path, "test", self.subset):
            yield with_examples(self.task(row), examples(row.text(self.subject_field)))


class MMLU(BySubject):
    """14,042 four-choice questions on 57 school and professional subjects."""

    version = 1
    hub, subset, subject_field, example_split = "cais/mmlu", "all", "subject", "dev"

    revision: Operational[str] = "c30699e8356da336a370243923dbaf21066bb9fe"
    """A commit of the hub data set."""
    instruction: str = 'End your reply with "Answer:" and the letter of your choice.'
    """Follows each question."""

    def task(self, row: Row) -> Task:
        subject, answer = row.text("subject"), row.text("answer")
        letter = LETTERS[int(answer)] if answer in ("0", "1", "2", "3") else answer
        task = _lettered(row, _listed(row, "choices"), letter)
        tags = {"subject": subject, "category": _MMLU_CATEGORY.get(subject, "other")}
        return task | {"id": short_hash(subject, task["question"]), "tags": tags}


class MMLUPro(BySubject):
    """12,032 harder questions in 14 categories, with up to ten choices."""

    version = 1
    hub, subject_field, example_split = "TIGER-Lab/MMLU-Pro", "category", "validation"

    revision: Operational[str] = "527feea0afed1de15a8c115abf7be4c912123315"
    """A commit of the hub data set."""

    def task(self, row: Row) -> Task:
        choices = _listed(row, "options")
        while choices[-1:] == ["N/A"]:  # the publisher pads some lists to ten
            choices.pop()
        task = _lettered(row, choices, row.text("answer"))
        return task | {"id": row.text("question_id"), "tags": {"category": row.text("category")}}

    def solution(self, row: Row) -> str:
        return f"{row.text('cot_content').removeprefix('A: ')}\n{super().solution(row)}"


class GPQA(MultipleChoice):
    """Graduate-level science questions: the 198 of Diamond by default. Gated."""

    version = 1
    hub = "Idavidrein/gpqa"

    revision: Operational[str] = "5233cd1db58884ed0bf678c7c6be731722a23f84"
    """A commit of the hub data set."""
    subset: Operational[Literal["diamond", "main", "extended"]] = "diamond"
    """Which questions to download: 198, 448 or 546."""

    def read(self) -> Iterator[Task]:
        for row in self._permitted_rows():
            texts = [row.text(f"Incorrect Answer {number}").strip() for number in (1, 2, 3)]
            texts.insert(0, row.text("Correct Answer").strip())
            task = {"question": row.text("Question").strip(), "choices": texts}
            columns = {"domain": "High-level domain", "subdomain": "Subdomain"}
            tags = {name: row.text(column) for name, column in columns.items() if column in row}
            yield task | {"id": short_hash(task["question"]), "tags": tags}

    async def run(self, task: Task, episode: Episode) -> Score:
        return await super().run(self._shuffled(task, episode.seed), episode)

    async def solve(self, task: Task, episode: Episode) -> str:
        return await super().solve(self._shuffled(task, episode.seed), episode)

    def _shuffled(self, task: Task, seed: int) -> Task:
        """The right choice is published first. Every rollout gets the same order, so that their answers can vote."""
        order = random.Random(f"{seed}/{task['id']}").sample(range(4), 4)
        return _shown(task["question"], [task["choices"][index] for index in order], LETTERS[order.index(0)])

    def _permitted_rows(self) -> list[Row]:
        try:
            return list(self.rows(self.path, "train", f"gpqa_{self.subset}"))
        except ConfigError as error:
            if self.path:
                raise
            raise ConfigError(
                f"{error}\nGPQA is gated: accept its terms at https://huggingface.co/datasets/{self.hub}, and set "
                "$HF_TOKEN to a token of that account. Or set env.taskset.path to one of its CSV files."
            ) from None


def _listed(row: Row, column: str) -> list[str]:
    choices = list_in_cell(row, row[column]) or row[column]
    if not isinstance(choices, list):
        raise row.error(f"the column {column!r} should hold a list of choices")
    return [as_text(choice) for choice in choices]


def _lettered(row: Row, choices: list[str], answer: str) -> Task:
    if answer not in list(LETTERS[: len(choices)]):
        raise row.error(f"the answer {answer!r:.40} names none of the {len(choices)} choices")
    return _shown(row.text("question").strip(), choices, answer)


def _shown(question: str, choices: list[str], answer: str) -> Task:
    lines = "\n".join(map("{}. {}".format, LETTERS, choices))
    return {"question": f"{question}\n\n{lines}", "choices": choices, "answer": answer}
