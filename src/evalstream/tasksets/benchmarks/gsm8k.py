"""GSM8K (Cobbe et al. 2021)."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

from evalstream import ConfigError, Episode, Operational, Score, Taskset
from evalstream.data import download, read_file
from evalstream.graders import GoldError, numeric

_COMMIT = "3101c7d5072418e28b9008a6636bde82a006892c"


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

    def tasks(self) -> Iterator[dict[str, str]]:
        for row in read_file(self.path or self._download(), ["question", "answer"]):
            answer = row.text("answer").rpartition("####")[2].strip()
            try:
                numeric("", answer)
            except GoldError as error:
                raise row.error(str(error)) from None
            yield {"question": row.text("question"), "answer": answer}

    def key(self, task: dict[str, str]) -> str:
        return hashlib.sha256(task["question"].encode()).hexdigest()[:16]

    async def run(self, task: dict[str, str], episode: Episode) -> Score:
        reply = await episode.chat().say(f"{task['question']}\n\n{self.instruction}".strip())
        return numeric(reply, task["answer"])

    async def solve(self, task: dict[str, str], episode: Episode) -> str:
        return f"Answer: {task['answer']}"

    def _download(self) -> Path:
        try:
            return download(f"{self.url.rstrip('/')}/{self.split}.jsonl", self.checksums[self.split])
        except ConfigError as error:
            raise ConfigError(f"{error}\nTo use a copy that you have, set env.taskset.path.") from None
