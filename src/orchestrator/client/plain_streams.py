"""Streamed calls straight to a server over plain HTTP, such as vLLM on a cluster, which can write very many tokens.

A server sends an HTTP chunk for each token, and wreq, which makes all other requests, hands each from its own thread to
ours. aiohttp gives all that has arrived in one piece, and lets us read less often than the server writes.
"""

import asyncio
import contextlib
import io
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from orchestrator.client.faults import Fault

# A read costs as much as many tokens do, so after a small one the next waits. That delays a reply's end by at most
# this share of its time, and by at most these seconds.
_PAUSE_SHARE, _LONGEST_PAUSE = 0.03, 0.5
_SHORTEST_PAUSE = 0.005
_SMALL_READ = 1 << 14
_LARGE_BODY = 1 << 18
_CHECK_SECONDS = 1.0


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """Skip a connection that received something while idle, which would be taken for the next call's reply."""
        while True:
            connection = await super().connect(*args, **kwargs)
            if connection.protocol is None or not connection.protocol.should_close:
                return connection
            connection.close()


class PlainStreams:
    """A connection pool. It keeps no cookies, follows no redirect, and leaves timing a call to the caller."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=4),  # uvicorn's is 5 s, and would race with a new request
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            # While less than this is buffered, aiohttp restarts its parser for each chunk that is taken out.
            read_bufsize=2 * _SMALL_READ,
        )

    @contextlib.asynccontextmanager
    async def post(
        self, url: URL, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, AsyncIterator[bytes]]]:
        """The response, and its body in pieces. Raises Fault."""
        # A file is sent in pieces, so that the rest stays unsent if the call ends first.
        data = io.BytesIO(body) if len(body) > _LARGE_BODY else body
        try:
            async with self._session.post(url, headers=headers, data=data, allow_redirects=False) as response:
                _fail_if_disconnected(response, first=True)
                async with contextlib.aclosing(_pieces(response)) as pieces:
                    yield response, pieces
        except aiohttp.ClientConnectorError as error:
            cause = error.os_error
            reason = os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else cause
            raise Fault("network", f"cannot connect: {reason}") from None
        except TimeoutError:
            raise Fault("network", "cannot connect: it timed out") from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            # A response error's own text quotes the URL, which may hold a key.
            text = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise Fault("network", f"the connection failed: {text}") from None

    async def aclose(self) -> None:
        await self._session.close()


async def _pieces(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
    began, loop = time.monotonic(), asyncio.get_running_loop()
    while piece := await response.content.readany():
        yield piece
        pause = min(_LONGEST_PAUSE, _PAUSE_SHARE * (time.monotonic() - began))
        transport = response.connection.transport if response.connection else None
        if pause >= _SHORTEST_PAUSE and len(piece) < _SMALL_READ and transport and transport.is_reading():
            transport.pause_reading()
            loop.call_later(pause, _resume_reading, transport)


def _resume_reading(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.resume_reading()


def _fail_if_disconnected(response: aiohttp.ClientResponse, first: bool = False) -> None:
    """Keep checking until the body has come. On a malformed chunk aiohttp disconnects without waking the reader."""
    if response.content.is_eof() or (connection := response.connection) is None:
        return
    if connection.closed and not first:
        response.content.set_exception(aiohttp.ClientPayloadError("the reply broke off"))
    else:
        asyncio.get_running_loop().call_later(_CHECK_SECONDS, _fail_if_disconnected, response)
