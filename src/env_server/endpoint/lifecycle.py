"""Opens and closes one seat's endpoint, and decides what its `async with` block raises."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator

from env_server.dispatch.abandoned_calls import GaveUp
from env_server.dispatch.context import DispatchContext
from env_server.endpoint import listener
from env_server.endpoint.recorded_requests import RecordedRequests
from env_server.endpoint.replay_stable_messages import History
from env_server.endpoint.session import EndpointSession
from evalstream.endpoint import Endpoint
from evalstream.errors import EpisodeError, LimitReached


@contextlib.asynccontextmanager
async def open_endpoint(
    context: DispatchContext,
    seat: str,
    name: str,
    inside: socket.socket | None = None,
    whole: RecordedRequests | None = None,
) -> AsyncIterator[Endpoint]:
    """Serve a seat inside the block, on this host's loopback address or on a socket that listens `inside` a sandbox.

    `name` is the same on a replay, and names the tool results that it records. With `whole`, whole requests are
    recorded instead.
    """
    history = History(name, context.dispatch.results, None if whole else context.requests.record_result)
    with context.account.clock.paused():
        url = "" if inside else await listener.base_url()
    key, role = f"evalstream-{secrets.token_urlsafe(24)}", context.rules[seat].role
    # A judge is still needed once the rollout's time is up.
    deadline = context.interruptible() if role == "policy" else contextlib.nullcontext()
    block = asyncio.timeout(None)
    session = EndpointSession(context, seat, history, block, whole)
    raised: Exception | None = None
    try:
        try:
            serving = listener.serve_alone(inside, key, session) if inside else contextlib.nullcontext(url)
            async with serving as url, deadline, block:
                listener.handlers[key] = session
                try:
                    yield Endpoint(url, key, seat)
                finally:
                    del listener.handlers[key]
                    session.close()
        except Exception as error:
            raised = error
        if session.ending is None and (role == "judge" or context.requests.limit is None):  # a limit excuses giving up
            session.ending = await session.check_abandoned()
            if session.ending and raised:
                session.ending.add_note(f"The block had raised {raised!r:.2000}")
    finally:
        session.cancel_requests()
    if role == "judge" and raised and not isinstance(raised, LimitReached) and not isinstance(session.ending, GaveUp):
        session.reject_replies()
    if isinstance(session.ending, EpisodeError):
        context.fail(session.ending)
    if session.ending is not None:
        raise session.ending from None
    if raised is not None:
        raise raised
