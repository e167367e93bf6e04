"""Answers lm-eval's requests with an episode's model calls."""

from collections.abc import Sequence
from typing import Any

from evalstream import Episode, LimitReached
from evalstream.dialects.translation import first_stop

Request = dict[str, Any]
"""`context` and `repeats`, then either `continuation`, or `sampling` and `stop`. A chat's context is its messages."""

_MOST_STOPS = 4  # OpenAI's limit. The reply is cut at the others when it arrives.


async def answer(requests: Sequence[Request], episode: Episode) -> list[list[Any]]:
    """Each request's responses, one for each repeat: a text, or a log-probability and whether it is greedy."""
    by_context: dict[str, list[str]] = {}
    for request in requests:
        if "continuation" in request:
            by_context.setdefault(request["context"], []).append(request["continuation"])
    scored = {}
    for context, continuations in by_context.items():
        for text, found in zip(continuations, await episode.likelihood(context, continuations), strict=True):
            scored[context, text] = found.logprob, found.greedy
    return [
        [
            scored[request["context"], request["continuation"]]
            if "continuation" in request
            else await _generate(request, episode)
            for _ in range(request["repeats"])
        ]
        for request in requests
    ]


async def _generate(request: Request, episode: Episode) -> str:
    context, stops = request["context"], request["stop"]
    messages = [{"role": "prompt", "content": context}] if isinstance(context, str) else context
    try:
        reply = await episode.complete(messages, sampling=request["sampling"] | {"stop": stops[:_MOST_STOPS] or None})
    except LimitReached:
        return ""  # graded as no reply, so that the document still counts in figures such as BLEU
    text = reply.text
    return text.partition(stop)[0] if (stop := first_stop(text, stops)) else text
