"""Requests to one URL, whose head is encoded once.

aiohttp connects, pools, tunnels, parses and decompresses. Its `ClientSession` is left out: it builds the same head
anew for each call, which would be a third of all the CPU time that the orchestrator spends on an episode.
"""

import asyncio
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from orchestrator.client.secrets import basic_credentials

_PATIENCE = aiohttp.ClientTimeout(total=None, sock_connect=30.0)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Handler(ResponseHandler):
    def set_exception(self, exc: Any, *cause: Any, **named: Any) -> None:
        # aiohttp reports a broken chunk only to a reader of heads, and leaves the body's reader waiting for ever.
        if isinstance(exc, HttpProcessingError) and self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(exc)
        super().set_exception(exc, *cause, **named)


class Arrival(NamedTuple):
    """A response whose body is still to be read. Its connection must be given to `release`."""

    connection: Connection
    head: RawResponseMessage
    content: aiohttp.StreamReader


class Route:
    def __init__(
        self, connector: aiohttp.BaseConnector, url: URL, headers: Mapping[str, str], proxy: URL | None
    ) -> None:
        """Raises ValueError."""
        self.url = url
        self._connector = connector
        self._request = aiohttp.ClientRequest("GET", url, headers=headers, proxy=proxy, loop=asyncio.get_running_loop())
        target, fields = url.raw_path_qs, self._request.headers.copy()
        for framing in ("Content-Length", "Transfer-Encoding"):
            fields.popall(framing, None)
        if proxy is not None and url.scheme == "http":  # for https, the connector opens a tunnel
            target = str(url.with_fragment(None))
            if credentials := basic_credentials(str(proxy)):
                fields["Proxy-Authorization"] = f"Basic {credentials}"
        lines = [f"{target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        if any(map(_CONTROL.search, lines)):
            raise ValueError("a header holds a line break or a control character")
        self._head = "\r\n".join(lines).encode()

    async def send(self, body: bytes | None) -> Arrival:
        """GET, or POST if there is a body."""
        connection = await self._connector.connect(self._request, [], _PATIENCE)
        while connection.protocol:  # true if it holds a response, which must have come unasked while it was idle
            _abort(connection)
            connection = await self._connector.connect(self._request, [], _PATIENCE)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.set_response_params(read_until_eof=True)
            if body is None:
                transport.write(b"GET %b\r\n\r\n" % self._head)
            else:
                transport.write(b"POST %b\r\nContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))
            head, content = await protocol.read()
            while 100 <= head.code < 200:  # an interim response, as a gateway may send while it waits
                head, content = await protocol.read()
        except BaseException:
            _abort(connection)  # or its next call would get the reply to this one
            raise
        return Arrival(connection, head, content)


def release(connection: Connection) -> None:
    """Keeps it for the next call only if the whole request has gone and the whole body has come."""
    if (transport := connection.transport) is not None and transport.get_write_buffer_size():
        _abort(connection)
    else:
        connection.release()


def _abort(connection: Connection) -> None:
    """Closing alone would first send the rest of the request, for as long as the server takes to read it."""
    if (transport := connection.transport) is not None:
        transport.abort()
    connection.close()
