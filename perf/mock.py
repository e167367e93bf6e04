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
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, cast

import uvloop

from perf.replies import MODEL, Replies, response
from perf.simulated import Api, Engine

_SUM = re.compile(rb"What is (\d+) \+ (\d+)\?")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.I)
_TICK_SECONDS = 0.004


class _Service:
    def __init__(self, delay: float, limited: Api | Engine | None, replies: Replies, pause_after: int | None) -> None:
        self._replies = replies
        self._pause_after = pause_after
        self._held: list[tuple[asyncio.Transport, bytes, int, int]] = []
        self._delay = delay
        self._limited = limited
        self._loop = asyncio.get_running_loop()
        self._tasks: set[int] = set()
        self._open = 0
        self._served = Served()

    def chat(self, body: bytes, transport: asyncio.Transport) -> None:
        served = self._served
        served.first_call = served.first_call or time.time()
        served.request_bytes += len(body)
        found = _SUM.search(body)
        if found is None:
            transport.write(response(b'{"error":{"message":"no sum in the prompt"}}', b"400 Bad Request"))
            return
        call = transport, body, int(found[1]), int(found[2])
        if self._limited and not self._limited.offer(time.monotonic(), call):
            assert isinstance(self._limited, Api)
            served.refusals += 1
            wait = b"Retry-After: %g\r\n" % self._limited.retry_after
            transport.write(response(b'{"error":{"message":"slow down"}}', b"429 Too Many Requests", wait))
            return
        self._open += 1
        served.most_at_once = max(served.most_at_once, self._open)
        if served.replies == self._pause_after:
            self._held.append(call)
        elif self._delay:
            self._loop.call_later(self._delay, self._answer, *call)
        elif not self._limited:
            self._answer(*call)

    def get(self, path: bytes) -> bytes:
        if path == b"/v1/models":
            return response(json.dumps({"object": "list", "data": [{"id": MODEL}]}).encode())
        if path == b"/metrics" and self._limited and (page := self._limited.metrics()):
            return response(page.encode())
        if path == b"/served":
            counts = {
                **vars(self._served),
                **asdict(self._replies.sent),
                "tasks": len(self._tasks),
                "held": len(self._held),
            }
            return response(json.dumps(counts).encode())
        if path == b"/release":
            self._pause_after = None
            while self._held:
                self._answer(*self._held.pop())
            return response(b"{}")
        return response(b"{}", b"404 Not Found")

    async def keep_time(self) -> None:
        while self._limited:
            await asyncio.sleep(_TICK_SECONDS)
            for call in self._limited.advance(time.monotonic()):
                self._answer(*call)

    def _answer(self, transport: asyncio.Transport, request: bytes, first: int, second: int) -> None:
        served, wrong = self._served, first % 4 == 0
        self._open -= 1
        self._tasks.add(first)
        served.replies += 1
        served.wrong += wrong
        served.last_reply = time.time()
        if not transport.is_closing():
            transport.write(self._replies.respond(request, first, first + second + wrong))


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
    replies: int = 0
    tasks: int = 0
    """How many different ones were answered."""
    wrong: int = 0
    refusals: int = 0
    most_at_once: int = 0
    held: int = 0
    """Calls that wait for the end of a pause."""
    request_bytes: int = 0
    streamed: int = 0
    characters: int = 0
    tokens: int = 0
    prompt_token_ids: int = 0
    first_call: float = 0
    last_reply: float = 0


@dataclass
class Mock:
    origin: str

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    def served(self) -> Served:
        return Served(**self._get("served"))

    def release(self) -> None:
        self._get("release")

    def _get(self, path: str) -> Any:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.origin}/{path}") as page:
            return json.load(page)


@contextlib.contextmanager
def start_mock(**behaviour: Any) -> Iterator[Mock]:
    """In a process of its own. `behaviour` is the arguments of `_serve` and of `Replies`."""
    command = [sys.executable, "-m", "perf.mock", json.dumps(behaviour)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield Mock(f"http://127.0.0.1:{int(process.stdout.readline())}")


async def _serve(
    delay: float = 0,
    api: dict[str, Any] | None = None,
    engine: dict[str, Any] | None = None,
    pause_after: int | None = None,
    **replies: Any,
) -> None:
    loop, orphaned = asyncio.get_running_loop(), asyncio.Event()
    limited = Api(**api) if api else Engine(**engine) if engine else None
    service = _Service(delay, limited, Replies(**replies), pause_after)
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
