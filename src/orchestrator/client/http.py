"""Single HTTP requests to one base URL, whose credentials are sent nowhere else."""

import asyncio
import io
import logging
import os
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from evalstream.dialects.base import StreamReader
from evalstream.dialects.sse import EventParser
from evalstream.limits import REPLY_BYTES, too_large
from evalstream.system.hosts import is_loopback
from evalstream.system.json_values import dumps, loads
from orchestrator.client.faults import Fault
from orchestrator.client.secrets import basic_credentials, public_url

log = logging.getLogger("evalstream")

_MAX_REDIRECTS = 3
_LARGE_BODY = 1 << 18  # a larger one is sent in pieces, so that the rest stays unsent if the call ends first
_CHECK_SECONDS = 1.0
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # OpenSSL itself reads SSL_CERT_FILE


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """Skip a connection that received something while idle, which would be taken for the next call's reply."""
        while True:
            connection = await super().connect(*args, **kwargs)
            if connection.protocol is None or not connection.protocol.should_close:
                return connection
            connection.close()


def open_session() -> aiohttp.ClientSession:
    """The connection pool that all hosts share. It keeps no cookies, and leaves timing a call to the caller."""
    # uvicorn drops an idle connection after 5 s, which would race with a new request on it.
    connector = _Connector(limit=0, keepalive_timeout=4, ssl=_tls_context() or True)
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30.0)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


def _tls_context() -> ssl.SSLContext | None:
    """Trust the certificates that other tools' variables name, beside the system's. None if no variable is set."""
    context = None
    for variable in _BUNDLE_VARIABLES:
        if path := os.environ.get(variable):
            context = context or ssl.create_default_context()
            try:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
            except OSError as error:
                log.warning("Ignoring $%s, since %s cannot be read as certificates: %s", variable, path, error)
    return context


class Streaming(NamedTuple):
    """How to read a response that comes as server-sent events."""

    new_reader: Callable[[], StreamReader]
    on_progress: Callable[[], None] | None
    """Called whenever the reply grows."""


@dataclass(slots=True)
class Response:
    status: int
    retry_after: str | None
    body: bytes
    parsed: Any = None

    def json(self) -> Any:
        """The parsed body, or None if it is not JSON."""
        try:
            return loads(self.body) if self.parsed is None else self.parsed
        except ValueError:
            return None


class Host:
    def __init__(self, session: aiohttp.ClientSession, base_url: str, headers: Mapping[str, str]) -> None:
        self.name = public_url(base_url)
        self._session = session
        self._base = URL(base_url).with_user(None)
        self._headers = {"Content-Type": "application/json", "User-Agent": "evalstream"}
        if credentials := basic_credentials(base_url):
            self._headers["Authorization"] = f"Basic {credentials}"
        self._headers |= {name.title(): value for name, value in headers.items()}
        for framing in ("Content-Length", "Transfer-Encoding"):
            self._headers.pop(framing, None)
        self._proxy = _proxy_for(self._base)
        self._urls: dict[str, URL] = {}

    async def request(self, path: str, body: bytes | None = None, streaming: Streaming | None = None) -> Response:
        """GET a path, or POST if there is a body. A path that starts with / is from the host's root. Raises Fault."""
        method = "GET" if body is None else "POST"
        try:
            if (url := self._urls.get(path)) is None:
                route, _, query = path.partition("?")
                full = route if route.startswith("/") else f"{self._base.path.rstrip('/')}/{route}"
                url = self._urls[path] = self._base.with_path(full).with_query(self._base.query).extend_query(query)
            for _ in range(_MAX_REDIRECTS):
                data = io.BytesIO(body) if body and len(body) > _LARGE_BODY else body
                # aiohttp's own redirects would take a key in a custom header along to another host.
                async with self._session.request(
                    method, url, data=data, headers=self._headers, proxy=self._proxy, allow_redirects=False
                ) as response:
                    if not (300 <= response.status < 400 and "Location" in response.headers):
                        _fail_if_disconnected(response, first=True)
                        return await _read(response, streaming)
                url = url.join(URL(response.headers["Location"])).with_user(None)
                if url.origin() != self._base.origin():
                    break
        except aiohttp.ClientConnectorCertificateError as error:
            advice = "To trust its certificate or its authority, set SSL_CERT_FILE to a PEM file that holds it."
            raise Fault("fatal", f"TLS failed: {error}. {advice}") from None
        except aiohttp.ClientSSLError as error:
            raise Fault("network", f"TLS failed: {error}") from None
        except aiohttp.ClientConnectorError as error:
            raise Fault("network", f"cannot connect: {error.os_error}") from None
        except TimeoutError:
            raise Fault("network", "cannot connect: it timed out") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            # A response error's own text quotes the URL, which may hold a key or the proxy's password.
            reason = f"{error.status}, {error.message}" if isinstance(error, aiohttp.ClientResponseError) else error
            raise Fault("network", f"the connection failed: {type(error).__name__}: {reason}") from None
        raise Fault(
            "fatal",
            f"it redirects to {public_url(str(url))}, where its key was not configured to go; "
            "set client.base_url to the right place",
        )


def _fail_if_disconnected(response: aiohttp.ClientResponse, first: bool = False) -> None:
    """Keep checking until the body has come. On a malformed chunk aiohttp disconnects without waking the reader."""
    if response.content.is_eof() or (connection := response.connection) is None:
        return
    if connection.closed and not first:
        response.content.set_exception(aiohttp.ClientPayloadError("the reply broke off"))
    else:
        asyncio.get_running_loop().call_later(_CHECK_SECONDS, _fail_if_disconnected, response)


async def _read(response: aiohttp.ClientResponse, streaming: Streaming | None) -> Response:
    is_stream = response.status == 200 and "event-stream" in response.headers.get("Content-Type", "")
    reader, parser = streaming.new_reader() if streaming and is_stream else None, EventParser()
    pieces, size = [], 0
    while not (reader and reader.ended) and (piece := await response.content.readany()):
        size += len(piece)
        if size > REPLY_BYTES:
            raise Fault("request", too_large("the reply", REPLY_BYTES))
        if reader is None:
            pieces.append(piece)
        elif sum(reader.add(*event) for event in parser.feed(piece)) and streaming and streaming.on_progress:
            streaming.on_progress()
    if reader is None:
        return Response(response.status, response.headers.get("Retry-After"), b"".join(pieces))
    for event in parser.feed(b"\n"):  # the last line may lack its end
        reader.add(*event)
    if (body := reader.body()) is None:
        raise Fault("network", "the stream ended before the reply did")
    return Response(200, None, dumps(body), body)


def _proxy_for(url: URL) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would look it up on a thread for every request."""
    if is_loopback(url.host) or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
