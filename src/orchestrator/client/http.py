"""Single HTTP requests to one base URL, whose credentials are sent nowhere else."""

import functools
import re
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import wreq
from wreq.http1 import Http1Options
from yarl import URL

from evalstream.dialects.base import StreamReader, parse_body
from evalstream.dialects.reply_stream import ReplyStream
from evalstream.limits import REPLY_BYTES, too_large
from evalstream.system.hosts import is_loopback
from evalstream.system.json_values import dumps
from orchestrator.client.certificates import trusted_certificates
from orchestrator.client.faults import Fault
from orchestrator.client.secrets import basic_credentials, public_url

if TYPE_CHECKING:
    from orchestrator.client.plain_streams import PlainStreams

_MAX_REDIRECTS = 3
_LARGE_BODY = 1 << 18
_HEADERS = {
    "Content-Type": "application/json",
    "User-Agent": "evalstream",
    "Accept": "*/*",  # some firewalls refuse a request without it
    "Accept-Encoding": "gzip",  # "deflate" names two formats, and wreq reads only one
}
# wreq's errors have no common base class.
_ERRORS = (*(getattr(wreq, name) for name in wreq.exceptions.__all__), RuntimeError, ValueError)
# Their text is a dump of nested causes. The URL before those may hold a key, and what follows them a proxy's password.
_CAUSES = re.compile(r"source: (.*?)(?:, connect_info: | }$)")
_WORDS = re.compile(r'(?:message|reason|error): "([^"]+)"')
_WORDLESS_CAUSES = {
    "Some(netty::Error(IncompleteMessage))": "the server disconnected",
    "Some(ProxyAuthRequired)": "it wants a valid user and password",
    "Some(TunnelUnsuccessful)": "it refused",
}


class Session:
    """The connection pools that all hosts share. They keep no cookies, and leave timing a call to the caller."""

    def __init__(self) -> None:
        self._runtime = wreq.Runtime(workers=1)  # not wreq's global one, whose threads a forked process would lack
        self._clients: dict[object, wreq.Client] = {}
        self._plain_streams: PlainStreams | None = None

    def client_for(self, url: URL, headers: Mapping[str, str]) -> wreq.Client:
        if (key := (url.origin(), *headers.items())) not in self._clients:
            proxy = _proxy_for(url)
            is_tls = url.scheme == "https" or str(proxy).startswith("https:")
            self._clients[key] = wreq.Client(
                runtime=self._runtime,
                headers=headers,
                orig_headers=["Host", *headers, "Content-Length", "Proxy-Authorization"],  # or all are lower case
                **({"proxies": [wreq.Proxy.all(proxy)]} if proxy else {"no_proxy": True}),
                tls_verify=wreq.CertStore(pem_certs=trusted_certificates() if is_tls else []),
                dns_options=wreq.DnsOptions(system_dns=True),
                http1_only=True,  # over HTTP/2, one lost connection would take every call in flight with it
                http1_options=Http1Options(allow_obsolete_multiline_headers_in_responses=True, max_headers=256),
                redirect=wreq.Policy.none(),  # its own would take a key in a custom header along to another host
                connect_timeout=timedelta(seconds=30),
                tcp_user_timeout=timedelta(minutes=5),  # a call that is paid for should outlast a network's hiccup
                pool_idle_timeout=timedelta(seconds=4),  # uvicorn's is 5 s, and would race with a new request
            )
        return self._clients[key]

    def plain_streams(self) -> "PlainStreams":
        if self._plain_streams is None:
            from orchestrator.client.plain_streams import PlainStreams  # aiohttp is slow to import

            self._plain_streams = PlainStreams()
        return self._plain_streams

    async def aclose(self) -> None:
        for client in self._clients.values():
            client.close()
        if self._plain_streams:
            await self._plain_streams.aclose()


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
            return parse_body(self.body) if self.parsed is None else self.parsed
        except ValueError:
            return None


class Host:
    def __init__(self, session: Session, base_url: str, headers: Mapping[str, str]) -> None:
        self.name = public_url(base_url)
        self._session = session
        self._base = URL(base_url).with_user(None)
        self._headers = dict(_HEADERS)
        if credentials := basic_credentials(base_url):
            self._headers["Authorization"] = f"Basic {credentials}"
        self._headers |= {name.title(): value for name, value in headers.items()}
        for framing in ("Content-Length", "Transfer-Encoding"):
            self._headers.pop(framing, None)
        self._urls: dict[str, URL] = {}

    @functools.cached_property
    def _client(self) -> wreq.Client:
        """Made for the first request, so that a bad proxy or header is that request's fault."""
        return self._session.client_for(self._base, self._headers)

    @functools.cached_property
    def _is_plain(self) -> bool:
        return self._base.scheme == "http" and not _proxy_for(self._base)

    async def request(self, path: str, body: bytes | None = None, streaming: Streaming | None = None) -> Response:
        """GET a path, or POST if there is a body. A path that starts with / is from the host's root. Raises Fault."""
        try:
            if (url := self._urls.get(path)) is None:
                route, _, query = path.partition("?")
                full = route if route.startswith("/") else f"{self._base.path.rstrip('/')}/{route}"
                url = self._urls[path] = self._base.with_path(full).with_query(self._base.query).extend_query(query)
            for _ in range(_MAX_REDIRECTS):
                if body and streaming and streaming.on_progress and self._is_plain:
                    async with self._session.plain_streams().post(url, self._headers, body) as (plain, plain_pieces):
                        answer = await _read(plain.status, plain.headers.get, plain_pieces, streaming)
                else:
                    if body is None:
                        response = await self._client.get(str(url))
                    elif len(body) <= _LARGE_BODY:
                        response = await self._client.post(str(url), body=body)
                    else:
                        response = await self._post_in_pieces(str(url), body)
                    with response.stream() as pieces:
                        header = functools.partial(_header, response)
                        answer = await _read(response.status.as_int(), header, pieces, streaming)
                if isinstance(answer, Response):
                    return answer
                url = url.join(answer).with_user(None)
                if url.origin() != self._base.origin():
                    break
        except _ERRORS as error:
            raise _fault_for(error) from None
        raise Fault(
            "fatal",
            f"it redirects to {public_url(str(url))}, where its key was not configured to go; "
            "set client.base_url to the right place",
        )

    async def _post_in_pieces(self, url: str, body: bytes) -> wreq.Response:
        """Leave the rest of a large request unsent if it is refused or given up first."""
        has_ended = False

        async def pieces() -> AsyncIterator[bytes]:
            for start in range(0, len(body), _LARGE_BODY):
                if has_ended:
                    return
                yield body[start : start + _LARGE_BODY]

        response = None
        try:
            response = await self._client.post(url, headers={"Content-Length": str(len(body))}, body=pieces())
            return response
        finally:
            has_ended = response is None or not response.status.is_success()


def _header(response: wreq.Response, name: str) -> str | None:
    value = response.headers.get(name)
    return None if value is None else str(value, "utf-8", "replace")


def _fault_for(error: Exception) -> Fault:
    causes = found[1] if (found := _CAUSES.search(str(error))) else str(error)
    reason = next(iter(_WORDS.findall(causes)), causes.rpartition("source: ")[2])
    reason = _WORDLESS_CAUSES.get(reason, reason)
    if reason == "CERTIFICATE_VERIFY_FAILED":
        advice = "If its certificate is valid and names this host, set SSL_CERT_FILE to a PEM file that holds it"
        return Fault("fatal", f"TLS failed: certificate verify failed. {advice} or its authority.")
    if isinstance(error, wreq.ProxyConnectionError):
        return Fault("network", f"cannot connect through the proxy: {reason}")
    if isinstance(error, wreq.ConnectionError):
        return Fault("network", f"{'TLS failed' if 'SSL routines' in causes else 'cannot connect'}: {reason}")
    return Fault("network", f"the connection failed: {reason}")


async def _read(
    status: int, header: Callable[[str], str | None], body_pieces: AsyncIterable[Any], streaming: Streaming | None
) -> Response | URL:
    """The response, or where it redirects to."""
    if 300 <= status < 400 and (location := header("Location")):
        return URL(location)
    is_stream = streaming and status == 200 and "event-stream" in (header("Content-Type") or "")
    stream = ReplyStream(streaming.new_reader()) if streaming and is_stream else None
    pieces, size = [], 0
    async for piece in body_pieces:
        if type(piece) is wreq.HeaderMap:  # trailers
            continue
        size += len(piece)
        if size > REPLY_BYTES:
            raise Fault("request", too_large("the reply", REPLY_BYTES))
        if stream is None:
            pieces.append(piece)
            continue
        if stream.feed(bytes(piece)) and streaming and streaming.on_progress:
            streaming.on_progress()
        if stream.reader.ended:
            break
    if stream is None:
        return Response(status, header("Retry-After"), b"".join(pieces))
    if (body := stream.body()) is None:
        raise Fault("network", "the stream ended before the reply did")
    return Response(200, None, dumps(body), body)


def _proxy_for(url: URL) -> str | None:
    """The proxy that the environment names. Loopback is never proxied."""
    if is_loopback(url.host) or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    if not (proxy := proxies.get(url.scheme) or proxies.get("all")):
        return None
    return str(URL(proxy if "://" in proxy else f"http://{proxy}"))  # wreq would take DOMAIN\user's domain for the host
