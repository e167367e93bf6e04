"""`shuffle_choices`. A task holds its choices in the row's order, and each episode puts them in the run's."""

import copy
import random
from typing import Any, TypeVar

from evalstream.tasksets.dataset.cells import LETTERS
from evalstream.tasksets.dataset.choices import lettered

_Task = TypeVar("_Task", bound=dict[str, Any])


def shuffled(task: _Task, seed: int) -> _Task:
    """A copy with its choices in another order, which depends on the seed and the prompt, and never on the answer."""
    [message], texts = task["messages"], task["choices"]
    draw = random.Random(f"{seed}/{message['content']}").random  # the one method that no Python release changes
    order = sorted(range(len(texts)), key=lambda _: draw())
    result = copy.copy(task)
    result["choices"] = [texts[place] for place in order]
    result["messages"] = [
        {**message, "content": message["content"].replace(lettered(texts), lettered(result["choices"]))}
    ]
    result["answers"] = sorted(LETTERS[order.index(LETTERS.index(letter))] for letter in task["answers"])
    return result
