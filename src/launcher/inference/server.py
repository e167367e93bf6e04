"""The embedded model's HTTP server: OpenAI's chat and completions APIs, vLLM's metrics and SGLang's weight update."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from evalstream.dialects import chat, completions
from evalstream.dialects.base import IncomingRequest, PieceWriter, UnsupportedRequest
from evalstream.errors import ConfigError
from evalstream.messages import Reply, Usage
from evalstream.system.json_values import loads
from launcher.inference.engine import Engine, Generation, GenerationFailed
from launcher.inference.model import Model
from launcher.inference.model_cache import discard, open_folder, open_model
from launcher.inference.request import ChatRequest, Refusal, TextRequest, check_request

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
        app.router.add_post(f"/v1/{chat.PATH}", self._chat)
        app.router.add_post(f"/v1/{completions.PATH}", self._complete)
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
        asked = chat.read_request(await _read_body(request))
        checked = check_request(asked, ChatRequest)
        writer = chat.reply_writer(asked, *self._reply_heading(asked))
        async with self._engine.submit(checked.prepare) as generation:
            if asked.stream:
                return await _stream(request, writer, generation)
            return web.Response(body=writer.whole(await _reply(generation)), content_type="application/json")

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        asked = completions.read_request(await _read_body(request))
        checked = check_request(asked, TextRequest)
        if asked.stream and (checked.echo or len(checked.messages) > 1):
            raise Refusal("the embedded server does not support 'stream' with 'echo' or several prompts")
        writer = completions.reply_writer(asked, *self._reply_heading(asked))
        async with contextlib.AsyncExitStack() as stack:
            generations = [
                await stack.enter_async_context(self._engine.submit(functools.partial(checked.prepare, prompt.content)))
                for prompt in checked.messages
            ]
            if asked.stream:
                return await _stream(request, writer, generations[0])
            replies = [await _reply(generation) for generation in generations]
        for reply, prompt in zip(replies, checked.messages, strict=True) if checked.echo else ():
            text = prompt.content if isinstance(prompt.content, str) else self._engine.model.decode(prompt.content)
            reply.message["content"] = text + reply.message["content"]
        return web.Response(body=writer.whole(*replies), content_type="application/json")

    def _reply_heading(self, asked: IncomingRequest) -> tuple[str, str, int]:
        """The model's name, an id and the time, for a reply. Raises Refusal if the request names another model."""
        if asked.model not in (None, self._name, self._alias):
            raise Refusal(f"this server has the model {self._name!r}, not {asked.model!r}", "model_not_found", 404)
        return asked.model or self._name, os.urandom(12).hex(), int(time.time())

    async def _models(self, request: web.Request) -> web.Response:
        info = self._engine.model.info
        entry = {"id": self._name, "object": "model", "created": self._started, "owned_by": "evalstream"}
        entry |= {"aliases": [self._alias], "root": info.root, "max_model_len": info.window}
        entry["precision"] = self._engine.model.precision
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


async def _reply(generation: Generation) -> Reply:
    message = {"content": "".join([piece async for piece in generation.pieces()])}
    return Reply(message, generation.finish_reason, generation.logprobs, usage=_usage(generation))


async def _stream(request: web.Request, writer: PieceWriter, generation: Generation) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    with contextlib.suppress(ConnectionError):  # the client has gone
        await response.prepare(request)
        await response.write(writer.start() + writer.text(""))  # so that an empty reply is "" and not null
        try:
            async for piece in generation.pieces():
                await response.write(writer.text(piece))
            end = writer.end(generation.finish_reason, _usage(generation))
        except GenerationFailed as error:
            end = chat.write_error(error, "server_error", status=500, stream=True)
        await response.write_eof(end)
    return response


def _usage(generation: Generation) -> Usage:
    return Usage(len(generation.request.prompt), len(generation.tokens))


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
    except UnsupportedRequest as error:
        refusal = Refusal(str(error))
    except GenerationFailed as error:
        refusal = Refusal(str(error), "server_error", 500)
    except web.HTTPException as error:
        refusal = Refusal(f"there is no {request.method} {request.path} here", "not_found", error.status)
    body = chat.write_error(refusal, refusal.code, status=refusal.status)
    return web.Response(status=refusal.status, body=body, content_type="application/json")
