"""One open endpoint: its requests become the episode's recorded calls."""

import asyncio
import contextlib
import hashlib
import sys
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aiohttp import web

from env_server.endpoint import listener
from env_server.endpoint.deadlock import EndpointBlocked
from env_server.endpoint.history import History
from env_server.endpoint.request import ROUTES, read_request
from env_server.episode.abandoned_calls import SLACK_SECONDS, GaveUp, blame_for_wait
from env_server.episode.model_calls import UNWANTED, TooLarge, Trace
from evalstream.dialects.base import Dialect, UnsupportedRequest
from evalstream.limits import REQUEST_BYTES, too_large
from evalstream.system.json_values import dumps

if TYPE_CHECKING:
    from env_server.episode.episode import LiveEpisode

_PULSE_SECONDS = 2.0  # below any read timeout in real use, so that our queueing and back-off trip none
_CLOSING_SECONDS = 1.0  # how long a refusal waits for the block to end, which also slows a client that loops
_INSTEAD_OF_CHAT = ("/responses", "/completions", "/messages")

_reported: set[str] = set()


@dataclass(eq=False)
class _Call:
    """One model call. It outlives a client that hangs up, so that the client's next try can take it over."""

    task: asyncio.Task[None] = field(init=False)
    stream: bool = False
    reply: bytes | None = None
    claimed: bool = True
    began: float = field(default_factory=time.monotonic)
    waited: float | None = None
    """After how long its client hung up, unless that has come back."""
    delivered: bool = False
    seconds: float = 0.0
    """The model's own time."""
    delay: float = 0.0
    """The rest: our queueing, failed tries and back-off."""


class EndpointSession:
    def __init__(self, episode: "LiveEpisode", seat: str, history: History, block: asyncio.Timeout) -> None:
        self._episode = episode
        self._seat = seat
        self._history = history
        self._block = block
        self._alike: dict[bytes, list[_Call]] = {}
        self._calls: list[_Call] = []
        self._seat_seconds = episode.calls.seat_seconds.get(seat, 0.0)
        self._answered: list[Trace] = []
        self._unserved: str | None = None
        self._closed = asyncio.Event()
        self.ending: Exception | None = None
        """What the block raises, whatever the code in it does."""

    def close(self) -> None:
        self._closed.set()
        for call in self._calls:
            if call.waited is None and not call.delivered:
                call.waited = time.monotonic() - call.began
        if self._unserved:
            self.ending = self.ending or UnsupportedRequest(self._unserved)

    async def find_lost_reply(self) -> GaveUp | None:
        """Such a call is seen through: that tells whose fault it was, and a replay then answers it at once."""
        lost = [(call, waited) for call in self._calls if (waited := call.waited or 0) > SLACK_SECONDS]
        if not lost:
            return None
        await asyncio.wait([call.task for call, _ in lost])
        role = self._episode.rules[self._seat].role
        for call, waited in lost:
            if error := blame_for_wait(self._seat, role, waited, call.seconds, call.delay):
                return error
        return None

    def cancel_calls(self) -> None:
        for call in self._calls:
            call.task.cancel(UNWANTED)

    def blocking_for(self) -> float:
        return self._episode.account.blocking_for()

    def note_deadlock(self) -> None:
        self.ending = self.ending or EndpointBlocked()

    def reject_replies(self) -> None:
        """One of a judge's replies may be what its reader failed on, and a replay would fail on it for ever."""
        for trace in self._answered:
            self._episode.calls.void(trace)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Runs outside any episode's account, so it only moves bytes."""
        route = request.method, request.path.rstrip("/")
        if dialect := ROUTES.get(route):
            return await self._chat(request, dialect)
        card = {"id": self._seat, "object": "model", "created": 0, "owned_by": "evalstream"}
        pages = {"/v1/models": {"object": "list", "data": [card]}, f"/v1/models/{self._seat}": card}
        if request.method == "GET" and route[1] in pages:
            return web.Response(body=dumps(pages[route[1]]), content_type="application/json")
        served = ", ".join(map(" ".join, ROUTES))
        message = f"the endpoint serves {served} and GET /v1/models, not {' '.join(route):.200}"
        if request.method == "POST" and route[1].endswith("/embeddings"):  # no chat call can stand in for that
            self._end(UnsupportedRequest(message))
        elif request.method == "POST" and (route[1].endswith(_INSTEAD_OF_CHAT) or not self._calls):
            self._unserved = message  # it may be a probe, if a chat call follows
        return listener.refusal(404, message)

    async def _chat(self, request: web.BaseRequest, dialect: Dialect) -> web.StreamResponse:
        body = bytearray()
        async for piece in request.content.iter_any():
            body += piece
            if len(body) > REQUEST_BYTES:
                self._end(TooLarge(too_large("the request", REQUEST_BYTES)))
                break
        if self.ending is not None or self._closed.is_set():
            return listener.refusal(400, await self._why_not())
        self._unserved = None
        call = self._claim(dialect, bytes(body), is_retry=request.headers.get("x-stainless-retry-count", "0") != "0")
        response = web.StreamResponse()
        try:
            while True:
                await asyncio.wait([call.task], timeout=_PULSE_SECONDS)
                response.content_type = "text/event-stream" if call.stream else "application/json"
                if call.task.done():
                    break
                await response.prepare(request)
                await response.write(b": waiting\n\n" if call.stream else b" ")
            if (reply := call.reply) is None:
                error = await self._why_not()
                if not response.prepared:
                    return listener.refusal(400, error)
                reply = dialect.write_error(error, stream=call.stream)
            await response.prepare(request)
            await response.write_eof(reply)
            if not self._closed.is_set():
                call.delivered, call.claimed, call.waited = True, True, None
        except (ConnectionError, asyncio.CancelledError) as hang_up:
            call.claimed = False
            if not (call.delivered or self._closed.is_set()):
                call.waited = time.monotonic() - call.began
            if isinstance(hang_up, asyncio.CancelledError):
                raise
        return response

    def _claim(self, dialect: Dialect, body: bytes, is_retry: bool) -> _Call:
        """The same request again is a new sample, unless nobody got the earlier one's reply."""
        alike = self._alike.setdefault(hashlib.blake2b(body).digest(), [])
        call = next((call for call in alike if not call.claimed), alike[-1] if alike and is_retry else None)
        if call is None:
            alike.append(call := _Call())
            self._calls.append(call)
            call.task = self._episode.account.start(self._make(call, dialect, body, len(self._calls)))
        call.claimed, call.waited = True, None
        return call

    async def _make(self, call: _Call, dialect: Dialect, body: bytes, number: int) -> None:
        try:
            request = read_request(dialect, body)
            call.stream = request.stream
            _report(frozenset(request.options), self._seat)
            messages = self._history.steady(request.messages)
            reply = await self._episode.complete(messages, seat=self._seat, tools=request.tools)
            self._answered.append(Trace(0, self._seat, self._episode.last_completed))
            before, self._seat_seconds = self._seat_seconds, self._episode.calls.seat_seconds[self._seat]
            call.seconds = self._seat_seconds - before
            call.delay = time.monotonic() - call.began - call.seconds
            self._history.note(reply)
            # Nothing in it differs on a replay, so a client may copy any of it into a prompt.
            call.reply = dialect.reply_writer(request, self._seat, str(number)).whole(reply)
        except Exception as error:
            self._end(error)

    def _end(self, error: Exception) -> None:
        if self.ending is None and not self._closed.is_set():
            self.ending = error
            if not self._block.expired():
                self._block.reschedule(0)

    async def _why_not(self) -> Exception | str:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), _CLOSING_SECONDS)
        return self.ending or "the endpoint has closed"


def _report(ignored: frozenset[str], seat: str) -> None:
    if new := ignored - _reported:
        _reported.update(new)
        print(f"The endpoint ignores {sorted(new)!r:.300} in requests; env.{seat}.sampling applies.", file=sys.stderr)
