"""The queue of requests, the batches that run, and the swap of one model for another between them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from launcher.inference.batching import Order, next_batch
from launcher.inference.model import LANES, Model

_GATHER_SECONDS = 0.02  # requests that were sent together arrive a moment apart


class GenerationFailed(Exception):
    pass


class Job:
    """One reply. A generating thread adds to it while the event loop reads it."""

    def __init__(self, order: Order, model: Model) -> None:
        self.order = order
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self.is_over = False
        """Finished, failed or abandoned."""
        self._model = model
        self._sent = 0
        self._loop = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[str | Exception | None] = asyncio.Queue()

    async def pieces(self) -> AsyncIterator[str]:
        while (piece := await self._pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    def add(self, token: int) -> bool:
        """Returns whether the reply is over."""
        if self.is_over:
            return True
        self.tokens.append(token)
        ended = token in self._model.card.end_ids
        last = ended or len(self.tokens) >= self.order.cap
        text, stopped = settled_text(
            self._model.decode(self.tokens[:-1] if ended else self.tokens), self.order.stop, last
        )
        if len(text) > self._sent:
            self._put(text[self._sent :])
            self._sent = len(text)
        if last or stopped:
            self.finish_reason, self.is_over = "stop" if ended or stopped else "length", True
            self._put(None)
        return self.is_over

    def fail(self, reason: str) -> None:
        if not self.is_over:
            self.is_over = True
            self._put(GenerationFailed(reason))

    def _put(self, piece: str | Exception | None) -> None:
        self._loop.call_soon_threadsafe(self._pieces.put_nowait, piece)


def settled_text(text: str, stops: Sequence[str], last: bool) -> tuple[str, bool]:
    """The part of a reply that no further token can change, and whether a stop string has ended it."""
    if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
        return text[: min(found)], True
    if last:
        return text, False
    text = text.rstrip("\ufffd")  # a character whose other bytes are still to come
    return text[: max(0, len(text) - max(map(len, stops), default=1) + 1)], False


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.generated_tokens = 0
        self._waiting: list[Job] = []
        self._batches: dict[asyncio.Task[None], list[Job]] = {}
        self._held = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._gate = asyncio.Lock()

    @property
    def running(self) -> int:
        return sum(not job.is_over for batch in self._batches.values() for job in batch)

    @property
    def waiting(self) -> int:
        return len(self._waiting) + self._held

    @contextlib.asynccontextmanager
    async def job(self, prepare: Callable[[Model], Order]) -> AsyncIterator[Job]:
        """Leaving the block, as a handler does when its client has gone, drops whatever work remains."""
        self._held += 1
        try:
            async with self._gate:  # the prompt must be in the tokens of the model that will answer it
                job = Job(prepare(self.model), self.model)
        finally:
            self._held -= 1
        self._waiting.append(job)
        self._dispatch_soon()
        try:
            yield job
        finally:
            job.is_over = True
            if job in self._waiting:
                self._waiting.remove(job)
            self._dispatch_soon()

    async def swap(self, load: Callable[[], Model]) -> None:
        """Earlier requests are answered by the old model, and later ones by the new, unless `load` raises."""
        async with self._gate:
            await self._idle.wait()
            self.model = await asyncio.to_thread(load)

    def _dispatch_soon(self) -> None:
        self._idle.clear()
        asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._dispatch)

    def _dispatch(self) -> None:
        while self._waiting and len(self._batches) < LANES:
            heads = [self._waiting[0], *(batch[0] for batch in self._batches.values())]
            if self._batches and any(job.order.sampler.draws_from_seed for job in heads):
                break
            chosen = next_batch([job.order for job in self._waiting], LANES - len(self._batches))
            batch = [self._waiting[at] for at in chosen]
            self._waiting = [job for job in self._waiting if job not in batch]
            task = asyncio.create_task(asyncio.to_thread(_generate, self.model, batch))
            self._batches[task] = batch
            task.add_done_callback(self._finished)
        if not self._waiting and not self._batches:
            self._idle.set()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self.generated_tokens += sum(len(job.tokens) for job in self._batches.pop(task))
        self._dispatch_soon()


def _generate(model: Model, batch: list[Job]) -> None:
    reason = "the model stopped before the reply was over"
    try:
        model.generate([job.order for job in batch], lambda at, token: batch[at].add(token))
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    for job in batch:
        job.fail(reason)
