"""GSM8K (Cobbe et al. 2021)."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

from evalstream import ConfigError, Episode, Operational, Score, Taskset
from evalstream.data import Row, download, read_file
from evalstream.graders import GoldError, numeric

_COMMIT = "3101c7d5072418e28b9008a6636bde82a006892c"
_CALCULATION = re.compile(r"<<.*?>>")  # the publisher's notes for a calculator, such as <<48/2=24>>


class GSM8K(Taskset):
    """Grade-school maths word problems, each with one number for an answer."""

    version = 1
    checksums: ClassVar[dict[str, str]] = {
        "test": "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
        "train": "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
    }

    split: Operational[Literal["test", "train"]] = "test"
    """Which problems to download: 1,319 for test, 7,473 for train."""
    path: Path | None = None
    """A local file with the columns `question` and `answer`, read in place of the download."""
    url: Operational[str] = (
        f"https://raw.githubusercontent.com/openai/grade-school-math/{_COMMIT}/grade_school_math/data"
    )
    """The folder that holds test.jsonl and train.jsonl. A mirror's files must have the same checksums."""
    instruction: str = 'Solve this step by step, and end with "Answer:" and the number.'
    """Follows each question."""
    few_shot: int = 0
    """How many worked examples precede each question. They are the first problems of the train split."""
    few_shot_path: Path | None = None
    """A local file to take the examples from, read in place of the download."""

    def tasks(self) -> Iterator[dict[str, Any]]:
        examples = self._examples()
        for row in read_file(self.path or self._download(self.split, "path"), ["question", "answer"]):
            task: dict[str, Any] = {"question": row.text("question"), "answer": _final_answer(row)}
            # An example that is this very task would give its answer away.
            shown = [example for example in examples if example[0] != task["question"]]
            yield task | {"examples": shown} if shown else task

    def key(self, task: dict[str, str]) -> str:
        return hashlib.sha256(task["question"].encode()).hexdigest()[:16]

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        chat = episode.chat()
        for question, solution in task.get("examples", ()):
            chat.messages.append({"role": "user", "content": self._prompt(question)})
            chat.messages.append({"role": "assistant", "content": solution})
        reply = await chat.say(self._prompt(task["question"]))
        return numeric(reply, task["answer"])

    async def solve(self, task: dict[str, str], episode: Episode) -> str:
        return f"Answer: {task['answer']}"

    def _prompt(self, question: str) -> str:
        return f"{question}\n\n{self.instruction}".strip()

    def _examples(self) -> list[list[str]]:
        """Each example's question, and its solution ending as the instruction asks."""
        if self.few_shot < 0 or (self.few_shot_path and not self.few_shot):
            raise ConfigError(f"should be at least 1 to show examples, not {self.few_shot}", "env.taskset.few_shot")
        if not self.few_shot:
            return []
        rows = read_file(self.few_shot_path or self._download("train", "few_shot_path"), ["question", "answer"])
        examples = []
        for row in itertools.islice(rows, self.few_shot):
            working = _CALCULATION.sub("", row.text("answer").rpartition("####")[0])
            examples.append([row.text("question"), f"{working}Answer: {_final_answer(row)}"])
        if len(examples) < self.few_shot:
            raise ConfigError(f"there are only {len(examples)} rows to take examples from", "env.taskset.few_shot")
        return examples

    def _download(self, split: str, option: str) -> Path:
        try:
            return download(f"{self.url.rstrip('/')}/{split}.jsonl", self.checksums[split])
        except ConfigError as error:
            raise ConfigError(f"{error}\nTo use a copy that you have, set env.taskset.{option}.") from None


def _final_answer(row: Row) -> str:
    answer = row.text("answer").rpartition("####")[2].strip()
    try:
        numeric("", answer)
    except GoldError as error:
        raise row.error(str(error)) from None
    return answer
