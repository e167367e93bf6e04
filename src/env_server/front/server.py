"""The env-server: one authenticated socket in front of the workers. No taskset code runs in this process."""

import asyncio
import contextlib
import functools
import itertools
import signal
import sys
from collections.abc import Callable
from socket import gethostbyname

import msgspec
import zmq
from zmq.utils import z85

from env_server.front.pool import Pool
from evalstream.errors import ConfigError
from evalstream.system.loop import run_loop
from evalstream.wire import messages as wire
from evalstream.wire.outbox import Outbox
from evalstream.wire.shared_secret import key_pair
from evalstream.wire.sockets import Watched, open_socket

_WATCH_SECONDS = 0.1
_WATCHES_PER_PING = 10


class Server:
    def __init__(self, spec: wire.ServerSpec) -> None:
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._client_key = z85.decode(key_pair(spec.secret, "client")[0])
        # The ZAP handler checks clients' keys. It is bound first, since without one libzmq lets any key in.
        zap = self._context.socket(zmq.REP)
        zap.bind("inproc://zeromq.zap.01")
        self._zap = Watched(zap, self._authenticate)
        socket = open_socket(self._context, zmq.ROUTER, spec.secret)
        socket.ipv6 = "[" in spec.address
        try:
            socket.bind(_resolve(spec.address))
        except zmq.ZMQError as error:
            self._zap.close()
            self._context.destroy(0)
            raise ConfigError(f"cannot listen on {spec.address}: {zmq.strerror(error.errno or 0)}") from None
        self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._socket = Watched(socket, self._receive)
        self._clients: dict[bytes, Outbox[wire.ToClient]] = {}
        self._owners: dict[int, bytes] = {}
        """The client of each unfinished dispatch and survey."""
        self.pool = Pool(spec, self._route)

    async def serve(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set. If the taskset cannot be loaded, clients are told why."""
        self.pool.failure.add_done_callback(lambda failure: self._broadcast(failure.result()))
        try:
            for watches in itertools.count(1):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), _WATCH_SECONDS)
                    return
                self.pool.watch()
                if watches % _WATCHES_PER_PING == 0:
                    self._broadcast(wire.Ping(0))  # a ROUTER learns that a client has gone only by sending
        finally:
            self.pool.close()
            self._zap.close()
            self._socket.close(linger_ms=100)
            self._context.term()

    def _authenticate(self, request: list[bytes]) -> None:
        version, number, _, peer, _, mechanism, *credentials = request
        allowed = mechanism == b"CURVE" and credentials == [self._client_key]
        if not allowed:
            print(f"Refused a client at {peer.decode()}: wrong key", file=sys.stderr)
        self._zap.send([version, number, b"200" if allowed else b"400", b"", b"", b""])

    def _receive(self, parts: list[bytes]) -> None:
        client = parts[0]
        try:
            batch = wire.read_to_server(b"".join(parts[1:]))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            print(f"Dropped a message that is not of protocol {wire.PROTOCOL}: {error}", file=sys.stderr)
            return
        for message in batch:
            if isinstance(message, wire.Hello):
                self._welcome(client, message)
            elif client in self._clients and 0 < message.id < 1 << 63:
                if isinstance(message, wire.Opening):
                    self._owners.setdefault(message.id, client)
                if self._owners.get(message.id) == client:
                    self.pool.submit(message)
                    if isinstance(message, wire.Cancel):
                        del self._owners[message.id]

    def _welcome(self, client: bytes, hello: wire.Hello) -> None:
        if hello.protocol != wire.PROTOCOL:
            complaint = f"it speaks protocol {wire.PROTOCOL}, not {hello.protocol}; use one release on both sides"
            self._deliver(client, [wire.Refusal(0, complaint)])
            return
        self.pool.broadcast(hello)
        outbox = self._clients[client] = Outbox(functools.partial(self._deliver, client))
        failure = self.pool.failure
        self.pool.greeting.add_done_callback(
            lambda greeting: outbox.put(failure.result() if failure.done() else greeting.result())
        )

    def _route(self, message: wire.ToClient) -> None:
        if (client := self._owners.get(message.id)) is None:
            return
        self._clients[client].put(message)
        if isinstance(message, wire.Done | wire.Lost | wire.Tasks | wire.Refusal):
            del self._owners[message.id]

    def _broadcast(self, message: wire.ToClient) -> None:
        for outbox in self._clients.values():
            outbox.put(message)

    def _deliver(self, client: bytes, batch: list[wire.ToClient]) -> None:
        if self._socket.socket.closed:
            return
        try:
            for frame in wire.frames(batch):
                self._socket.send([client, frame])
        except zmq.ZMQError:  # with no high-water mark, only a client that has gone
            self._clients.pop(client, None)
            for number in [number for number, owner in self._owners.items() if owner == client]:
                del self._owners[number]
                self.pool.submit(wire.Cancel(number))


def _resolve(address: str) -> str:
    """Resolve the host in an address, since libzmq cannot bind to a host name."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    with contextlib.suppress(OSError, UnicodeError):
        host = host if host in ("*", "127.0.0.1") or "[" in host else gethostbyname(host)
    return f"tcp://{host}:{port}"


def run_server(spec: wire.ServerSpec, on_bound: Callable[[Server, asyncio.Event], None]) -> None:
    """Serve until SIGINT, SIGTERM or the event that `on_bound` is given."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        server = Server(spec)
        on_bound(server, stop)
        await server.serve(stop)

    run_loop(main())
