"""A converted model in memory: text to tokens, tokens to more tokens, and back."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import msgspec
from tokenizers import Tokenizer

from launcher.inference.batching import Order
from launcher.inference.checkpoint import Card
from launcher.inference.template import ChatTemplate

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LANES = min(2, _CORES)
"""Batches that run at once. None can be joined once it runs, so with one lane a long reply would hold up all others."""
_THREADS = min(4, _CORES // LANES)
_UNSEEDED = 0xFFFFFFFF  # gives each thread a seed of its own; with any other, two lanes would write the same replies


class Model:
    def __init__(self, folder: Path, source: str) -> None:
        self.folder = folder
        self.source = source
        """The hub id or folder that it was converted from."""
        self.card = msgspec.json.decode((folder / "card.json").read_bytes(), type=Card)
        self.template = ChatTemplate(self.card.template, self.card.special_tokens)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()  # a trainer may have saved its own settings
        self._tokenizer.no_padding()
        self.vocabulary_size: int = self._tokenizer.get_vocab_size()
        self._generator = self._load(LANES)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def generate(self, batch: Sequence[Order], on_token: Callable[[int, int], bool]) -> None:
        """Blocks. `on_token(position in the batch, token)` returns whether that order needs no more.

        A batch that draws from a seed must have the process to itself, as the seed is global.
        """
        sampler, generator = batch[0].sampler, self._generator
        # A CTranslate2 thread reads the seed only once, at its first draw, so a seed needs a new generator.
        ctranslate2.set_random_seed((sampler.seed or 0) % _UNSEEDED if sampler.draws_from_seed else _UNSEEDED)
        if sampler.draws_from_seed:
            generator = self._load(1)
        generator.generate_batch(
            [[str(token) for token in order.prompt] for order in batch],
            include_prompt_in_result=False,
            max_length=max(order.cap for order in batch),
            end_token=self.card.end_ids,
            sampling_temperature=sampler.temperature or 1,
            sampling_topk=sampler.top_k if sampler.temperature else 1,
            sampling_topp=sampler.top_p,
            callback=lambda step: on_token(step.batch_id, step.token_id),
        )

    def _load(self, lanes: int) -> Any:
        return ctranslate2.Generator(str(self.folder), inter_threads=lanes, intra_threads=_THREADS)
