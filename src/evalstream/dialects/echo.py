"""The completions API as a way to score text: with `echo`, a server lists a log-probability for each prompt token.

This is the client side of a dialect, and no value of `client.api`. A request's messages are its prompts.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from evalstream.dialects import completions
from evalstream.dialects.base import Completion, OutgoingRequest
from evalstream.likelihood import Likelihood
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import dumps, loads

if TYPE_CHECKING:
    from evalstream.config.client import Sampling

PATH = completions.PATH
CAP_FIELDS = completions.CAP_FIELDS
amend_reply = None
optional_fields = completions.optional_fields
stream_reader = completions.stream_reader

# SGLang refuses `max_tokens: 0`, and silently scores no prompt under `logprobs: 0`.
_SCORING = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


class ScoredPrompt(msgspec.Struct):
    """A prompt's tokens as a server lists them. The first has no probability, since nothing comes before it."""

    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]

    def start_of(self, continuation: str) -> int | None:
        """The position from which the tokens spell exactly `continuation`, if there is one.

        There is none if it begins inside a token, or if the server misspells one: SGLang drops SentencePiece's leading
        spaces, and gives the bytes of a split character as Latin-1. No server's `text_offset` is any better.
        """
        at, tail = len(self.tokens), ""
        # vLLM spells a split character's first bytes as "", and gives the whole of it to the last.
        while at and (len(tail) < len(continuation) or not self.tokens[at - 1]):
            at -= 1
            tail = self.tokens[at] + tail
        return at if tail == continuation else None

    def start_after(self, context: "ScoredPrompt") -> int:
        """The position of the first token that the context alone does not have."""
        pairs = enumerate(zip(self.tokens, context.tokens, strict=False))
        return next((at for at, (own, other) in pairs if own != other), len(context.tokens))

    def likelihood_from(self, start: int) -> Likelihood:
        own = [logprob or 0.0 for logprob in self.token_logprobs[start:]]
        best = [max((top or {}).values()) for top in self.top_logprobs[start:]]
        return Likelihood(sum(own), all(mine >= top for mine, top in zip(own, best, strict=True)), len(own))


class _Choice(msgspec.Struct):
    index: int
    logprobs: ScoredPrompt


def sampling_fields(sampling: "Sampling") -> dict[str, Any]:
    """Sampling has no bearing on a likelihood, but `extra_body` may choose an adapter or a route."""
    return sampling.extra_body


def write_request(request: OutgoingRequest) -> bytes:
    prompts = [loads(message)["content"] for message in request.messages]
    return dumps({**request.sampling, **_SCORING, "model": request.model, "prompt": prompts})


def read_reply(body: Any) -> Completion | None:
    """The reply's `logprobs` is a ScoredPrompt for each prompt, or empty if the server did not score the prompts."""
    answers = body if isinstance(body, list) else [body]  # llama.cpp answers several prompts with a list
    if not answers or not isinstance(answers[0], dict) or not isinstance(choices := answers[0].get("choices"), list):
        return None
    # The generated token is of no use, but a choice without one was aborted.
    each = [completions.read_reply({**answers[0], "choices": [dict(one)]}) for one in choices if isinstance(one, dict)]
    if not each or not all(isinstance(one, Completion) for one in each):
        return None
    usage = each[0].usage if each[0] else Usage()
    prompts = _scored_prompts(choices, usage.prompt_tokens)
    if any(None in one.token_logprobs[1:] or not all(one.top_logprobs[1:]) for one in prompts):
        return None  # JSON has no NaN, so that is what a server's numerical failure looks like
    return Completion(Reply({}, "stop", logprobs=prompts), usage)


def _scored_prompts(choices: Sequence[Any], prompt_tokens: int | None) -> list[ScoredPrompt]:
    try:
        listed = [one.logprobs for one in sorted(msgspec.convert(choices, list[_Choice]), key=lambda one: one.index)]
    except msgspec.ValidationError:
        return []
    # The last entry is the generated token.
    prompts = [ScoredPrompt(one.tokens[:-1], one.token_logprobs[:-1], one.top_logprobs[:-1]) for one in listed]
    is_whole = all(0 < len(one.tokens) == len(one.token_logprobs) == len(one.top_logprobs) for one in prompts)
    return prompts if is_whole and prompt_tokens in (None, sum(len(one.tokens) for one in prompts)) else []
