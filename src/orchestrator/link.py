"""The orchestrator's connection to one env-server, kept up through restarts and outages."""

import asyncio
import contextlib
import itertools
import logging
import os
import struct
import time
from collections.abc import Awaitable, Callable

import msgspec
import zmq

from evalstream.plan import PlannedTask
from evalstream.wire import messages as wire
from evalstream.wire.keys import KEY_VAR, key_path
from evalstream.wire.outbox import Outbox
from evalstream.wire.sockets import Watched, open_socket

log = logging.getLogger("evalstream")

_FIRST_CONTACT_SECONDS = 10.0
_FAILED_HANDSHAKES = 3
_LOSSES_WITHOUT_PROGRESS = 10
_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | _FAILED

# Several runs may share a server, which routes by id alone.
_ids = itertools.count((int.from_bytes(os.urandom(8)) >> 2) + 1)


class LinkError(Exception):
    """The env-server cannot be reached, or would not serve."""

    def __init__(self, message: str, refusal: wire.Refusal | None = None, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.refusal = refusal
        self.unreachable = unreachable


class Link:
    def __init__(
        self, name: str, locate: Callable[[], Awaitable[str]], secret: str, startup: float, patience: float
    ) -> None:
        """`locate` gives the server's address, and first starts the server if it is ours and has died."""
        self.name = name
        self.address = ""
        self.description: wire.Description | None = None
        self.is_up = False
        self.on_up: Callable[[], None] = lambda: None
        self.on_failure: Callable[[str], None] = lambda reason: None
        self._locate = locate
        self._secret = secret
        self._startup = startup
        self._patience = patience
        self._handlers: dict[int, Callable[[wire.ToClient], None]] = {}
        self._sockets: list[Watched] = []
        self._outbox = Outbox[wire.ToServer](self._deliver)
        self._greeting: asyncio.Future[wire.Description] | None = None
        self._shaken = False
        self._rebuffs = 0
        self._losses = 0
        self._reconnecting: asyncio.Task[None] | None = None

    async def connect(self) -> wire.Description:
        self.description = await self._handshake(_FIRST_CONTACT_SECONDS)
        self.is_up = True
        return self.description

    async def survey(self, count: int, shuffle_seed: int | None, rules: bytes) -> list[PlannedTask]:
        answer: asyncio.Future[wire.ToClient] = asyncio.get_running_loop().create_future()
        number = self.open(answer.set_result)
        self.send(wire.Survey(number, count, shuffle_seed, rules))
        try:
            message = await asyncio.wait_for(answer, self._startup)
        except TimeoutError:
            raise LinkError(f"its tasks did not load within serve.startup_timeout ({self._startup:g} s)") from None
        finally:
            self.forget(number)
        if isinstance(message, wire.Refusal):
            raise LinkError(message.message, message)
        if isinstance(message, wire.Lost):
            raise LinkError(f"its process {message.cause} while loading the tasks")
        assert isinstance(message, wire.Tasks)
        return message.tasks

    def open(self, handler: Callable[[wire.ToClient], None]) -> int:
        """A new id, whose messages go to `handler` until it is forgotten or its last one has come."""
        number = next(_ids)
        self._handlers[number] = handler
        return number

    def forget(self, number: int) -> None:
        self._handlers.pop(number, None)

    def send(self, message: wire.ToServer) -> None:
        self._outbox.put(message)

    def note_progress(self) -> None:
        self._losses = 0

    def close(self) -> None:
        self.is_up = False
        if self._reconnecting:
            self._reconnecting.cancel()
        self._outbox.flush()
        self._hang_up()

    async def _handshake(self, contact_seconds: float) -> wire.Description:
        self._hang_up()
        self.address = await self._locate()
        socket = open_socket(zmq.Context.instance(), zmq.DEALER, self._secret)
        socket.ipv6 = "[" in self.address
        events = socket.get_monitor_socket(_EVENTS, f"inproc://link-{next(_ids)}")
        self._sockets = [Watched(socket, self._receive), Watched(events, self._observe)]
        self._shaken, self._rebuffs = False, 0
        greeting: asyncio.Future[wire.Description] = asyncio.get_running_loop().create_future()
        self._greeting = greeting
        try:
            socket.connect(self.address)
        except zmq.ZMQError as error:
            raise LinkError(f"cannot connect to {self.address}: {error}") from None
        await asyncio.wait([greeting], timeout=contact_seconds)
        if not greeting.done() and not self._shaken:
            raise LinkError(f"no env-server answers at {self.address}", unreachable=True)
        try:
            return await asyncio.wait_for(greeting, self._startup)
        except TimeoutError:
            raise LinkError(f"its taskset did not load within serve.startup_timeout ({self._startup:g} s)") from None

    def _hang_up(self) -> None:
        sockets, self._sockets = self._sockets, []
        if sockets:
            sockets[0].socket.disable_monitor()
        for socket in sockets:
            socket.close()

    def _deliver(self, batch: list[wire.ToServer]) -> None:
        if self._sockets:
            with contextlib.suppress(zmq.Again):  # the connection is gone, and the monitor is about to say so
                for frame in wire.frames(batch):
                    self._sockets[0].send([frame])

    def _receive(self, parts: list[bytes]) -> None:
        try:
            batch = wire.read_to_client(parts[-1])
        except msgspec.DecodeError as error:
            self._refused(LinkError(f"{self.address} sent what is not of protocol {wire.PROTOCOL}: {error}"))
            return
        for message in batch:
            if handler := self._handlers.get(message.id):
                if isinstance(message, wire.Done | wire.Lost | wire.Tasks | wire.Refusal):
                    del self._handlers[message.id]
                handler(message)
            elif isinstance(message, wire.Welcome) and self._greeting and not self._greeting.done():
                self._greeting.set_result(message.description)
            elif isinstance(message, wire.Refusal) and message.id == 0:
                self._refused(LinkError(message.message, message))

    def _observe(self, parts: list[bytes]) -> None:
        (event,) = struct.unpack_from("=H", parts[0])
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._shaken = True
            self.send(wire.Hello(0, wire.PROTOCOL))
        elif event & _FAILED:
            self._rebuffs += 1
            if self._rebuffs >= _FAILED_HANDSHAKES or event != zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
                self._refused(
                    LinkError(
                        f"what listens at {self.address} is not an env-server, or has another key. Both sides "
                        f"need the same ${KEY_VAR}, or the same {key_path()}."
                    )
                )
        elif self.is_up:
            self._lose()
        elif self._shaken:
            self._refused(LinkError(f"the env-server at {self.address} ended while starting", unreachable=True))

    def _refused(self, error: LinkError) -> None:
        if self._greeting is not None and not self._greeting.done():
            self._greeting.set_exception(error)
        elif self.is_up:
            self.is_up = False
            self.on_failure(f"the env-server of {self.name} can serve no more: {error}")
            self._drop_jobs()

    def _lose(self) -> None:
        self.is_up = False
        self._hang_up()
        self._losses += 1
        log.warning("Lost the env-server of %s; its %d episodes will replay", self.name, len(self._handlers))
        self._drop_jobs()
        self._reconnecting = asyncio.create_task(self._reconnect())

    def _drop_jobs(self) -> None:
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            handler(wire.Lost(number, "was lost with its env-server", "unknown"))

    async def _reconnect(self) -> None:
        deadline = time.monotonic() + self._patience
        reason = f"it was lost {self._losses} times in a row with no progress"
        while self._losses < _LOSSES_WITHOUT_PROGRESS:
            try:
                description = await self._handshake(min(2.0, self._patience))
            except LinkError as error:
                reason = str(error)
                if error.refusal is None and time.monotonic() < deadline:
                    await asyncio.sleep(0.1)
                    continue
                break
            if description != self.description:
                reason = "it came back with other code or options"
                break
            self.is_up = True
            log.info("The env-server of %s is back at %s", self.name, self.address)
            self.on_up()
            return
        self._hang_up()
        self.on_failure(f"gave up on the env-server of {self.name}: {reason}")
