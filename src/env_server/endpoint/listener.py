"""The worker's one HTTP server. A request's key says which endpoint it is for."""

import asyncio
import contextlib
import contextvars
import functools
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Protocol

from aiohttp import web

from env_server.endpoint import deadlock
from evalstream.dialects import DEFAULT_DIALECT
from evalstream.dialects.base import Dialect

# Other providers' clients are known too, so that their 404 is charged to an episode and does not pass for a score.
_KEY_HEADERS = ("Authorization", "x-api-key", "api-key", "x-goog-api-key")
_SHUTDOWN_SECONDS = 0.1


class Handler(Protocol):
    async def handle(self, request: web.BaseRequest) -> web.StreamResponse: ...

    def blocking_for(self) -> float:
        """Seconds for which its episode has been holding the event loop. Called from another thread."""

    def note_deadlock(self) -> None:
        """Fail the endpoint, since its episode blocks the event loop. Called from another thread."""


handlers: dict[str, Handler] = {}
"""The open endpoints, by key."""


async def base_url() -> str:
    """Return the server's address, and start it on first use."""
    return await asyncio.shield(_listening())


@contextlib.asynccontextmanager
async def serve_alone(listening: socket.socket, key: str, handler: Handler) -> AsyncIterator[str]:
    """Serve one endpoint, and no other, on a sandbox's socket. Gives its address, and closes the socket at the end."""
    server = web.Server(functools.partial(_route, served={key: handler}), access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_SECONDS)
    with listening:
        await runner.setup()
        try:
            start = web.SockSite(runner, listening).start()
            await asyncio.get_running_loop().create_task(start, context=contextvars.Context())
            yield _url(listening)
        finally:
            await runner.cleanup()


def refusal(status: int, error: BaseException | str, dialect: Dialect = DEFAULT_DIALECT) -> web.Response:
    body, headers = dialect.write_error(error), {"x-should-retry": "false"}
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)


@functools.cache
def _listening() -> asyncio.Task[str]:
    # In an empty context: otherwise every connection would be charged to the first episode, and end with it.
    return asyncio.get_running_loop().create_task(_listen(), context=contextvars.Context())


async def _listen() -> str:
    loop, server = asyncio.get_running_loop(), web.Server(_route, access_log=None, handler_cancellation=True)
    runner, listening = web.ServerRunner(server), socket.create_server(("127.0.0.1", 0))
    await runner.setup()
    await web.SockSite(runner, listening, backlog=4096).start()

    def hand_back(connection: socket.socket) -> None:
        asyncio.run_coroutine_threadsafe(loop.connect_accepted_socket(server, connection), loop)

    threading.Thread(target=deadlock.watch, args=(listening, _blockers, hand_back), daemon=True).start()
    return _url(listening)


def _url(listening: socket.socket) -> str:
    return f"http://127.0.0.1:{listening.getsockname()[1]}/v1"


def _blockers() -> dict[str, Callable[[], None]]:
    patience = deadlock.PATIENCE_SECONDS
    return {key: one.note_deadlock for key, one in handlers.copy().items() if one.blocking_for() > patience}


async def _route(request: web.BaseRequest, served: Mapping[str, Handler] = handlers) -> web.StreamResponse:
    keys = (request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS)
    if (handler := next(filter(None, map(served.get, keys)), None)) is None:
        return refusal(401, "no open endpoint has this key; a key is good only inside its `async with` block")
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits for it before a large body
    return await handler.handle(request)
