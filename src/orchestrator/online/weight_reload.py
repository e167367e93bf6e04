"""The ways of getting a checkpoint into one inference server."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx

from evalstream.config.sft import Route
from evalstream.system.json_values import loads
from orchestrator.client.faults import from_response
from orchestrator.client.secrets import public_url

IN_PLACE: tuple[Route, ...] = ("sglang", "vllm", "prime-rl")
"""These replace the weights behind the model's name. The others give each checkpoint a name of its own."""
SALTED: tuple[Route, ...] = ("vllm", "prime-rl")
"""A reload leaves the prefix cache as the old weights filled it. Its reset may be absent, or fail silently."""

_PROBE_SECONDS = 20.0
_RESET_PAUSES = (0.25, 0.5, 1, 2, 4, 8, 15, 30)
_START_TIME = re.compile(r"^process_start_time_seconds(?:\{.*\})? (\S+)", re.M)
_HINTS: dict[Route, str] = {
    "vllm": "vLLM offers this route only with VLLM_SERVER_DEV_MODE=1",
    "prime-rl": "prime-rl offers this route at its engine's port, and not at its router's",
    "lora": "vLLM offers this route only with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1",
}


class ReloadError(Exception):
    """The server cannot be shown to hold the weights that are wanted."""


class ServerTimeout(ReloadError):
    """The server is slow to answer, which a busy one may be."""


class _Declined(ReloadError):
    """The server took the request, and answered `success: false`."""


class Server:
    """The routes of one replica, other than chat."""

    def __init__(self, http: httpx.AsyncClient, base_url: str, headers: Mapping[str, str], timeout: float) -> None:
        self.name = public_url(base_url)
        self._http = http
        self._base = urlsplit(base_url)
        self._headers = dict(headers)
        self._timeout = timeout
        self._info_paths = ["/model_info", "/get_model_info"]  # SGLang logs a warning at each use of the older one

    async def reload(self, route: Route, path: str, name: str) -> None:
        """`name` is what the checkpoint is to be called, where the route names it."""
        if route == "sglang":
            await self._command(route, "/update_weights_from_disk", {"model_path": path}, confirmed=True)
        elif route == "vllm":
            call = {"method": "reload_weights", "kwargs": {"weights_path": path}}
            await self._command(route, "/collective_rpc", call)
            await self._reset_prefix_cache()
        elif route == "prime-rl":
            try:
                await self._command(route, "/pause")
                await self._command(route, "/update_weights", {"weight_dir": path})
            except BaseException:
                with contextlib.suppress(ReloadError):  # left paused, it would hang every later call
                    await self._request("POST", "/resume", None, _PROBE_SECONDS)
                raise
            await self._command(route, "/resume")
        elif route == "lora" and name not in await self._listed():
            await self._command(route, "load_lora_adapter", {"lora_name": name, "lora_path": path})

    async def unload_adapter(self, name: str) -> None:
        with contextlib.suppress(ReloadError):
            await self._request("POST", "unload_lora_adapter", {"lora_name": name}, _PROBE_SECONDS)

    async def answers_to(self, name: str) -> bool:
        body = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        response = await self._request("POST", "chat/completions", body, self._timeout)
        return response.status_code == 200 and bool(_table(response).get("choices"))

    async def ping(self) -> None:
        await self._probe("models")

    async def model_path(self) -> str | None:
        for path in self._info_paths:
            if isinstance(found := _table(await self._probe(path)).get("model_path"), str):
                self._info_paths = [path]
                return found
        return None

    async def start_time(self) -> str | None:
        found = _START_TIME.search((await self._probe("/metrics")).text)
        return found[1] if found else None

    async def _reset_prefix_cache(self) -> None:
        """vLLM declines while any request holds cache blocks, as one that was just given up does for a moment."""
        for pause in _RESET_PAUSES:
            with contextlib.suppress(_Declined):
                await self._command("vllm", "/reset_prefix_cache")
                return
            await asyncio.sleep(pause)
        await self._command("vllm", "/reset_prefix_cache")

    async def _listed(self) -> list[object]:
        entries = _table(await self._probe("models")).get("data")
        return [entry.get("id") for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []

    async def _command(self, route: Route, path: str, body: Any = None, *, confirmed: bool = False) -> None:
        response = await self._request("POST", path, body, self._timeout)
        said = _table(response)
        refused = said.get("success", not confirmed) is not True or said.get("error") or said.get("status") == "error"
        if response.is_success and not refused:
            return
        message = from_response(response.status_code, response.content, None, proven=True).message[:1000]
        if response.status_code in (404, 405):
            message += f". {_HINTS.get(route, f'Does this server speak inference.reload = {route!r}?')}"
        kind = _Declined if response.is_success and said.get("success") is False else ReloadError
        raise kind(f"POST {path} at {self.name}: {message}")

    async def _probe(self, path: str) -> httpx.Response:
        response = await self._request("GET", path, None, _PROBE_SECONDS)
        if response.status_code in (502, 503, 504):
            raise ReloadError(f"{self.name} answers HTTP {response.status_code}")
        return response

    async def _request(self, method: str, path: str, body: Any, seconds: float) -> httpx.Response:
        """A path that starts with / is beside /v1, and any other is under it."""
        under = self._base.path.rstrip("/")
        full = under.removesuffix("/v1") + path if path.startswith("/") else f"{under}/{path}"
        url = self._base._replace(path=full).geturl()
        try:
            return await self._http.request(method, url, json=body, headers=self._headers, timeout=seconds)
        except httpx.TimeoutException:
            raise ServerTimeout(f"{self.name} did not answer {method} {path} within {seconds:g} s") from None
        except httpx.HTTPError as error:
            raise ReloadError(f"{method} {path} at {self.name} failed: {type(error).__name__}: {error}") from None


def open_http() -> httpx.AsyncClient:
    direct = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])  # never through a proxy
    # An idle connection is dropped before uvicorn's 5 s would drop it under a new request.
    return httpx.AsyncClient(mounts=direct, limits=httpx.Limits(keepalive_expiry=2))


def _table(response: httpx.Response) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := loads(response.content), dict):
            return found
    return {}
