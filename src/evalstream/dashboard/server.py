"""The dashboard's HTTP server: on loopback, read-only, and closed to other web sites."""

import asyncio
import hashlib
import logging
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from aiohttp import web

from evalstream.dashboard.api import Api, Query
from evalstream.dashboard.idle import IdleTimer
from evalstream.dashboard.state.open_runs import NotReady
from evalstream.dashboard.state.run_directory import NotFound
from evalstream.errors import ConfigError
from evalstream.system.json_values import dumps

log = logging.getLogger("evalstream")

# A hostile site can point its own name at 127.0.0.1, but cannot change the Host that the browser then sends.
# Any port will do, since a tunnel may forward another.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STATIC = Path(__file__).with_name("static")


def build_app(directories: Sequence[Path], on_request: Callable[[], None]) -> web.Application:
    api = Api(directories)
    # Held in memory, so that no part of a URL is ever joined to a path.
    files = {
        path.relative_to(_STATIC).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }

    @web.middleware
    async def check_host(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text="The dashboard answers only as localhost or 127.0.0.1.\n")
        on_request()
        return await handler(request)

    async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def static(request: web.Request) -> web.Response:
        if (found := files.get(request.match_info.get("file", "index.html"))) is None:
            raise web.HTTPNotFound
        return web.Response(body=found[0], content_type=found[1], charset="utf-8")

    async def answer(request: web.Request) -> web.Response:
        if (handler := api.handlers.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        status, body = await asyncio.to_thread(_call_handler, handler, request.query)
        tag = f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"'
        if status == 200 and request.headers.get("If-None-Match") == tag:
            return web.Response(status=304, headers={"ETag": tag})
        return web.Response(status=status, body=body, content_type="application/json", headers={"ETag": tag})

    app = web.Application(middlewares=[check_host])
    app.on_response_prepare.append(add_security_headers)
    app.router.add_get("/api/{name}", answer)
    app.router.add_get("/static/{file:.+}", static)
    for page in ("/", "/compare", "/run/{rest:.+}"):
        app.router.add_get(page, static)
    return app


def _call_handler(handler: Callable[[Query], object], query: Query) -> tuple[int, bytes]:
    try:
        return 200, dumps(handler(query))
    except NotReady as waiting:
        return 202, dumps({"doing": str(waiting), "progress": waiting.progress})
    except NotFound as error:
        return 404, dumps({"error": str(error)})
    except (ConfigError, OSError) as error:
        return 400, dumps({"error": str(error)})
    except Exception as error:
        log.exception("The dashboard could not answer %r", dict(query))
        return 500, dumps({"error": f"The dashboard failed on this view: {type(error).__name__}: {error}"})


async def serve(listener: socket.socket, directories: Sequence[Path], idle: IdleTimer) -> None:
    """Serve the dashboard until the idle timer runs out."""
    app = build_app(directories, idle.touch)
    # A task's key is part of a URL, and a browser sends localhost the cookies of every other local service.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, max_line_size=1 << 16, max_field_size=1 << 16)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        while not await asyncio.to_thread(idle.is_up):
            await asyncio.sleep(idle.interval)
    finally:
        await runner.cleanup()
