"""The worker's one HTTP server. A request's key says which endpoint it is for."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable

from aiohttp import web

from env_server.endpoint.protocol import write_error

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

handlers: dict[str, Handler] = {}
"""The open endpoints, by key."""


async def base_url() -> str:
    return await asyncio.shield(_listening())


def refusal(status: int, error: BaseException | str) -> web.Response:
    headers = {"x-should-retry": "false"}
    return web.Response(status=status, body=write_error(error), content_type="application/json", headers=headers)


@functools.cache
def _listening() -> asyncio.Task[str]:
    # In an empty context: otherwise every connection would be charged to the first episode, and end with it.
    return asyncio.get_running_loop().create_task(_listen(), context=contextvars.Context())


async def _listen() -> str:
    runner = web.ServerRunner(web.Server(_route, access_log=None, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"


async def _route(request: web.BaseRequest) -> web.StreamResponse:
    key = request.headers.get("Authorization", "").rpartition(" ")[2]
    if (handler := handlers.get(key)) is None:
        return refusal(401, "no open endpoint has this key; a key is good only inside its `async with` block")
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")  # curl waits for it before a large body
    return await handler(request)
