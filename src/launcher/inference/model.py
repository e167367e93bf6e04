"""A converted model in memory: its tokenizer, chat template and CTranslate2 generator."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import msgspec
import numpy
from tokenizers import Tokenizer

from launcher.inference.batching import GenerationRequest
from launcher.inference.checkpoint import ModelInfo
from launcher.inference.template import ChatTemplate

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PARALLEL_BATCHES = min(2, _CORES)
"""A running batch takes no new requests, so with only one at a time a long reply would delay all others."""
_THREADS = min(4, _CORES // PARALLEL_BATCHES)
_UNSEEDED = 0xFFFFFFFF  # each thread then picks its own seed; with any other, parallel batches would sample alike


class Model:
    def __init__(self, folder: Path, source: str) -> None:
        self.folder = folder
        self.source = source
        """The hub id or folder that it was converted from."""
        self.info = msgspec.json.decode((folder / "card.json").read_bytes(), type=ModelInfo)
        self.template = (
            None if self.info.template is None else ChatTemplate(self.info.template, self.info.special_tokens)
        )
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()  # a trainer may have saved its own settings
        self._tokenizer.no_padding()
        self.vocabulary_size: int = self._tokenizer.get_vocab_size()
        self._generator = self._load(PARALLEL_BATCHES)
        self.precision: str = self._generator.compute_type.partition("_")[0]
        """Of the matrix products: "float32" or "int8"."""

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, tokens: list[int], skip_special_tokens: bool = True) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens))

    def next_token_logprobs(self, prompt: list[int]) -> Any:
        """An array with a row for each token of the prompt: the log-probabilities of the token that follows it."""
        return numpy.asarray(self._generator.forward_batch([prompt], return_log_probs=True))[0]

    def generate(self, batch: Sequence[GenerationRequest], on_token: Callable[[int, int], bool]) -> None:
        """Generate a batch, blocking until it ends.

        `on_token(position in the batch, token)` returns whether that request is done.
        A batch that draws from a seed must be the only one running, as the seed is global.
        """
        sampler, generator = batch[0].sampler, self._generator
        # A CTranslate2 thread reads the seed only once, at its first draw, so a seed needs a new generator.
        ctranslate2.set_random_seed((sampler.seed or 0) % _UNSEEDED if sampler.draws_from_seed else _UNSEEDED)
        if sampler.draws_from_seed:
            generator = self._load(1)
        generator.generate_batch(
            [[str(token) for token in request.prompt] for request in batch],
            include_prompt_in_result=False,
            max_length=max(request.max_tokens for request in batch),
            end_token=self.info.end_ids,
            sampling_temperature=sampler.temperature or 1,
            sampling_topk=sampler.top_k if sampler.temperature else 1,
            sampling_topp=sampler.top_p,
            callback=lambda step: on_token(step.batch_id, step.token_id),
        )

    def _load(self, parallel_batches: int) -> Any:
        return ctranslate2.Generator(str(self.folder), inter_threads=parallel_batches, intra_threads=_THREADS)
