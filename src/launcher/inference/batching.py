"""Chooses which waiting requests are generated together. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

BATCH_SIZE = 16
_BATCH_TOKENS = 8192  # prompt tokens in a batch; bounds the memory that attention takes
# CTranslate2 prefills a batch only up to its shortest prompt, and feeds the rest of the others a token at a time.
_LENGTH_SPREAD = 64


@dataclass(frozen=True)
class Sampler:
    temperature: float
    top_p: float = 1.0
    top_k: int = 0
    seed: int | None = None

    @property
    def draws_from_seed(self) -> bool:
        return self.seed is not None and self.temperature > 0


@dataclass(frozen=True)
class GenerationRequest:
    prompt: list[int]
    max_tokens: int
    sampler: Sampler
    stop: tuple[str, ...] = ()
    continues_text: bool = False
    """The prompt is plain text, and not a chat that ends where a reply opens."""
    top_logprobs: int | None = None
    """If set, the prompt is scored, with this many of the likeliest tokens at each place. `max_tokens` is 0 or 1."""


def next_batch(waiting: Sequence[GenerationRequest], free_slots: int) -> list[int]:
    """Choose the next batch, as positions in `waiting`.

    It holds the oldest request, so that none starves, and others with the same sampler and a similar prompt length.
    """
    first = waiting[0]
    # A seeded request runs alone: a batch shares one random stream, and its size affects rounding.
    # So does one to be scored, as it holds a figure for every token of the vocabulary at every place in its prompt.
    if first.sampler.seed is not None or first.top_logprobs is not None:
        return [0]
    alike = [at for at, other in enumerate(waiting) if other.sampler == first.sampler and other.top_logprobs is None]
    alike.sort(key=lambda at: abs(len(waiting[at].prompt) - len(first.prompt)))
    size = min(BATCH_SIZE, -(-len(waiting) // free_slots))
    batch: list[int] = []
    for at in alike[:size]:
        lengths = [len(waiting[member].prompt) for member in (*batch, at)]
        if not batch or (max(lengths) - min(lengths) <= _LENGTH_SPREAD and sum(lengths) <= _BATCH_TOKENS):
            batch.append(at)
    return batch
