"""Single HTTP exchanges with one base URL, whose credentials go nowhere else."""

import asyncio
import functools
import ipaddress
import urllib.request
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from evalstream.limits import REPLY_BYTES, too_large
from evalstream.system.json_values import dumps, loads
from orchestrator.client.faults import Fault
from orchestrator.client.replies import EventStream
from orchestrator.client.route import Handler, Route, release
from orchestrator.client.secrets import basic_credentials, public_url

_REDIRECTS = 3


def open_connector() -> aiohttp.TCPConnector:
    # An idle connection is dropped before uvicorn's 5 s would drop it under a new request.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    connector._factory = functools.partial(Handler, loop=asyncio.get_running_loop())  # type: ignore[assignment]
    return connector


class Response:
    __slots__ = ("body", "parsed", "retry_after", "status")

    def __init__(self, status: int, retry_after: str | None, body: bytes, parsed: Any = None) -> None:
        self.status = status
        self.retry_after = retry_after
        self.body = body
        self.parsed = parsed

    def json(self) -> Any:
        try:
            return loads(self.body) if self.parsed is None else self.parsed
        except ValueError:
            return None


class Host:
    def __init__(self, connector: aiohttp.BaseConnector, base_url: str, headers: Mapping[str, str]) -> None:
        self.name = public_url(base_url)
        self._connector = connector
        self._base = URL(base_url).with_user(None)
        self._headers = {"Content-Type": "application/json", "User-Agent": "evalstream"}
        if credentials := basic_credentials(base_url):
            self._headers["Authorization"] = f"Basic {credentials}"
        self._headers |= {name.title(): value for name, value in headers.items()}
        self._proxy = _proxy_for(self._base)
        self._routes: dict[str, Route] = {}

    async def request(self, path: str, body: bytes | None = None, silence: "Silence | None" = None) -> Response:
        """GET, or POST if there is a body. A path that starts with / is from the host's root. Raises Fault."""
        try:
            if (route := self._routes.get(path)) is None:
                full = path if path.startswith("/") else f"{self._base.path.rstrip('/')}/{path}"
                route = self._routes[path] = self._route_to(self._base.with_path(full).with_query(self._base.query))
            for _ in range(_REDIRECTS):
                connection, head, content = await route.send(body)
                try:
                    if not (300 <= head.code < 400 and "Location" in head.headers):
                        return await _read(head, content, silence)
                finally:
                    release(connection)
                url = route.url.join(URL(head.headers["Location"])).with_user(None)
                if url.origin() != self._base.origin():
                    break
                route = self._route_to(url)
        except aiohttp.ClientSSLError as error:
            transient = not isinstance(error, aiohttp.ClientConnectorCertificateError)
            raise Fault("network" if transient else "fatal", f"TLS failed: {error}") from None
        except aiohttp.ClientConnectorError as error:
            raise Fault("network", f"cannot connect: {error.os_error}") from None
        except TimeoutError:
            raise Fault("network", "cannot connect: it timed out") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            raise Fault("network", f"the connection failed: {type(error).__name__}: {error}") from None
        raise Fault(
            "fatal",
            f"it redirects to {public_url(str(url))}, where its key was not configured to go; "
            "set client.base_url to the right place",
        )

    def _route_to(self, url: URL) -> Route:
        return Route(self._connector, url, self._headers, URL(self._proxy) if self._proxy else None)


class Silence:
    """Pushes a timeout back whenever a streamed reply makes progress, but never beyond `latest`."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float, latest: float) -> None:
        self._timeout = timeout
        self._seconds = seconds
        self._latest = latest

    def broken(self) -> None:
        if not self._timeout.expired():
            self._timeout.reschedule(min(self._latest, asyncio.get_running_loop().time() + self._seconds))


async def _read(head: RawResponseMessage, content: aiohttp.StreamReader, silence: Silence | None) -> Response:
    streamed = head.code == 200 and "event-stream" in head.headers.get("Content-Type", "")
    events = EventStream() if streamed else None
    pieces, size = [], 0
    while piece := await content.readany():
        size += len(piece)
        if size > REPLY_BYTES:
            raise Fault("request", too_large("the reply", REPLY_BYTES))
        if events is None:
            pieces.append(piece)
        elif events.feed(piece) and silence:
            silence.broken()
        if events is not None and events.ended:
            break
    if events is None:
        return Response(head.code, head.headers.get("Retry-After"), b"".join(pieces))
    if (body := events.body()) is None:
        raise Fault("network", "the stream ended before the reply did")
    return Response(200, None, dumps((body.get("error") and {"error": body["error"]}) or body), body)


def _proxy_for(url: URL) -> str | None:
    """Looked up once: aiohttp's own `trust_env` does it on a thread for every request."""
    host = url.host or ""
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if loopback or urllib.request.proxy_bypass(f"{host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
