"""MGSM (Shi et al. 2022)."""

import ast
import functools
import re
from collections.abc import Iterator

from evalstream import ConfigError, Episode, Operational, Score, graders
from evalstream.tasksets.benchmarks import base
from evalstream.tasksets.benchmarks.base import Benchmark, Example, Task

_DECIMAL_COMMA = ("de", "es", "fr", "ru")


class MGSM(Benchmark):
    """250 of GSM8K's word problems, in each of 11 languages."""

    version = 1

    subsets: Operational[list[str]] = []
    """Which languages to run, from bn, de, en, es, fr, ja, ru, sw, te, th and zh. Default: all."""
    instruction: str = 'Solve this step by step in the language of the question, and end with "Answer:" and the number.'
    """Follows each question."""
    few_shot: int = 0
    """How many of the publisher's worked examples in the same language precede each question, up to 8."""

    def read(self) -> Iterator[Task]:
        for language in base.chosen_subsets("mgsm", "mgsm_*.tsv", self.subsets):
            examples = base.first_examples(self.few_shot, functools.partial(self._examples, language), language)
            path = base.published_file("mgsm", f"mgsm_{language}.tsv", self.path)
            for number, line in enumerate(path.read_text("utf-8-sig").rstrip().split("\n"), 1):
                if not (found := re.fullmatch(r"(.+)\t(-?\d[\d,]*)\s*", line)):
                    raise ConfigError(f"{path}, line {number}: expected a question, a tab and a whole number")
                task = {"id": f"{language}-{number}", "question": found[1], "answer": found[2].replace(",", "")}
                yield base.with_examples(task | {"tags": {"language": language}}, examples)

    async def run(self, task: Task, episode: Episode) -> Score:
        reply = await self.ask(task, episode, self.instruction)
        if task["tags"]["language"] not in _DECIMAL_COMMA:
            return graders.numeric(reply, task["answer"])
        # Every answer is a whole number, so "2,125" groups thousands even where a comma marks decimals.
        return graders.numeric(re.sub(r"(?<=\d),(?=\d{3}\b)", ".", reply), task["answer"], decimal=",")

    async def solve(self, task: Task, episode: Episode) -> str:
        return f"Answer: {task['answer']}"

    def _examples(self, language: str) -> list[Example]:
        """They are published as a Python file, which is read as data and never run."""
        source = base.published_file("mgsm", "exemplars.py", self.path).read_text("utf-8")
        by_language = ast.literal_eval(source.partition("MGSM_EXEMPLARS =")[2].strip())
        return [(example["q"], example["a"]) for example in by_language.get(language, {}).values()]
