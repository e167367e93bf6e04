"""BIG-Bench Hard (Suzgun et al. 2022)."""

import functools
import re
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evalstream import Episode, Operational, Score, corpus_metrics, graders
from evalstream.data import read_file
from evalstream.tasksets.benchmarks import base
from evalstream.tasksets.benchmarks.base import Benchmark, Example, Task

if TYPE_CHECKING:
    from evalstream import EpisodeResult


class BBH(Benchmark):
    """BIG-Bench Hard: 6,511 reasoning puzzles of 27 kinds."""

    version = 1

    subsets: Operational[list[str]] = []
    """Which kinds to run, such as ["navigate", "snarks"]. Default: all."""
    instruction: str = 'Think it through, then end your reply with "Answer:" and the answer alone.'
    """Follows each question."""
    few_shot: int = 0
    """How many of the publisher's worked examples precede each question, up to 3."""

    def read(self) -> Iterator[Task]:
        for subset in base.chosen_subsets("bbh", "bbh/*.json", self.subsets):
            examples = base.first_examples(self.few_shot, functools.partial(self._examples, subset), subset)
            for row in read_file(base.published_file("bbh", f"bbh/{subset}.json", self.path), ["input", "target"]):
                question = row.text("input")
                task = {"id": base.short_hash(question), "question": question, "answer": row.text("target")}
                yield base.with_examples(task | {"tags": {"subset": subset}}, examples)

    async def run(self, task: Task, episode: Episode) -> Score:
        reply, gold = await self.ask(task, episode, self.instruction), task["answer"]
        if re.fullmatch(r"\([A-Z]\)", gold):
            options = re.findall(r"^\([A-Z]\) (.*)", task["question"].rpartition("Options:")[2], re.MULTILINE)
            return graders.multiple_choice(reply, gold, options if len(options) > ord(gold[1]) - ord("A") else None)
        return graders.numeric(reply, gold) if re.fullmatch(r"-?\d+", gold) else graders.exact(reply, gold)

    async def solve(self, task: Task, episode: Episode) -> str:
        return f"Answer: {task['answer']}"

    @corpus_metrics
    def _averages(self, episodes: list["EpisodeResult"]) -> dict[str, float]:
        """The paper's average over 23 tasks, two of which come in three sizes."""
        tasks: dict[str, list[float]] = {}
        for subset, rewards in base.rewards_by_tag(episodes, "subset").items():
            tasks.setdefault(re.sub(r"_(three|five|seven)_objects", "", subset), []).append(statistics.fmean(rewards))
        return {"task_average": base.mean_of_means(tasks.values())}

    def _examples(self, subset: str) -> Iterator[Example]:
        text = base.published_file("bbh", f"cot-prompts/{subset}.txt", self.path).read_text("utf-8")
        for example in text.split("\n\nQ: ")[1:]:
            question, _, reply = example.partition("\nA: ")
            yield question.strip(), reply.strip()
