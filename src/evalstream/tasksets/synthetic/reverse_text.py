import random
import string
from typing import Annotated, Any

from pydantic import Field

from evalstream import ConfigError, Episode, Score
from evalstream.graders import exact
from evalstream.tasksets.synthetic.generated import Generated

EXAMPLES = ("AB", "XYZ", "NO")


class ReverseText(Generated):
    """Write a list of letters backwards."""

    version = 1

    min_length: Annotated[int, Field(ge=2)] = 2
    """The fewest letters."""
    max_length: Annotated[int, Field(ge=2)] = 5
    """The most letters."""

    def draw(self, rng: random.Random) -> dict[str, Any]:
        if self.min_length > self.max_length:
            raise ConfigError(f"should be at least min_length, which is {self.min_length}", "env.taskset.max_length")
        length = rng.randint(self.min_length, self.max_length)
        text = "".join(rng.choices(string.ascii_uppercase, k=length))
        # Copying must not score, whether from the question or from an example.
        if text == text[::-1] or text in EXAMPLES or text[::-1] in EXAMPLES:
            return self.draw(rng)
        return {"question": question(text), "answer": text[::-1]}

    def tags(self, task: dict[str, Any]) -> dict[str, int]:
        return {"length": len(task["answer"])}

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        chat = episode.chat()
        for text in EXAMPLES:
            chat.messages.append({"role": "user", "content": question(text)})
            chat.messages.append({"role": "assistant", "content": ", ".join(text[::-1])})
        spellings = [separator.join(task["answer"]) for separator in (", ", ",", " ", "")]
        return exact(await chat.say(task["question"]), spellings)


def question(text: str) -> str:
    return f"Reverse the order: {', '.join(text)}"
