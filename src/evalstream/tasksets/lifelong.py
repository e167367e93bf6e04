import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from evalstream import Chain, Episode, Operational, Score, Taskset
from evalstream.graders import exact

SKILLS: dict[str, Callable[[int, int], tuple[str, int]]] = {
    "next": lambda a, b: (f"Which number comes right after {a}?", a + 1),
    "larger": lambda a, b: (f"Which is larger, {a} or {b}?", max(a, b)),
    "previous": lambda a, b: (f"Which number comes right before {a}?", a - 1),
    "smaller": lambda a, b: (f"Which is smaller, {a} or {b}?", min(a, b)),
}


class Lifelong(Taskset):
    """Chains of questions on one skill, in which the model sees its own latest successes as examples."""

    version = 1

    size: Operational[Annotated[int, Field(ge=1)]] = 8
    """How many chains."""
    length: Annotated[int, Field(ge=1, le=80)] = 8
    """Tasks in a chain."""
    examples: Annotated[int, Field(ge=0)] = 3
    """How many successes are shown. 0 gives the baseline without memory."""
    seed: int = 0
    """Chooses the tasks."""

    def tasks(self) -> Iterator[Chain]:
        rng = random.Random(self.seed)
        for number in range(self.size):
            skill, numbers = list(SKILLS)[number % len(SKILLS)], rng.sample(range(10, 200), 2 * self.length)
            pairs = map(SKILLS[skill], numbers[::2], numbers[1::2])
            yield Chain({"question": question, "answer": answer, "skill": skill} for question, answer in pairs)

    def tags(self, task: dict[str, Any]) -> dict[str, str]:
        return {"skill": task["skill"]}

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        successes = [link for link in episode.earlier if link.score.passed]
        shown = successes[-self.examples :] if self.examples else []
        chat = episode.chat(system="Reply with the number alone.")
        for link in shown:
            # The bare question and its reply: the prompt that it was asked in would bring its own examples along.
            chat.messages.append({"role": "user", "content": link.task["question"]})
            chat.messages.append({"role": "assistant", "content": link.score.info["reply"]})
        reply = await chat.say(task["question"])
        score = exact(reply, task["answer"])
        metrics = {"with_examples" if shown else "without_examples": score.reward}
        return replace(score, metrics=metrics, info={"reply": reply})
