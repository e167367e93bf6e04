"""Standalone env-servers, and a bare client that speaks to one."""

import contextlib
from urllib.parse import urlsplit

import msgspec
import zmq

from evalstream.wire import messages as wire
from evalstream.wire.sockets import open_socket
from launcher.sft.serving import free_url
from rig.workspace import wait_until


def serve(ws, taskset, *flags, name="server", **options):
    """Start `env-server`. Returns its process and its address."""
    path = ws.path / f"{name}.address"
    path.unlink(missing_ok=True)
    server = ws.spawn("env-server", taskset, "--address_file", path, *flags, **options)
    wait_until(lambda: path.exists() or server.process.poll() is not None)
    assert path.exists(), server.err
    return server, path.read_text()


def free_address():
    """One that no other test's socket is given meanwhile."""
    return f"tcp://127.0.0.1:{urlsplit(free_url()).port}"


def port_of(address):
    return int(address.rpartition(":")[2])


def prompts(model):
    return sorted(request.last for request in model.requests)


@contextlib.contextmanager
def client(address, secret):
    with zmq.Context() as context, open_socket(context, zmq.DEALER, secret) as dealer:
        dealer.rcvtimeo = 60_000
        yield dealer


def exchange(dealer, *messages):
    """Send a batch, and return the first answer that is no ping."""
    dealer.send(msgspec.msgpack.encode(messages))
    while True:
        for message in wire.read_to_client(dealer.recv()):
            if not isinstance(message, wire.Ping):
                return message
