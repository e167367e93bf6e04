"""A scripted OpenAI-compatible server on loopback."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Request:
    body: dict
    headers: dict
    number: int
    raw: web.Request

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def first(self):
        """The first user message."""
        return next(message["content"] for message in self.messages if message["role"] == "user")

    @property
    def last(self):
        return self.messages[-1]["content"]

    @property
    def turn(self):
        """How many replies the conversation already holds."""
        return sum(message["role"] == "assistant" for message in self.messages)


def completion(content, finish="stop", usage=(10, 5), **message):
    body = {"choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content}}]}
    body["choices"][0]["message"].update(message)
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return body


def tool_call(name, arguments, id="call_1", **message):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return completion(None, "tool_calls", tool_calls=[call], **message)


def failure(status, message, headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


async def events(request, chunks, pause=0.0, done=True):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request.raw)
    for chunk in chunks:
        data = chunk if isinstance(chunk, bytes) else f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()
        await response.write(data[:9])
        await asyncio.sleep(pause)
        await response.write(data[9:])
    if done:
        await response.write(b"data: [DONE]\n\n")
    return response


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


class ScriptedModel:
    """`script(request)`, sync or async, returns the reply's text, a whole body, or an aiohttp response."""

    def __init__(self, script=lambda request: "ok", name="scripted", port=0):
        self.script = script
        self.listing = [{"id": name}]
        self.routes = {}
        """Further handlers, by path."""
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(port), self._loop).result()
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def close(self):
        if self._loop.is_running():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    async def _start(self, port):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=4096).start()
        return self._runner.addresses[0][1]

    async def _handle(self, raw):
        if raw.path in self.routes:
            return await _respond(self.routes[raw.path](raw))
        if raw.path == "/v1/models":
            return web.json_response({"object": "list", "data": self.listing})
        if raw.path != "/v1/chat/completions":
            raise web.HTTPNotFound
        body = await raw.json()
        request = Request(body, dict(raw.headers), len(self.requests), raw)
        self.requests.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return await _respond(self.script(request))
        finally:
            self.in_flight -= 1


async def _respond(answer):
    while inspect.isawaitable(answer):
        answer = await answer
    if isinstance(answer, web.StreamResponse):
        return answer
    return web.json_response(completion(answer) if isinstance(answer, str) else answer)


async def after(seconds, answer):
    await asyncio.sleep(seconds)
    return answer


async def never():
    await asyncio.Event().wait()
