"""Queues requests, runs them in batches, and replaces the model between batches."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from evalstream.dialects.translation import first_stop
from launcher.inference.batching import GenerationRequest, next_batch
from launcher.inference.model import PARALLEL_BATCHES, Model
from launcher.inference.scoring import score_prompt

_GATHER_SECONDS = 0.02  # wait this long before batching, since requests sent together arrive a moment apart


class GenerationFailed(Exception):
    pass


class Generation:
    """One reply in progress. A generating thread adds tokens while the event loop reads the text."""

    def __init__(self, request: GenerationRequest, model: Model) -> None:
        self.request = request
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self.logprobs: dict[str, Any] | None = None
        self.is_done = False
        """Finished, failed or abandoned."""
        self._model = model
        # SentencePiece drops a space at the start of what it decodes, which a reply that continues text must keep.
        self._lead_in = model.encode(".") if request.continues_text else []
        self._lead_in_text = model.decode(self._lead_in)
        self._sent = 0
        self._loop = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[str | Exception | None] = asyncio.Queue()

    async def pieces(self) -> AsyncIterator[str]:
        while (piece := await self._pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    def add(self, token: int) -> bool:
        """Append a token and publish the text that is now final. Returns whether the reply is done."""
        if self.is_done:
            return True
        self.tokens.append(token)
        ended = token in self._model.info.end_ids
        last = ended or len(self.tokens) >= self.request.max_tokens
        text = self._model.decode([*self._lead_in, *(self.tokens[:-1] if ended else self.tokens)])
        text, stopped = final_text(text.removeprefix(self._lead_in_text), self.request.stop, last)
        if len(text) > self._sent:
            self._put(text[self._sent :])
            self._sent = len(text)
        if last or stopped:
            self._finish("stop" if ended or stopped else "length")
        return self.is_done

    def score(self) -> None:
        """Score the prompt, blocking until that is done. The same pass gives the one token that may be asked for."""
        self.logprobs, generated = score_prompt(self._model, self.request)
        if generated:
            self.add(generated[0])
        else:
            self._finish("length")

    def fail(self, reason: str) -> None:
        if not self.is_done:
            self.is_done = True
            self._put(GenerationFailed(reason))

    def _finish(self, reason: str) -> None:
        self.finish_reason, self.is_done = reason, True
        self._put(None)

    def _put(self, piece: str | Exception | None) -> None:
        self._loop.call_soon_threadsafe(self._pieces.put_nowait, piece)


def final_text(text: str, stops: Sequence[str], last: bool) -> tuple[str, bool]:
    """Return the part of a reply that no further token can change, and whether a stop string has ended it."""
    if stop := first_stop(text, stops):
        return text.partition(stop)[0], True
    if last:
        return text, False
    text = text.rstrip("\ufffd")  # a character whose other bytes are still to come
    return text[: max(0, len(text) - max(map(len, stops), default=1) + 1)], False


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.generated_tokens = 0
        self._waiting: list[Generation] = []
        self._batches: dict[asyncio.Task[None], list[Generation]] = {}
        self._waiting_for_swap = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._swap_lock = asyncio.Lock()

    @property
    def running(self) -> int:
        return sum(not generation.is_done for batch in self._batches.values() for generation in batch)

    @property
    def waiting(self) -> int:
        return len(self._waiting) + self._waiting_for_swap

    @contextlib.asynccontextmanager
    async def submit(self, prepare: Callable[[Model], GenerationRequest]) -> AsyncIterator[Generation]:
        """Queue a request. Leaving the block, as a handler does when its client disconnects, cancels it."""
        self._waiting_for_swap += 1
        try:
            async with self._swap_lock:  # tokenize with the model that will answer
                generation = Generation(prepare(self.model), self.model)
        finally:
            self._waiting_for_swap -= 1
        self._waiting.append(generation)
        self._dispatch_soon()
        try:
            yield generation
        finally:
            generation.is_done = True
            if generation in self._waiting:
                self._waiting.remove(generation)
            self._dispatch_soon()

    async def swap(self, load: Callable[[], Model]) -> None:
        """Replace the model once earlier requests finish, holding later ones. If `load` raises, the old one stays."""
        async with self._swap_lock:
            await self._idle.wait()
            self.model = await asyncio.to_thread(load)

    def _dispatch_soon(self) -> None:
        self._idle.clear()
        asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._dispatch)

    def _dispatch(self) -> None:
        while self._waiting and len(self._batches) < PARALLEL_BATCHES:
            heads = [self._waiting[0], *(batch[0] for batch in self._batches.values())]
            if self._batches and any(generation.request.sampler.draws_from_seed for generation in heads):
                break
            chosen = next_batch(
                [generation.request for generation in self._waiting], PARALLEL_BATCHES - len(self._batches)
            )
            batch = [self._waiting[at] for at in chosen]
            self._waiting = [generation for generation in self._waiting if generation not in batch]
            task = asyncio.create_task(asyncio.to_thread(_generate, self.model, batch))
            self._batches[task] = batch
            task.add_done_callback(self._on_batch_done)
        if not self._waiting and not self._batches:
            self._idle.set()

    def _on_batch_done(self, task: asyncio.Task[None]) -> None:
        self.generated_tokens += sum(len(generation.tokens) for generation in self._batches.pop(task))
        self._dispatch_soon()


def _generate(model: Model, batch: list[Generation]) -> None:
    reason = "the model stopped before the reply was over"
    try:
        if batch[0].request.top_logprobs is None:
            model.generate([generation.request for generation in batch], lambda at, token: batch[at].add(token))
        else:
            batch[0].score()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    for generation in batch:
        generation.fail(reason)
