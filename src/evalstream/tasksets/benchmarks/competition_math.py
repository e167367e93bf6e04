"""MATH-500 and the American Invitational Mathematics Examination."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from evalstream import ConfigError, Episode, Operational, Score, Taskset, graders
from evalstream.data import Row, read_file, read_hub


class CompetitionMath(Taskset):
    hub: ClassVar[str]
    split: ClassVar[str]
    tag_fields: ClassVar[tuple[str, ...]] = ()

    path: Path | None = None
    """A local file with the columns `problem` and `answer`, read in place of the hub's."""
    revision: Operational[str | None] = None
    """A commit of the hub data set. Default: its latest."""
    instruction: str = "Reason step by step, and put your final answer in \\boxed{}."
    """Follows each problem."""

    def tasks(self) -> Iterator[dict[str, Any]]:
        try:
            check = graders.maths
        except ConfigError as error:
            also = "" if self.path else " Downloading the problems takes the `hub` extra as well."
            raise ConfigError(f"{error}{also}") from None
        for row in self._rows():
            try:
                check("", row.text("answer")).close()
            except graders.GoldError as error:
                raise row.error(str(error)) from None
            tags = {name: row.text(name) for name in self.tag_fields if name in row}
            yield {"problem": row.text("problem"), "answer": row.text("answer"), "tags": tags}

    def key(self, task: dict[str, Any]) -> str:
        return hashlib.sha256(task["problem"].encode()).hexdigest()[:16]

    def tags(self, task: dict[str, Any]) -> dict[str, str]:
        return dict(task["tags"])

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        reply = await episode.chat().say(f"{task['problem']}\n\n{self.instruction}".strip())
        with episode.phase("scoring"):
            return await graders.maths(reply, task["answer"])

    async def solve(self, task: dict[str, Any], episode: Episode) -> str:
        return f"\\boxed{{{task['answer']}}}"

    def _rows(self) -> Iterator[Row]:
        if self.path:
            return read_file(self.path, ["problem", "answer"])
        return read_hub(self.hub, self.split, revision=self.revision)


class Math500(CompetitionMath):
    """500 competition problems from the MATH test set, scored by subject and level."""

    version = 1
    hub, split, tag_fields = "HuggingFaceH4/MATH-500", "test", ("subject", "level")


class AIME24(CompetitionMath):
    """The 30 problems of AIME 2024, each with a whole number for an answer."""

    version = 1
    hub, split = "Maxwell-Jia/AIME_2024", "train"

    revision: Operational[str | None] = "8d88b2876a82a080e2f172cc9b25d0d9d2cb4792"
    """A commit of the hub data set."""


class AIME25(CompetitionMath):
    """The 30 problems of AIME 2025, each with a whole number for an answer."""

    version = 1
    hub, split = "MathArena/aime_2025", "train"


class AIME26(CompetitionMath):
    """The 30 problems of AIME 2026, each with a whole number for an answer."""

    version = 1
    hub, split = "MathArena/aime_2026", "train"
