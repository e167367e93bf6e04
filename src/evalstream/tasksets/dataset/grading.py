"""How each grader scores a reply."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from evalstream import Episode, Score, graders
from evalstream.tasksets.dataset.cells import text_in
from evalstream.tasksets.dataset.options import DatasetOptions
from evalstream.tasksets.dataset.tasks import Task
from evalstream.tasksets.dataset.units import bracketed_numbers, exact_with_or_without_unit
from evalstream.tasksets.graders.code import grade_code


@dataclass(slots=True)
class Answered:
    """A task and the model's reply to it."""

    options: DatasetOptions
    task: Task
    reply: str
    asked: list[dict[str, Any]]
    """The conversation before the reply, without the system message and the examples."""
    episode: Episode

    @property
    def golds(self) -> list[str]:
        golds: list[str] = self.task["answers"]
        return golds


async def grade(one: Answered) -> Score:
    score = _GRADERS[one.task["grader"]](one)
    return score if isinstance(score, Score) else await score


def _numeric(one: Answered, golds: list[str] | None = None) -> Score:
    tolerance, decimal = one.options.tolerance, one.options.decimal or "."
    return graders.numeric(one.reply, golds or one.golds, tolerance=tolerance, decimal=decimal)


def _exact(one: Answered) -> Score:
    if one.options.grader != "auto":
        return graders.exact(one.reply, one.golds, case_sensitive=one.options.case_sensitive)
    # Decided here, since another grader in the task would change the digest that earlier runs recorded.
    if numbers := bracketed_numbers(one.golds):
        return _numeric(one, numbers)
    return exact_with_or_without_unit(one.reply, one.golds, one.options.case_sensitive)


def _regex(one: Answered) -> Score:
    return graders.regex(one.reply, one.golds, one.options.pattern or "", case_sensitive=one.options.case_sensitive)


async def _maths(one: Answered) -> Score:
    with one.episode.phase("scoring"):
        return await graders.maths(one.reply, one.golds, decimal=one.options.decimal or ".")


async def _judge(one: Answered) -> Score:
    turns = [f"{message['role']}: {text_in(message)}" for message in one.asked]
    question = "\n\n".join(turns) if len(turns) > 1 else text_in(one.asked[0])
    rubric, scale = one.task["rubric"], one.options.judge_scale
    return await graders.judge(one.episode, one.reply, rubric, question=question, gold=one.golds or None, scale=scale)


_GRADERS: dict[str, Callable[[Answered], Score | Awaitable[Score]]] = {
    "none": lambda one: Score(0.0),
    "numeric": _numeric,
    "exact": _exact,
    "contains": lambda one: graders.contains(one.reply, one.golds, case_sensitive=one.options.case_sensitive),
    "regex": _regex,
    "f1": lambda one: graders.f1(one.reply, one.golds),
    "multiple_choice": lambda one: graders.multiple_choice(one.reply, one.golds, one.task.get("choices")),
    "select_all": lambda one: graders.select_all(one.reply, one.golds, one.task["choices"]),
    "maths": _maths,
    "judge": _judge,
    "code": lambda one: grade_code(one.episode, one.reply, one.task["tests"], one.options.cpu_seconds),
}
