"""The embedded model's HTTP server: OpenAI's chat API, vLLM's metrics and SGLang's weight update."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from evalstream.errors import ConfigError
from evalstream.system.json_values import dumps, loads
from launcher.inference.engine import Engine, Generation, GenerationFailed
from launcher.inference.model import Model
from launcher.inference.request import ChatRequest, Refusal, read_request
from launcher.inference.store import discard, open_folder, open_model

_LARGEST_BODY = 4 << 20  # a hundred times what fits a window


class Server:
    def __init__(self, name: str, model: Model, on_swap: Callable[[Model], None]) -> None:
        self._name = name
        self._alias = f"local/{name}"
        self._engine = Engine(model)
        self._on_swap = on_swap
        self._started = int(time.time())

    async def listen(self, host: str, port: int) -> int:
        """Start listening, and return the port. Raises OSError."""
        app = web.Application(middlewares=[_errors_as_json], client_max_size=_LARGEST_BODY)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/model_info", self._model_info)
        app.router.add_get("/get_model_info", self._model_info)
        app.router.add_post("/update_weights_from_disk", self._update_weights)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, host, port, backlog=1024).start()
        return int(runner.addresses[0][1])

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        chat = read_request(await _read_body(request))
        if chat.model not in (None, self._name, self._alias):
            raise Refusal(f"this server has the model {self._name!r}, not {chat.model!r}", "model_not_found", 404)
        head = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": chat.model or self._name,
        }
        async with self._engine.submit(chat.prepare) as generation:
            if chat.stream:
                return await _stream(request, chat, generation, head)
            message = {"role": "assistant", "content": "".join([piece async for piece in generation.pieces()])}
        choice = {"index": 0, "message": message, "finish_reason": generation.finish_reason}
        return web.json_response(
            {**head, "object": "chat.completion", "choices": [choice], "usage": _usage(generation)}
        )

    async def _models(self, request: web.Request) -> web.Response:
        info = self._engine.model.info
        entry = {"id": self._name, "object": "model", "created": self._started, "owned_by": "evalstream"}
        entry |= {"aliases": [self._alias], "root": info.root, "max_model_len": info.window}
        return web.json_response({"object": "list", "data": [entry]})

    async def _model_info(self, request: web.Request) -> web.Response:
        return web.json_response({"model_path": self._engine.model.source, "is_generation": True})

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        figures = (
            ("num_requests_running", "gauge", self._engine.running),
            ("num_requests_waiting", "gauge", self._engine.waiting),
            ("generation_tokens_total", "counter", self._engine.generated_tokens),
        )
        lines = (f'# TYPE vllm:{name} {kind}\nvllm:{name}{{engine="0"}} {value}\n' for name, kind, value in figures)
        return web.Response(text="".join(lines))

    async def _update_weights(self, request: web.Request) -> web.Response:
        def load() -> Model:
            model = open_model(path, lambda *progress: None) if path == self._name else open_folder(path)
            self._on_swap(model)
            discard(self._engine.model)
            return model

        path: Any = (await _read_body(request)).get("model_path")
        try:
            if not path or not isinstance(path, str):
                raise ConfigError("model_path must name a checkpoint's folder")
            # Finish even if the client disconnects, or on_swap would report weights that the engine never took.
            await asyncio.shield(self._engine.swap(load))
        except ConfigError as error:
            message = f"cannot load {path}: {error}. The weights are unchanged."
            return web.json_response({"success": False, "message": message}, status=400)
        return web.json_response({"success": True, "message": f"now serving {path}"})


async def _stream(
    request: web.Request, chat: ChatRequest, generation: Generation, head: dict[str, Any]
) -> web.StreamResponse:
    async def send(**fields: Any) -> None:
        await response.write(b"data: " + dumps({**head, "object": "chat.completion.chunk", **fields}) + b"\n\n")

    async def send_delta(finish_reason: str | None = None, **delta: str) -> None:
        await send(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    try:
        await response.prepare(request)
        await send_delta(role="assistant", content="")
        try:
            async for piece in generation.pieces():
                await send_delta(content=piece)
            await send_delta(generation.finish_reason)
            if chat.stream_options.include_usage:
                await send(choices=[], usage=_usage(generation))
        except GenerationFailed as error:
            await send(error={"message": str(error), "code": "server_error"})
        await response.write_eof(b"data: [DONE]\n\n")
    except ConnectionError:  # the client has gone
        pass
    return response


def _usage(generation: Generation) -> dict[str, int]:
    prompt, completion = len(generation.request.prompt), len(generation.tokens)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


async def _read_body(request: web.Request) -> dict[str, Any]:
    # There is no key, and any page that the user has open can post to a loopback port.
    if "Origin" in request.headers:
        raise Refusal("this server takes no requests from web pages", "forbidden", 403)
    try:
        body = loads(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise Refusal("the request is far beyond the model's context length", "context_length_exceeded") from None
    except ValueError as error:
        raise Refusal(f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal("the body must be a JSON object")
    return body


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as error:
        refusal = error
    except GenerationFailed as error:
        refusal = Refusal(str(error), "server_error", 500)
    except web.HTTPException as error:
        refusal = Refusal(f"there is no {request.method} {request.path} here", "not_found", error.status)
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    body = {"error": {"message": str(refusal), "type": kind, "code": refusal.code}}
    return web.json_response(body, status=refusal.status)
