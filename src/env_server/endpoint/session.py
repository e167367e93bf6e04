"""One open endpoint: turns its HTTP requests into the episode's model requests."""

import asyncio
import contextlib
import hashlib
import sys
import time
from dataclasses import dataclass, field

from aiohttp import web

from env_server.dispatch.abandoned_calls import GaveUp, ReplyWait, check_abandoned
from env_server.dispatch.context import DispatchContext
from env_server.dispatch.model_requests import UNWANTED, TooLarge
from env_server.endpoint import listener
from env_server.endpoint.deadlock import EndpointBlocked
from env_server.endpoint.recorded_requests import RecordedRequests
from env_server.endpoint.replay_stable_messages import History
from env_server.endpoint.request import ROUTES, read_request
from evalstream.dialects import DEFAULT_DIALECT, load_dialect
from evalstream.dialects.base import Dialect, UnsupportedRequest
from evalstream.limits import REQUEST_BYTES, too_large
from evalstream.system.json_values import dumps

_KEEP_ALIVE_SECONDS = 2.0  # between bytes sent to a waiting client, so that no read timeout expires
_CLOSING_SECONDS = 1.0  # how long a refusal waits for the block to end, which also slows a client that loops
# An agent that asks the model nothing more after a 404 on one of these was stopped by us, and is not scored.
_NEEDED_TO_GO_ON = ("/responses", "/completions", "/messages", "/count_tokens", "/input_tokens", "/compact")

_warned_of: set[str] = set()


@dataclass(eq=False)
class _Request:
    """One model request. It outlives a client that hangs up, so that the client's next try can take it over."""

    wait: ReplyWait
    task: asyncio.Task[None] = field(init=False)
    stream: bool = False
    reply: bytes | None = None
    claimed: bool = True
    """A client is waiting for the reply, or has had it."""
    delivered: bool = False


class EndpointSession:
    def __init__(
        self,
        context: DispatchContext,
        seat: str,
        history: History,
        block: asyncio.Timeout,
        recorded: RecordedRequests | None = None,
    ) -> None:
        """`block` encloses the taskset's `async with` block, which the session ends by making it expire."""
        self._context = context
        self._seat = seat
        self._history = history
        self._block = block
        self._recorded = recorded
        self._by_body: dict[bytes, list[_Request]] = {}
        self._requests: list[_Request] = []
        self._answered: list[int | None] = []
        self._unserved: str | None = None
        self._closed = asyncio.Event()
        self.ending: Exception | None = None
        """What the block raises, whatever the code in it does."""

    def close(self) -> None:
        self._closed.set()
        for pending in self._requests:
            if not (pending.wait.gave_up_after or pending.delivered):
                pending.wait.give_up()
        if self._unserved:
            self.ending = self.ending or UnsupportedRequest(self._unserved)

    async def check_abandoned(self) -> GaveUp | None:
        return await check_abandoned(pending.wait for pending in self._requests)

    def cancel_requests(self) -> None:
        for pending in self._requests:
            pending.task.cancel(UNWANTED)

    def blocking_for(self) -> float:
        return self._context.account.blocking_for()

    def note_deadlock(self) -> None:
        self.ending = self.ending or EndpointBlocked()

    def reject_replies(self) -> None:
        """Keep these replies from being replayed: the code that read them failed, and would fail on them again."""
        for request in self._answered:
            self._context.requests.reject(request)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer an HTTP request. This runs outside the episode's account, so `_ask` does the heavy work."""
        route = request.method, request.path.rstrip("/")
        if api := ROUTES.get(route):
            return await self._chat(request, load_dialect(api))
        card = {"id": self._seat, "object": "model", "created": 0, "owned_by": "evalstream"}
        pages = {"/v1/models": {"object": "list", "data": [card]}, f"/v1/models/{self._seat}": card}
        if request.method == "GET" and route[1] in pages:
            return web.Response(body=dumps(pages[route[1]]), content_type="application/json")
        served = ", ".join(map(" ".join, ROUTES))
        message = f"the endpoint serves {served} and GET /v1/models, not {' '.join(route):.200}"
        if request.method == "POST" and route[1].endswith("/embeddings"):  # no chat call can stand in for that
            self._end(UnsupportedRequest(message))
        elif request.method == "POST" and (route[1].endswith(_NEEDED_TO_GO_ON) or not self._requests):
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
            return listener.refusal(400, await self._refusal_reason(), dialect)
        self._unserved = None
        pending = self._claim(dialect, bytes(body), is_retry=request.headers.get("x-stainless-retry-count", "0") != "0")
        response = web.StreamResponse()
        try:
            while True:
                await asyncio.wait([pending.task], timeout=_KEEP_ALIVE_SECONDS)
                response.content_type = "text/event-stream" if pending.stream else "application/json"
                if pending.task.done():
                    break
                await response.prepare(request)
                await response.write(b": waiting\n\n" if pending.stream else b" ")
            if (reply := pending.reply) is None:
                error = await self._refusal_reason()
                if not response.prepared:
                    return listener.refusal(400, error, dialect)
                reply = dialect.write_error(error, stream=pending.stream)
            await response.prepare(request)
            await response.write_eof(reply)
            if not self._closed.is_set():
                pending.delivered, pending.claimed, pending.wait.gave_up_after = True, True, 0.0
        except (ConnectionError, asyncio.CancelledError) as hang_up:
            pending.claimed = False
            if not (pending.delivered or self._closed.is_set()):
                pending.wait.give_up()
            if isinstance(hang_up, asyncio.CancelledError):
                raise
        return response

    def _claim(self, dialect: Dialect, body: bytes, is_retry: bool) -> _Request:
        """Start a model request, or take over one with the same body whose reply no client has received."""
        same = self._by_body.setdefault(hashlib.blake2b(body).digest(), [])
        pending = next((other for other in same if not other.claimed), same[-1] if same and is_retry else None)
        if pending is None:
            role = self._context.rules[self._seat].role
            same.append(pending := _Request(ReplyWait(self._seat, role, time.monotonic, time.monotonic())))
            self._requests.append(pending)
            pending.task = self._context.account.start(self._ask(pending, dialect, body, len(self._requests)))
        pending.claimed, pending.wait.gave_up_after = True, 0.0
        return pending

    async def _ask(self, pending: _Request, dialect: Dialect, body: bytes, number: int) -> None:
        model_seconds = None
        try:
            request, tools, options, ignored = read_request(dialect, body)
            pending.stream = request.stream
            _warn_of_ignored(ignored, self._seat)
            messages = self._history.steady(request.messages, translated=dialect is not DEFAULT_DIALECT)
            sent, tools = self._recorded.settle(messages, tools, options) if self._recorded else (messages, tools)
            reply, trace = await self._context.requests.complete(self._seat, sent, tools, options)
            self._answered.append(trace.request)
            model_seconds = trace.seconds
            self._history.note(reply, messages)
            if self._recorded:
                self._recorded.note(reply.as_message())
            # Nothing in it differs on a replay, so a client may copy any of it into a prompt.
            pending.reply = dialect.reply_writer(request, self._seat, str(number)).whole(reply)
        except Exception as error:
            self._end(error)
        finally:
            pending.wait.finish(model_seconds)

    def _end(self, error: Exception) -> None:
        """End the taskset's block with this error, unless it has ended."""
        if self.ending is None and not self._closed.is_set():
            self.ending = error
            if not self._block.expired():
                self._block.reschedule(0)

    async def _refusal_reason(self) -> Exception | str:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), _CLOSING_SECONDS)
        return self.ending or "the endpoint has closed"


def _warn_of_ignored(ignored: frozenset[str], seat: str) -> None:
    if new := ignored - _warned_of:
        _warned_of.update(new)
        print(f"The endpoint ignores {sorted(new)!r:.300} in requests; env.{seat}.sampling applies.", file=sys.stderr)
