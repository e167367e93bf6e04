import operator
import random
from typing import Annotated, Any, Literal

from pydantic import Field

from evalstream import Episode, Score
from evalstream.graders import numeric
from evalstream.tasksets.synthetic.generated import Generated

OPERATIONS = {"add": ("+", operator.add), "subtract": ("-", operator.sub), "multiply": ("*", operator.mul)}


class Arithmetic(Generated):
    """Add, subtract or multiply two whole numbers."""

    version = 1

    max_operand: Annotated[int, Field(ge=1, le=10**100)] = 20
    """The largest number in a question."""
    operations: Annotated[list[Literal["add", "subtract", "multiply"]], Field(min_length=1)] = [
        "add",
        "subtract",
        "multiply",
    ]
    """What to ask."""

    def draw(self, rng: random.Random) -> dict[str, Any]:
        operation, a, b = (
            rng.choice(self.operations),
            rng.randint(1, self.max_operand),
            rng.randint(1, self.max_operand),
        )
        sign, apply = OPERATIONS[operation]
        return {"question": f"What is {a} {sign} {b}?", "answer": str(apply(a, b)), "operation": operation}

    def tags(self, task: dict[str, Any]) -> dict[str, str]:
        return {"operation": task["operation"]}

    async def run(self, task: dict[str, Any], episode: Episode) -> Score:
        return numeric(await episode.chat().say(task["question"]), task["answer"])
