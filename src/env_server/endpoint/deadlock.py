"""Refuses a request whose own episode is blocking the event loop that would answer it.

A blocking client or `subprocess.run` in an episode would otherwise wait until some deadline, and score 0.
"""

import contextlib
import socket
import time
from collections.abc import Callable, Mapping

from evalstream.dialects.chat import write_error
from evalstream.errors import EpisodeError

PATIENCE_SECONDS = 5.0  # an episode may do some blocking work while its agent runs in the background
_POLL_SECONDS = 0.25
_HEAD_BYTES = 1 << 16


class EndpointBlocked(EpisodeError):
    def __init__(self) -> None:
        super().__init__(
            "the episode blocks the event loop, so its endpoint cannot answer its agent. Use AsyncOpenAI or "
            "asyncio.create_subprocess_exec, or run the blocking code through asyncio.to_thread."
        )


def watch(
    listening: socket.socket,
    blockers: Callable[[], Mapping[str, Callable[[], None]]],
    hand_back: Callable[[socket.socket], object],
) -> None:
    """Refuse the requests of an episode that blocks the event loop. Run it on a thread of its own.

    `blockers` gives that episode's keys, each with a function that fails its endpoint. Only a request's key says
    whose it is, so this accepts every connection, and passes the others to `hand_back` once the loop runs again.
    """
    held: list[socket.socket] = []
    while True:
        time.sleep(_POLL_SECONDS)
        if not (blocking := blockers()):
            while held:
                hand_back(held.pop(0))
            continue
        with contextlib.suppress(OSError):
            while True:
                held.append(listening.accept()[0])
        for connection in list(held):
            head = _peek(connection)
            if end := next((end for key, end in blocking.items() if key.encode() in head), None):
                end()
                held.remove(connection)
                _refuse(connection)


def _peek(connection: socket.socket) -> bytes:
    try:
        return connection.recv(_HEAD_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError:
        return b""


def _refuse(connection: socket.socket) -> None:
    body = write_error(EndpointBlocked())
    head = b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
    with connection, contextlib.suppress(OSError):
        connection.settimeout(1)
        connection.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        while connection.recv(_HEAD_BYTES):  # closing on unread bytes would reset it before the answer is read
            pass
