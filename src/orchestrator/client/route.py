"""Requests to one URL, whose head is encoded once.

aiohttp connects, pools, tunnels, parses and decompresses. Its `ClientSession` is left out: it builds the same head
anew for each call, which would be a third of all the CPU time that the orchestrator spends on an episode.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage
from yarl import URL

from orchestrator.client.secrets import basic_credentials

_PATIENCE = aiohttp.ClientTimeout(total=None, sock_connect=30.0)


class Arrival(NamedTuple):
    """A response whose body is still to be read. Its connection must be released or closed."""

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
        if not all(map(str.isprintable, lines)):
            raise ValueError("a header holds a line break or a control character")
        self._head = "\r\n".join(lines).encode()

    async def send(self, body: bytes | None) -> Arrival:
        """GET, or POST if there is a body."""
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
            connection.close()  # or its next call would get the reply to this one
            raise
        return Arrival(connection, head, content)
