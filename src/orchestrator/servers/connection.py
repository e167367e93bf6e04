"""One socket to one env-server, from its handshake to its loss."""

import asyncio
import contextlib
import functools
import itertools
import struct
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import zmq

from evalstream.limits import WIRE_BYTES
from evalstream.wire import messages as wire
from evalstream.wire.outbox import Outbox
from evalstream.wire.shared_secret import KEY_VAR, key_path
from evalstream.wire.sockets import Watched, open_socket

# libzmq cannot tell a wrong key from a server that died in mid-handshake, except that the first happens again.
_FAILED_HANDSHAKES = 3
_SILENT_SECONDS = 5.0  # an env-server's front process runs no taskset code, so it shakes hands at once
_RETRY_SECONDS = 1.0
_PART_BYTES = WIRE_BYTES - 1024  # encryption adds a little
_RECHECK_SECONDS = 0.1  # after a timeout: if our own event loop was blocked, the answer is waiting to be read
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_CONNECTING = zmq.EVENT_CONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_HANDSHAKE_SUCCEEDED
_LARGE_MESSAGE = 1 << 16

_monitors = itertools.count()


@functools.lru_cache(4)
def _shared(message: bytes) -> bytes:
    """An equal message that came just before, so that a task's rollouts hold one copy of its image."""
    return message


class EnvServerError(Exception):
    """The env-server cannot be reached, or would not serve."""

    def __init__(self, message: str, refusal: wire.Refusal | None = None) -> None:
        super().__init__(message)
        self.refusal = refusal


class Unreachable(EnvServerError):
    """Nothing is there, though it may be later."""


class Died(EnvServerError):
    """A process ended while it was starting, so another try may go better."""


class ServerLocator(Protocol):
    """Where an env-server is."""

    is_ours: bool
    """We start it, so it listens from the moment that its address is known."""

    async def locate(self) -> str:
        """Return its address. If the server is ours, every call but the first starts a new one."""


class Connection:
    def __init__(self, address: str, secret: str, on_message: Callable[[wire.ToClient], None]) -> None:
        loop = asyncio.get_running_loop()
        self.address = address
        self.send = (outbox := Outbox[wire.ToServer](self._deliver)).put
        self.ended: asyncio.Future[EnvServerError] = loop.create_future()
        self._outbox = outbox
        self._on_message = on_message
        self._handshake: asyncio.Future[None] = loop.create_future()
        self._welcome: asyncio.Future[wire.Description] = loop.create_future()
        self._must_listen = False
        self._failed_handshakes = 0
        self._silence: asyncio.TimerHandle | None = None
        socket = open_socket(zmq.Context.instance(), zmq.DEALER, secret)
        socket.ipv6 = "[" in address
        events = _CONNECTING | _REFUSED | zmq.EVENT_DISCONNECTED
        self._events = Watched(socket.get_monitor_socket(events, f"inproc://link-{next(_monitors)}"), self._observe)
        self._socket = Watched(socket, self._receive)

    async def greet(self, contact: float, startup: float, must_listen: bool) -> wire.Description:
        """Wait `contact` seconds for the server to be there, and `startup` for its taskset to load."""
        self._must_listen = must_listen
        try:
            self._socket.socket.connect(self.address)
        except zmq.ZMQError as error:
            raise EnvServerError(f"cannot connect to {self.address}: {error}") from None
        if not await self.until(self._handshake, contact):
            raise Unreachable(f"no env-server answers at {self.address}")
        if not await self.until(self._welcome, startup):
            raise EnvServerError(f"its taskset did not load within serve.startup_timeout ({startup:g} s)")
        return self._welcome.result()

    async def until(self, future: asyncio.Future[Any], seconds: float) -> bool:
        """Wait for the future, and return whether it was done in time. Raises if the connection ends."""
        for timeout in (seconds, _RECHECK_SECONDS):
            if not (future.done() or self.ended.done()):
                await asyncio.wait([future, self.ended], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self.ended.done():
            raise self.ended.result()
        return future.done()

    def close(self) -> None:
        if self._socket.socket.closed:
            return
        self._outbox.flush()
        if self._silence:
            self._silence.cancel()
        self._socket.socket.disable_monitor()
        self._socket.close()
        self._events.close()

    def _end(self, error: EnvServerError) -> None:
        # Closed at once, or libzmq would reconnect by itself to a server that has forgotten our episodes.
        self.close()
        if not self.ended.done():
            self.ended.set_result(error)

    def _deliver(self, batch: list[wire.ToServer]) -> None:
        if not self._socket.socket.closed:
            with contextlib.suppress(zmq.Again):  # the connection is gone, and the monitor is about to say so
                for frame in wire.frames(batch):
                    # A dispatch holds all of its episode's recorded results, so it may need several parts.
                    self._socket.send([frame[at : at + _PART_BYTES] for at in range(0, len(frame), _PART_BYTES)])

    def _receive(self, parts: list[bytes]) -> None:
        try:
            batch = wire.read_to_client(parts[-1])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._end(EnvServerError(f"{self.address} sent what is not of protocol {wire.PROTOCOL}: {error}"))
            return
        if len(parts[-1]) > _LARGE_MESSAGE:
            for ask in (message for message in batch if type(message) is wire.Ask):
                ask.messages = [_shared(one) if len(one) > _LARGE_MESSAGE else one for one in ask.messages]
        for message in batch:
            if message.id:
                self._on_message(message)
            elif isinstance(message, wire.Welcome) and not self._welcome.done():
                self._welcome.set_result(message.description)
            elif isinstance(message, wire.Refusal):
                self._end(EnvServerError(message.message, message))

    def _observe(self, parts: list[bytes]) -> None:
        (event,) = struct.unpack_from("=H", parts[0])
        if self._silence:
            self._silence.cancel()
        if self._handshake.done():
            self._end(Died(f"the env-server at {self.address} ended, or dropped off the network"))
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._handshake.set_result(None)
            self.send(wire.Hello(0, wire.PROTOCOL))
        elif self._must_listen:
            if event != zmq.EVENT_CONNECTED:
                self._end(Died(f"the env-server at {self.address} ended while starting, or cannot be reached"))
        elif event != zmq.EVENT_CONNECT_RETRIED:
            self._failed_handshakes += event == zmq.EVENT_DISCONNECTED
            if self._failed_handshakes >= _FAILED_HANDSHAKES or event & _REFUSED:
                advice = f"Both sides need the same ${KEY_VAR}, or the same {key_path()}."
                self._end(
                    EnvServerError(f"what listens at {self.address} is no env-server, or has another key. {advice}")
                )
                return
            # Another protocol either keeps silent, or answers in a way after which libzmq never tries again.
            seconds = _SILENT_SECONDS if event == zmq.EVENT_CONNECTED else _RETRY_SECONDS
            foreign = EnvServerError(f"what listens at {self.address} does not answer as an env-server")
            self._after_silence(seconds, self._after_silence, _RECHECK_SECONDS, self._end, foreign)

    def _after_silence(self, seconds: float, action: Callable[..., None], *args: Any) -> None:
        self._silence = asyncio.get_running_loop().call_later(seconds, action, *args)
