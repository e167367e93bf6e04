"""The log-probabilities of a prompt's own tokens, as the completions API lists them under `echo`."""

from itertools import accumulate
from typing import Any

import numpy

from launcher.inference.batching import GenerationRequest
from launcher.inference.model import Model


def score_prompt(model: Model, request: GenerationRequest) -> tuple[dict[str, Any], list[int]]:
    """Return a choice's `logprobs`, and the likeliest next token if the request asks for one."""
    rows = model.next_token_logprobs(request.prompt)
    generated = [int(rows[-1].argmax())] if request.max_tokens else []
    tokens = [*request.prompt, *generated]

    def spell(token: int) -> str:
        return model.decode([token], skip_special_tokens=False)

    # Nothing comes before the first token, so it has no probability.
    own: list[float | None] = [None]
    top: list[dict[str, float] | None] = [None]
    for token, row in zip(tokens[1:], rows, strict=False):
        own.append(float(row[token]))
        listed = sorted({token, *_likeliest(row, request.top_logprobs or 0)}, key=row.__getitem__)
        # Parts of characters are all spelt alike, so the likeliest goes in last, and stays.
        top.append({spell(other): float(row[other]) for other in listed})
    texts = [spell(token) for token in tokens]
    offsets = list(accumulate(map(len, texts[:-1]), initial=0))
    return {"tokens": texts, "token_logprobs": own, "top_logprobs": top, "text_offset": offsets}, generated


def _likeliest(row: Any, count: int) -> list[int]:
    return list(numpy.argpartition(row, -count)[-count:].tolist()) if count else []
