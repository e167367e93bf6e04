"""HTTP itself, byte for byte: framing, connections, proxies and TLS."""

import asyncio
import base64
import contextlib
import gzip
import ipaddress
import json
import os
import re
import socket
import ssl

import pytest
import trustme
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from evalstream.dialects import chat
from orchestrator.client import http
from orchestrator.client.faults import Fault
from rig.model import completion

OK = b"HTTP/1.1 200 OK\r\n"
EVENTS = OK + b'Content-Type: text/event-stream\r\n\r\ndata: {"choices": [{"delta": {"content": "x"}}]}\n\n'


def sized(body, headers=b"", status=OK):
    return status + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


class Server:
    """Answers each request with the bytes that `script(head, body)` gives, and hangs up after HTTP/1.0."""

    def __init__(self, script):
        self.script = script
        self.heads = []
        self.connections = 0

    async def handle(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                self.heads.append(head)
                length = head.lower().partition("content-length:")[2].partition("\r")[0]
                answer = self.script(head, await reader.readexactly(int(length or 0)))
                answer = await answer if asyncio.iscoroutine(answer) else answer
                writer.write(answer)
                await writer.drain()
                if answer.startswith(b"HTTP/1.0"):
                    return


@contextlib.asynccontextmanager
async def listening(handle, context=None):
    server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=context)
    with contextlib.closing(server):
        yield server.sockets[0].getsockname()[1]


@contextlib.asynccontextmanager
async def opened():
    async with contextlib.aclosing(http.Session()) as session:
        yield session


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def talk(request, monkeypatch):
    def run(server, work, base_url="http://127.0.0.1:{port}/v1", proxy=None, headers=None):
        async def main():
            async with listening(server.handle) as port, opened() as session:
                if proxy:
                    monkeypatch.setenv("http_proxy", proxy.format(port=port))
                    monkeypatch.setenv("no_proxy", "")
                return await work(http.Host(session, base_url.format(port=port), headers or {}))

        return request.param(main())

    return run


@pytest.fixture(params=[None, http.Streaming(chat.stream_reader, lambda: None)], ids=["whole", "streamed"])
def post(request):
    """Requests for a stream over plain HTTP are made by another library."""
    return lambda body=b"{}": lambda host: host.request("chat/completions", body, request.param)


@pytest.mark.parametrize(
    "answer",
    [
        sized(b"hello"),
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        sized(gzip.compress(b"hello"), b"Content-Encoding: gzip\r\n"),
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + sized(b"hello"),
        sized(b"hello", b"X-Policy: one,\r\n two\r\n"),
        sized(b"hello", b"X-Gateway: on\r\n" * 120),
    ],
    ids=["length", "chunks", "until-closed", "gzip", "interim", "folded-header", "many-headers"],
)
def test_a_reply_reads_the_same_however_it_is_framed(talk, answer, post):
    async def twice(host):
        return [await post()(host), await post()(host)]

    responses = talk(Server(lambda head, body: answer), twice)
    assert [(response.status, response.body) for response in responses] == [(200, b"hello")] * 2


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0-OpenSSH_9.2\r\n\r\n",
        b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nhello",
        b"HTTP/1.0 200 OK\r\nContent-Le",
        sized(b"hello", b"Content-Encoding: gzip\r\n"),
    ],
    ids=["not-http", "short-body", "short-head", "not-gzip"],
)
def test_a_broken_reply_is_a_network_fault(talk, answer, post):
    with pytest.raises(Fault) as caught:
        talk(Server(lambda head, body: answer), post())
    assert caught.value.cause == "network"


def test_a_request_names_its_host_query_and_length_once(talk, post):
    server, body = Server(lambda head, body: sized(body)), "é".encode() * 3_000_000
    headers = {"x-team": "é\tand\xa0e", "content-length": "1"}
    response = talk(server, post(body), "http://ann:p%40ss@127.0.0.1:{port}/my%20v1/?api-version=1", headers=headers)
    line, *fields = server.heads[0].splitlines()
    assert response.body == body
    assert line == "POST /my%20v1/chat/completions?api-version=1 HTTP/1.1"
    assert {"X-Team: é\tand\xa0e", "Authorization: Basic " + base64.b64encode(b"ann:p@ss").decode()} < set(fields)
    assert [field for field in fields if field.startswith("Content-Length")] == ["Content-Length: 6000000"]
    assert sum(field.startswith("Host: 127.0.0.1:") for field in fields) == 1


def test_a_request_says_what_it_accepts(talk, post):
    server = Server(lambda head, body: sized(b""))
    talk(server, post())
    assert {"Accept: */*", "Accept-Encoding: gzip"} < set(server.heads[0].splitlines())


def test_a_header_cannot_add_lines_to_a_request(talk, post):
    server = Server(lambda head, body: sized(b""))
    with pytest.raises(Fault):
        talk(server, post(), headers={"X-Team": "a\r\nX-Other: b"})
    assert not server.heads


def test_one_connection_carries_replies_and_refusals_in_turn(talk, post):
    statuses = iter([OK, b"HTTP/1.1 429 Too Many Requests\r\n", OK])
    server = Server(lambda head, body: sized(body, b"retry-after: 7\r\n", next(statuses)))

    async def work(host):
        return [await post(body)(host) for body in (b"1", b"2", b"3")]

    found = [(response.status, response.body, response.retry_after) for response in talk(server, work)]
    assert found == [(200, b"1", "7"), (429, b"2", "7"), (200, b"3", "7")]
    assert server.connections == 1


def test_a_request_is_not_sent_again_when_its_reused_connection_drops(talk):
    def script(head, body):
        if body == b"paid":
            raise ConnectionResetError
        return sized(body)

    async def work(host):
        await host.request("x", b"first")
        await host.request("x", b"paid")

    with pytest.raises(Fault) as caught:
        talk(server := Server(script), work)
    assert (len(server.heads), server.connections) == (2, 1)
    assert caught.value.message == "the connection failed: the server disconnected"


def test_the_late_reply_to_an_abandoned_call_never_reaches_the_next(talk, post):
    asked, abandoned = asyncio.Event(), asyncio.Event()

    async def echo(head, body):
        if body == b"slow":
            asked.set()
            await abandoned.wait()
        return sized(body)

    async def work(host):
        await post(b"first")(host)
        slow = asyncio.create_task(post(b"slow")(host))
        await asked.wait()
        slow.cancel()
        await asyncio.wait([slow])
        asyncio.get_running_loop().call_later(0.05, abandoned.set)
        return await post(b"next")(host)

    assert talk(Server(echo), work).body == b"next"


def test_a_reply_that_nobody_asked_for_never_reaches_the_next_call(talk, post):
    class Repeating(Server):
        async def handle(self, reader, writer):
            self.writer = writer
            await super().handle(reader, writer)

    server = Repeating(lambda head, body: sized(body))

    async def work(host):
        await post(b"first")(host)
        server.writer.write(sized(b"first"))
        await asyncio.sleep(0.1)
        return await post(b"next")(host)

    assert talk(server, work).body == b"next"


@pytest.mark.parametrize("refused", [True, False], ids=["refused", "abandoned"])
def test_the_rest_of_a_request_is_not_sent_once_its_call_has_ended(talk, refused, post):
    body, asked, ended, received = bytes(32 << 20), asyncio.Event(), asyncio.Event(), asyncio.Queue()

    class Deaf:
        async def handle(self, reader, writer):
            size = len(await reader.readuntil(b"\r\n\r\n"))
            writer.write(sized(b"", status=b"HTTP/1.1 413 Too Large\r\n") if refused else b"")
            asked.set()
            await ended.wait()
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while size < len(body) and (piece := await reader.read(1 << 20)):
                    size += len(piece)
            received.put_nowait(size)

    async def work(host):
        call = asyncio.create_task(post(body)(host))
        await asked.wait()
        if not refused:
            call.cancel()
        await asyncio.wait([call])
        assert not refused or call.result().status == 413
        ended.set()
        return await received.get()

    assert talk(Deaf(), work) < len(body)


def test_a_reply_whose_chunks_break_off_is_a_network_fault(talk, post):
    class Gateway:
        async def handle(self, reader, writer):
            with contextlib.closing(writer):
                await reader.readuntil(b"{}")
                writer.write(OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n")
                await asyncio.sleep(0.1)
                writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")

    with pytest.raises(Fault) as caught:
        talk(Gateway(), lambda host: asyncio.wait_for(post()(host), 10))
    assert caught.value.cause == "network"


def test_a_proxy_is_given_the_whole_url_and_its_own_password_on_every_call(talk, post):
    server = Server(lambda head, body: sized(b""))

    async def work(host):
        await post()(host)
        await post()(host)

    talk(server, work, "http://models.invalid/v1", proxy="http://ann:secret@127.0.0.1:{port}")
    for head in server.heads:
        assert head.startswith("POST http://models.invalid/v1/chat/completions HTTP/1.1\r\n")
        assert "\r\nHost: models.invalid\r\n" in head
        assert f"\r\nProxy-Authorization: Basic {base64.b64encode(b'ann:secret').decode()}\r\n" in head
    assert len(server.heads) == 2


@pytest.mark.parametrize(("trusted", "tunnelled"), [(True, False), (True, True), (False, False)])
def test_tls_trusts_the_authority_that_the_environment_names_and_no_other(ws, trusted, tunnelled):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "models.invalid").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(ws.path / "ca.pem")
    server, tunnels = Server(lambda head, body: sized(json.dumps(completion("4")).encode())), []

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(OK + b"\r\n")
        await writer.start_tls(context)
        await server.handle(reader, writer)

    async def main():
        async with listening(tunnel) if tunnelled else listening(server.handle, context) as port:
            proxy = f"http://ann:secret@127.0.0.1:{port}"
            ws.env |= {"SSL_CERT_FILE": str(ws.path / "ca.pem"), "https_proxy": proxy, "no_proxy": ""}
            url = "https://models.invalid/v1" if tunnelled else f"https://127.0.0.1:{port}/v1"
            flags = "-n", "2", "-m", "any", "--client.base_url", url
            return await asyncio.to_thread(ws.eval, "arithmetic", *flags, status=0 if trusted else 1)

    result = asyncio.run(main())
    assert sum(head.startswith("POST /v1/chat/completions ") for head in server.heads) == (2 if trusted else 0)
    assert trusted or ("certificate verify failed" in result.err and "SSL_CERT_FILE" in result.err)
    assert not any("Proxy-Authorization" in head for head in server.heads)
    assert bool(tunnels) == tunnelled
    assert all(head.startswith("CONNECT models.invalid:443 ") and "Proxy-Authorization" in head for head in tunnels)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_tls_trusts_a_self_signed_server_that_the_environment_names(ws, variable):
    """`openssl req -x509` marks a server's own certificate as an authority's, which some TLS libraries refuse."""
    authority, pem = trustme.CA(), ws.path / "server.pem"
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    own = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    certificate = (
        x509.CertificateBuilder(
            own.subject, own.subject, key.public_key(), 1, own.not_valid_before_utc, own.not_valid_after_utc
        )
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem.write_bytes(certificate.public_bytes(serialization.Encoding.PEM) + authority.private_key_pem.bytes())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    server = Server(lambda head, body: sized(json.dumps(completion("4")).encode()))
    ws.env |= {variable: str(pem)}

    async def main():
        async with listening(server.handle, context) as port:
            flags = "-n", "1", "-m", "any", "--client.base_url", f"https://127.0.0.1:{port}/v1"
            await asyncio.to_thread(ws.eval, "arithmetic", *flags)

    asyncio.run(main())
    assert sum(head.startswith("POST /v1/chat/completions ") for head in server.heads) == 1


@pytest.mark.parametrize(
    ("variable", "no_proxy", "remote", "proxied"),
    [
        ("http_proxy", "", True, True),
        ("ALL_PROXY", "", True, True),
        ("https_proxy", "", True, False),
        ("http_proxy", "other.invalid,127.0.0.1", True, False),
        ("http_proxy", "", False, False),
    ],
    ids=["http", "all", "another-scheme", "no-proxy", "loopback"],
)
def test_the_environment_decides_what_goes_through_a_proxy(monkeypatch, variable, no_proxy, remote, proxied, post):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    if remote:
        monkeypatch.setattr(http, "is_loopback", lambda host: False)
    proxy, server = Server(lambda head, body: sized(b"proxy")), Server(lambda head, body: sized(b"server"))

    async def main():
        async with listening(proxy.handle) as via, listening(server.handle) as port, opened() as session:
            monkeypatch.setenv(variable, f"127.0.0.1:{via}")
            monkeypatch.setenv("NO_PROXY", no_proxy)
            return await post()(http.Host(session, f"http://127.0.0.1:{port}/v1", {}))

    assert asyncio.run(main()).body == (b"proxy" if proxied else b"server")


@pytest.mark.parametrize("begun", [b"", EVENTS], ids=["waiting", "streaming"])
def test_a_cancelled_call_closes_its_connection_so_that_the_server_stops_generating(talk, begun):
    under_way, closed = asyncio.Event(), asyncio.Event()

    class Slow:
        async def handle(self, reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError):
                await reader.readuntil(b"{}")
                writer.write(begun)
                if not begun:
                    under_way.set()
                await reader.read()
            closed.set()

    async def work(host):
        call = asyncio.create_task(host.request("x", b"{}", http.Streaming(chat.stream_reader, under_way.set)))
        await under_way.wait()  # when streaming, this also shows that one small event is delivered at once
        call.cancel()
        await asyncio.wait_for(closed.wait(), 10)
        await asyncio.wait([call])
        return call.cancelled()

    assert talk(Slow(), work)


def test_a_fault_never_quotes_a_key_in_the_url(talk, post):
    with pytest.raises(Fault) as caught:
        talk(Server(lambda head, body: b"not http\r\n\r\n"), post(), "http://127.0.0.1:{port}/v1?key=sk-secret")
    assert "sk-secret" not in caught.value.message


def test_a_fault_never_quotes_the_proxys_password(talk, post):
    with pytest.raises(Fault) as caught:
        server = Server(lambda head, body: b"not http\r\n\r\n")
        talk(server, post(), "http://models.invalid/v1", proxy="http://ann:secret@127.0.0.1:{port}")
    assert server.heads and not re.search("secret|" + base64.b64encode(b"ann:secret").decode(), caught.value.message)


def test_a_windows_domain_in_a_proxys_user_is_not_taken_for_its_host(talk):
    domain, proxy = Server(lambda head, body: sized(b"")), "http://127.0.0.1:{port}\\ann:secret@127.0.0.1:{port}"
    with pytest.raises(Fault) as caught:
        talk(domain, lambda host: host.request("models"), "http://models.invalid/v1", proxy=proxy)
    assert not domain.heads and "secret" not in caught.value.message


@pytest.mark.parametrize(("status", "words"), [(407, "it wants a valid user and password"), (403, "it refused")])
def test_a_proxy_that_refuses_a_tunnel_is_reported_in_plain_words(monkeypatch, status, words):
    proxy = Server(lambda head, body: sized(b"", status=b"HTTP/1.1 %d No\r\n" % status))

    async def main():
        async with listening(proxy.handle) as port, opened() as session:
            monkeypatch.setenv("https_proxy", f"127.0.0.1:{port}")
            monkeypatch.setenv("no_proxy", "")
            await http.Host(session, "https://models.invalid/v1", {}).request("models")

    with pytest.raises(Fault) as caught:
        asyncio.run(main())
    assert caught.value.message == f"cannot connect through the proxy: {words}"


def test_a_port_that_nobody_listens_on_is_reported_in_plain_words(talk, post):
    with socket.socket() as bound, pytest.raises(Fault) as caught:
        bound.bind(("127.0.0.1", 0))
        talk(Server(None), post(), f"http://127.0.0.1:{bound.getsockname()[1]}/v1?key=sk-secret")
    assert (caught.value.cause, caught.value.message) == ("network", "cannot connect: Connection refused")
