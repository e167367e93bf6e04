"""Which waiting requests are generated together. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

BATCH_SIZE = 16
_BATCH_TOKENS = 8192  # of prompts, whose attention is held in memory at once
# CTranslate2 reads a batch at speed only as far as its shortest prompt, and the rest a token at a time.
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
class Order:
    prompt: list[int]
    cap: int
    sampler: Sampler
    stop: tuple[str, ...] = ()


def next_batch(waiting: Sequence[Order], idle_lanes: int) -> list[int]:
    """The positions of the oldest order, so that none starves, and of those that go best with it."""
    first = waiting[0]
    # Company changes a reply: a batch draws from one random stream, and rounds to int8 a little differently.
    if first.sampler.seed is not None:
        return [0]
    alike = [at for at, order in enumerate(waiting) if order.sampler == first.sampler]
    alike.sort(key=lambda at: abs(len(waiting[at].prompt) - len(first.prompt)))
    size = min(BATCH_SIZE, -(-len(waiting) // idle_lanes))
    batch: list[int] = []
    for at in alike[:size]:
        lengths = [len(waiting[member].prompt) for member in (*batch, at)]
        if not batch or (max(lengths) - min(lengths) <= _LENGTH_SPREAD and sum(lengths) <= _BATCH_TOKENS):
            batch.append(at)
    return batch
