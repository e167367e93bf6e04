import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import Annotated, Any

from pydantic import Field

from evalstream import Chain, ConfigError, Episode, Operational, Score, Taskset
from evalstream.graders import numeric

SKILLS: dict[str, Callable[[int], tuple[str, int]]] = {
    "add-one": lambda n: (f"What is {n} + 1?", n + 1),
    "double": lambda n: (f"What is {n} * 2?", n * 2),
    "add-ten": lambda n: (f"What is {n} + 10?", n + 10),
    "square": lambda n: (f"What is {n} * {n}?", n * n),
}


class Lifelong(Taskset):
    """Chains of questions on one skill, in which the model sees its own latest successes as examples."""

    version = 1

    size: Operational[Annotated[int, Field(ge=1)]] = 8
    """How many chains."""
    length: Annotated[int, Field(ge=1)] = 8
    """Tasks in a chain."""
    max_operand: Annotated[int, Field(ge=1, le=10**18)] = 40
    """The largest number that a skill is applied to."""
    examples: Annotated[int, Field(ge=0)] = 3
    """How many successes are shown. 0 gives the baseline without memory."""
    seed: int = 0
    """Chooses the tasks."""

    def tasks(self) -> Iterator[Chain]:
        if self.length > self.max_operand:  # a repeated question would have its answer among the examples
            raise ConfigError(f"should be at least length, which is {self.length}", "env.taskset.max_operand")
        rng = random.Random(self.seed)
        for skill in islice(cycle(SKILLS), self.size):
            pairs = map(SKILLS[skill], rng.sample(range(1, self.max_operand + 1), self.length))
            yield Chain({"question": question, "answer": str(answer), "skill": skill} for question, answer in pairs)

    def tags(self, task: dict[str, Any]) -> dict[str, str]:
        return {"skill": task["skill"]}

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        successes = [link for link in episode.earlier if link.score.passed]
        shown = successes[-self.examples :] if self.examples else []
        chat = episode.chat()
        for link in shown:
            # Only the question and the reply are shown, because the earlier prompt holds examples of its own.
            chat.messages.append({"role": "user", "content": link.task["question"]})
            chat.messages.append({"role": "assistant", "content": link.score.info["reply"]})
        reply = await chat.say(task["question"])
        score = numeric(reply, task["answer"])
        metrics = {"with_examples" if shown else "without_examples": score.reward}
        return replace(score, metrics=metrics, info={"reply": reply})
