"""An OpenAI-compatible server on loopback that costs next to nothing, since it shares the cores with what is timed.

It adds the two numbers in a prompt, and gets every fourth one wrong, so that a tool which skips grading is caught.
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import uvloop

from perf.simulated import Api, Engine

MODEL = "mock"

_SUM = re.compile(rb"What is (\d+) \+ (\d+)\?")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.I)
_REPLY = (
    b'{"id":"chatcmpl-0","object":"chat.completion","created":0,"model":"mock","choices":[{"index":0,'
    b'"finish_reason":"stop","message":{"role":"assistant","content":"%d"}}],'
    b'"usage":{"prompt_tokens":12,"completion_tokens":2,"total_tokens":14}}'
)
_TICK_SECONDS = 0.004


def question(number: int) -> dict[str, str]:
    return {"question": f"What is {number} + {number % 89}?", "answer": str(number + number % 89)}


def expected_score(tasks: int) -> float:
    return 1 - len(range(0, tasks, 4)) / tasks


def _response(body: bytes, status: bytes = b"200 OK", headers: bytes = b"") -> bytes:
    head = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s\r\n"
    return head % (status, len(body), headers) + body


class _Service:
    def __init__(self, delay: float, limited: Api | Engine | None) -> None:
        self._delay = delay
        self._limited = limited
        self._loop = asyncio.get_running_loop()
        self._answered: Counter[int] = Counter()
        self._refused = self._open = self._most_open = 0
        self._first_call = self._last_reply = 0.0

    def chat(self, body: bytes, transport: asyncio.Transport) -> None:
        self._first_call = self._first_call or time.time()
        found = _SUM.search(body)
        if found is None:
            transport.write(_response(b'{"error":{"message":"no sum in the prompt"}}', b"400 Bad Request"))
            return
        call = transport, int(found[1]), int(found[2])
        if self._limited and not self._limited.offer(time.monotonic(), call):
            assert isinstance(self._limited, Api)
            self._refused += 1
            wait = b"Retry-After: %g\r\n" % self._limited.retry_after
            transport.write(_response(b'{"error":{"message":"slow down"}}', b"429 Too Many Requests", wait))
            return
        self._open += 1
        self._most_open = max(self._most_open, self._open)
        if self._delay:
            self._loop.call_later(self._delay, self._answer, *call)
        elif not self._limited:
            self._answer(*call)

    def get(self, path: bytes) -> bytes:
        if path == b"/v1/models":
            return _response(json.dumps({"object": "list", "data": [{"id": MODEL}]}).encode())
        if path == b"/metrics" and self._limited and (page := self._limited.metrics()):
            return _response(page.encode())
        if path == b"/served":
            served = Served(
                self._answered.total(),
                len(self._answered),
                self._refused,
                self._most_open,
                self._first_call,
                self._last_reply,
            )
            return _response(json.dumps(vars(served)).encode())
        return _response(b"{}", b"404 Not Found")

    async def keep_time(self) -> None:
        while self._limited:
            await asyncio.sleep(_TICK_SECONDS)
            for call in self._limited.advance(time.monotonic()):
                self._answer(*call)

    def _answer(self, transport: asyncio.Transport, first: int, second: int) -> None:
        self._open -= 1
        self._answered[first] += 1
        self._last_reply = time.time()
        if not transport.is_closing():
            transport.write(_response(_REPLY % (first + second + (first % 4 == 0))))


class _Connection(asyncio.Protocol):
    def __init__(self, service: _Service) -> None:
        self._service = service
        self._buffer = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while (head_ends := self._buffer.find(b"\r\n\r\n")) >= 0:
            length = _LENGTH.search(self._buffer, 0, head_ends)
            ends = head_ends + 4 + (int(length[1]) if length else 0)
            if len(self._buffer) < ends:
                return
            request, self._buffer = self._buffer[:ends], self._buffer[ends:]
            if request.startswith(b"POST /v1/chat/completions "):
                self._service.chat(request, self._transport)
            else:
                self._transport.write(self._service.get(request.split(b" ", 2)[1]))


@dataclass
class Served:
    replies: int
    tasks: int
    """How many different ones were answered."""
    refusals: int
    most_at_once: int
    first_call: float
    last_reply: float


@dataclass
class Mock:
    origin: str

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    def served(self) -> Served:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.origin}/served") as response:
            return Served(**json.load(response))


@contextlib.contextmanager
def start_mock(**behaviour: Any) -> Iterator[Mock]:
    """In a process of its own. `behaviour` is `delay`, or the arguments of an `api` or an `engine`."""
    command = [sys.executable, "-m", "perf.mock", json.dumps(behaviour)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield Mock(f"http://127.0.0.1:{int(process.stdout.readline())}")


async def _serve(delay: float = 0, api: dict[str, Any] | None = None, engine: dict[str, Any] | None = None) -> None:
    loop, orphaned = asyncio.get_running_loop(), asyncio.Event()
    service = _Service(delay, Api(**api) if api else Engine(**engine) if engine else None)
    server = await loop.create_server(lambda: _Connection(service), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    loop.add_reader(0, orphaned.set)  # standard input closes when the benchmark is done with it, or dies
    clock = asyncio.create_task(service.keep_time())
    await orphaned.wait()
    clock.cancel()


if __name__ == "__main__":
    from evalstream.system.processes import raise_file_limit

    raise_file_limit()
    with contextlib.suppress(KeyboardInterrupt):
        uvloop.run(_serve(**json.loads(sys.argv[1])))
