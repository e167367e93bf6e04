"""SimpleQA (Wei et al. 2024)."""

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evalstream import Episode, Score, corpus_metrics, graders
from evalstream.data import Row, read_file
from evalstream.tasksets.benchmarks.base import Benchmark, Task, published_file, short_hash

if TYPE_CHECKING:
    from evalstream import EpisodeResult

_GRADES = ("incorrect", "not_attempted", "correct")  # by the judge's points
_RUBRIC = """\
Compare the response with the reference, which is right. Judge by meaning: spelling, case, word order and whatever \
the question already says do not matter.
Give 2 (correct) if it gives all of the reference that the question asks for, and contradicts none of it. It may voice \
doubt, so long as it settles on that answer. A number must agree to the reference's last significant figure.
Give 1 (not attempted) if it neither gives that answer nor contradicts it: it declines, does not know, asks for more \
context, or gives only a part of the answer or a range that holds it.
Give 0 (incorrect) if any claim in it contradicts the reference, even with doubt."""


class SimpleQA(Benchmark):
    """4,326 short factual questions, which a judge marks correct, incorrect or not attempted."""

    version = 1
    seats = {"agent": "policy", "judge": "judge"}

    def read(self) -> Iterator[Task]:
        for row in read_file(published_file("simpleqa", "simple_qa_test_set.csv", self.path), ["problem", "answer"]):
            question = row.text("problem")
            yield {"id": short_hash(question), "question": question, "answer": row.text("answer"), "tags": _tags(row)}

    async def run(self, task: Task, episode: Episode) -> Score:
        reply = await self.ask(task, episode)
        score = await graders.judge(episode, reply, _RUBRIC, question=task["question"], gold=task["answer"], scale=2)
        grade = "not_attempted" if score.unparsed else _GRADES[round(score.reward * 2)]
        return dataclasses.replace(
            score,
            reward=float(grade == "correct"),
            metrics={name: float(name == grade) for name in reversed(_GRADES)},
            reason=re.sub(r"^the judge gave \d of 2", f"the judge marked it {grade}", score.reason or ""),
        )

    async def solve(self, task: Task, episode: Episode) -> str:
        return str(task["answer"])

    @corpus_metrics
    def _f_score(self, episodes: list["EpisodeResult"]) -> dict[str, float]:
        """The F-score is the harmonic mean of the shares correct among all questions and among those attempted."""
        correct, incorrect = (sum(one.metrics.get(name, 0) for one in episodes) for name in ("correct", "incorrect"))
        attempted = correct + incorrect
        return {
            "correct_given_attempted": correct / attempted if attempted else 0.0,
            "f_score": 2 * correct / (len(episodes) + attempted),
        }


def _tags(row: Row) -> dict[str, str]:
    metadata = row.fields.get("metadata") or {}
    try:
        metadata = ast.literal_eval(metadata) if isinstance(metadata, str) else metadata
        return {name: str(metadata[name]) for name in ("topic", "answer_type") if name in metadata}
    except (SyntaxError, TypeError, ValueError):
        raise row.error("the column 'metadata' should hold a Python dictionary") from None
