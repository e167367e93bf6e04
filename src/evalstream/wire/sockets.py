"""ZeroMQ sockets on the event loop: authenticated, encrypted and unbounded."""

import asyncio
from collections.abc import Callable

import zmq

from evalstream.limits import WIRE_BYTES
from evalstream.wire.shared_secret import key_pair

# libzmq's own thread answers heartbeats, so a process that is only busy never misses one.
_HEARTBEAT_MS = 5_000
_SILENCE_MS = 30_000
# Plain numbers: arithmetic on pyzmq's enums costs more than a small message does.
_READABLE, _NOBLOCK, _MORE, _EVENTS = int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.SNDMORE), int(zmq.EVENTS)


def open_socket(context: zmq.Context[zmq.Socket[bytes]], kind: int, secret: str) -> zmq.Socket[bytes]:
    """Open a ROUTER for an env-server, or a DEALER for its client."""
    socket = context.socket(kind)
    socket.linger = 0
    socket.sndhwm = socket.rcvhwm = 0
    socket.maxmsgsize = WIRE_BYTES
    socket.heartbeat_ivl = _HEARTBEAT_MS
    socket.heartbeat_timeout = _SILENCE_MS
    if kind == zmq.ROUTER:
        socket.router_mandatory = True
        socket.curve_publickey, socket.curve_secretkey = key_pair(secret, "server")
        socket.curve_server = True
    else:
        socket.curve_publickey, socket.curve_secretkey = key_pair(secret, "client")
        socket.curve_serverkey = key_pair(secret, "server")[0]
    return socket


class Watched:
    """Calls back with each multipart message that arrives on a socket."""

    def __init__(self, socket: zmq.Socket[bytes], on_message: Callable[[list[bytes]], None]) -> None:
        self.socket = socket
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._fd = socket.fileno()
        self._loop.add_reader(self._fd, self._drain_soon)
        self._scheduled = False
        self._drain_soon()

    def send(self, parts: list[bytes]) -> None:
        try:
            for part in parts[:-1]:
                self.socket.send(part, _NOBLOCK | _MORE)
            self.socket.send(parts[-1], _NOBLOCK)
        finally:
            # The descriptor is edge-triggered, and a send may consume the edge of an incoming message.
            self._drain_soon()

    def close(self, linger_ms: int = 0) -> None:
        if not self.socket.closed:
            self._loop.remove_reader(self._fd)
            self.socket.close(linger_ms)

    def _drain(self) -> None:
        """Handle one message for each iteration of the loop, so that the work it starts runs before the next."""
        self._scheduled = False
        if not self.socket.closed and self.socket.getsockopt(_EVENTS) & _READABLE:  # type: ignore[operator]
            self._drain_soon()
            self._on_message(self.socket.recv_multipart(_NOBLOCK))

    def _drain_soon(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._drain)
