"""The life of one seat's endpoint, and what its `async with` block raises."""

import asyncio
import contextlib
import secrets
import weakref
from collections import Counter
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from env_server.endpoint import listener
from env_server.endpoint.history import History
from env_server.endpoint.session import EndpointSession
from env_server.episode.abandoned_calls import GaveUp
from evalstream.endpoint import Endpoint
from evalstream.errors import EpisodeError, LimitReached

if TYPE_CHECKING:
    from env_server.episode.episode import LiveEpisode

_opened: "weakref.WeakKeyDictionary[LiveEpisode, Counter[str]]" = weakref.WeakKeyDictionary()


@contextlib.asynccontextmanager
async def open_endpoint(episode: "LiveEpisode", seat: str) -> AsyncIterator[Endpoint]:
    episode.calls.check_seat(seat)
    counts = _opened.setdefault(episode, Counter())
    counts[seat] += 1
    history = History(f"{seat}:{counts[seat]}", episode.results, episode.calls.keep)
    with episode.account.clock.paused():
        url = await listener.base_url()
    key, role = f"evalstream-{secrets.token_urlsafe(24)}", episode.rules[seat].role
    # A judge is still needed once the rollout's time is up.
    deadline = episode.interruptible() if role == "policy" else contextlib.nullcontext()
    block = asyncio.timeout(None)
    line = EndpointSession(episode, seat, history, block)
    raised: Exception | None = None
    try:
        try:
            async with deadline, block:
                listener.handlers[key] = line
                try:
                    yield Endpoint(url, key, seat)
                finally:
                    del listener.handlers[key]
                    line.close()
        except Exception as error:
            raised = error
        if line.ending is None and (role == "judge" or episode.calls.limit is None):  # a limit cuts calls short
            line.ending = await line.find_lost_reply()
            if line.ending and raised:
                line.ending.add_note(f"The block had raised {raised!r:.2000}")
    finally:
        line.cancel_calls()
    if role == "judge" and raised and not isinstance(raised, LimitReached) and not isinstance(line.ending, GaveUp):
        line.reject_replies()
    if isinstance(line.ending, EpisodeError):
        episode.fail(line.ending)
    if line.ending is not None:
        raise line.ending from None
    if raised is not None:
        raise raised
