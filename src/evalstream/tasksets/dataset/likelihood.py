"""The grader `likelihood`: the model writes nothing, and its answer is the choice that it finds likeliest."""

from collections.abc import Mapping
from typing import Any

from evalstream import Episode, Score
from evalstream.tasksets.dataset.cells import LETTERS, text_in


async def grade_by_likelihood(task: Mapping[str, Any], system: str | None, by_length: bool, episode: Episode) -> Score:
    *examples, prompt = map(text_in, [*task.get("examples", ()), *task["messages"]])
    solved = [asked + _after(asked, answer) for asked, answer in zip(examples[::2], examples[1::2], strict=True)]
    context = "\n\n".join(filter(None, [system, *solved, prompt]))
    texts: list[str] = task["continuations"]
    found = await episode.likelihood(context, [_after(prompt, text) for text in texts])
    figures = {
        "acc": [one.logprob for one in found],
        # By characters, as lm-eval's acc_norm is, so that the figure does not depend on the tokenizer.
        "acc_norm": [one.logprob / len(text) for one, text in zip(found, texts, strict=True)],
    }
    picks = {name: values.index(max(values)) for name, values in figures.items()}
    golds = [LETTERS.index(letter) for letter in task["answers"]]
    right = {name: float(any(texts[pick] == texts[gold] for gold in golds)) for name, pick in picks.items()}

    headline = "acc_norm" if by_length else "acc"
    values, pick = figures[headline], picks[headline]
    reason = f"the likeliest choice is {LETTERS[pick]}, with a log-probability of {values[pick]:.2f}"
    reason += " a character" if by_length else ""
    if not right[headline]:
        reason += f"; {LETTERS[golds[0]]} has {values[golds[0]]:.2f}"
    return Score(right[headline], metrics=right, answer=LETTERS[pick], gold=" or ".join(task["answers"]), reason=reason)


def _after(prompt: str, text: str) -> str:
    """The text as it follows the prompt: after a space, unless the prompt ends in white space."""
    return text if prompt[-1:].isspace() else f" {text}"
