"""The benchmark's task as one long conversation, for evalstream."""

import json
from collections.abc import Iterator
from pathlib import Path

from evalstream import Episode, Taskset


class Dialogue(Taskset):
    path: Path
    turns: int

    def tasks(self) -> Iterator[dict[str, str]]:
        return map(json.loads, self.path.read_text().splitlines())

    async def run(self, task: dict[str, str], episode: Episode) -> float:
        chat = episode.chat()
        replies = [await chat.say(task["question"]) for _ in range(self.turns)]
        return sum(reply.split()[-1] == task["answer"] for reply in replies) / self.turns
