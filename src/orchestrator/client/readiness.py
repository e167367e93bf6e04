"""Checks before the first call that the server is up, and serves the model that was asked for."""

import asyncio
import contextlib
import logging
import re
import time
from typing import Any
from urllib.parse import quote

from evalstream.errors import nearest
from orchestrator.client.faults import KEY_ADVICE, Fault
from orchestrator.client.http import Host, Response

log = logging.getLogger("evalstream")

_ABSENT_SECONDS = 3.0  # how long to wait for a server that cannot be reached
_LOADING_SECONDS = 1800.0  # and for one that answers 502, 503 or 504
_LISTING_SECONDS = 15.0
_MAX_PAGES = 100
_ROUTING = re.compile(r"(:(nitro|floor|exacto|online))+$")  # OpenRouter takes these after any name, and lists none


async def list_models(host: Host, wait_seconds: float | None, *, needed: bool = False) -> list[dict[str, Any]]:
    """Wait for the server and return the models that it lists. Raises Fault.

    `wait_seconds` replaces the default waits. A server that refuses to list gives [], or with `needed` a Fault.
    """
    started, announced = time.monotonic(), False
    while True:
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                response = await host.request("models")
        except TimeoutError:
            state, allowed = f"it does not answer within {_LISTING_SECONDS:g} s", _ABSENT_SECONDS
        except Fault as fault:
            if fault.cause == "fatal":
                raise Fault("fatal", f"{host.name}: {fault}") from None
            state, allowed = fault.message, _ABSENT_SECONDS
        else:
            if response.status not in (502, 503, 504):
                if needed and response.status != 200:
                    advice = KEY_ADVICE if response.status in (401, 403) else "Does client.base_url end in /v1?"
                    message = (
                        f"{host.name} answers HTTP {response.status} when asked for its models, and none is named."
                    )
                    raise Fault("fatal", f"{message} {advice}")
                # A key that may not list models may still call them, so the first call is left to decide.
                return await _read_pages(host, response)
            state, allowed = f"it answers HTTP {response.status}", _LOADING_SECONDS
        waited = time.monotonic() - started
        if waited >= (allowed if wait_seconds is None else wait_seconds):
            raise Fault(
                "fatal",
                f"no model server is ready at {host.name} ({state}). Check client.base_url; if the server is "
                "still starting, set --client.wait_for_ready_timeout SECONDS.",
            )
        if waited > _ABSENT_SECONDS and not announced:
            announced = True
            log.warning("Waiting for %s to be ready: %s", host.name, state)
        await asyncio.sleep(min(2.0, 0.1 + waited / 10))


async def _read_pages(host: Host, response: Response) -> list[dict[str, Any]]:
    """The models on this page and those after it, or [] if one cannot be read: half a list would refuse good names."""
    models = []
    with contextlib.suppress(Fault, TimeoutError):
        for _ in range(_MAX_PAGES):
            body = response.json() if response.status == 200 else None
            page = body if isinstance(body, dict) else {"data": body}
            if not isinstance(entries := page.get("data"), list):
                break
            models += [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)]
            if not (page.get("has_more") and models):
                return models
            async with asyncio.timeout(_LISTING_SECONDS):
                response = await host.request(f"models?after_id={quote(models[-1]['id'], safe='')}")
    return []


async def look_up_alias(model: str, host: Host) -> dict[str, Any] | None:
    """The entry of the model that a name stands for, from a server that resolves aliases as Anthropic's does."""
    with contextlib.suppress(Fault, TimeoutError):
        async with asyncio.timeout(_LISTING_SECONDS):
            response = await host.request(f"models/{model}")
        if response.status == 200 and isinstance(entry := response.json(), dict) and "id" in entry:
            return entry
    return None


def find_model(model: str, listed: list[dict[str, Any]], host: Host) -> dict[str, Any]:
    """The listing's entry for a model. Raises Fault, since a server that takes any name would mislabel the score."""
    for entry in listed:
        aliases = entry.get("aliases")
        names = {entry["id"], entry["id"].removeprefix("models/"), entry["id"].removesuffix(":latest")}
        if names & {model, _ROUTING.sub("", model)} or (isinstance(aliases, list) and model in aliases):
            return entry
    if not listed:
        return {}
    raise Fault(
        "fatal",
        f"{host.name} does not list the model {model!r}; {nearest(model, [entry['id'] for entry in listed])} "
        "(--client.skip_model_check goes ahead regardless.)",
    )
