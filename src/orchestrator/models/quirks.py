"""Acts on a provider's quirks: says at the start what it cannot do, and adapts each request to it. No I/O.

Requests are adapted after they have been hashed, so a quirk never changes what a resume replays.
"""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any, cast

from evalstream.config.client import ClientConfig, Sampling
from evalstream.dialects import load_dialect
from evalstream.dialects.base import Dialect, OutgoingRequest
from evalstream.errors import ConfigError
from evalstream.system.json_values import dumps, loads
from orchestrator.models.provider_table import Quirks
from orchestrator.models.providers import provider_of

log = logging.getLogger("evalstream")

_NONE = Quirks()


def quirks_of(client: ClientConfig) -> Quirks:
    return provider_of(client).quirks if client.api == "chat" else _NONE


def check_sampling(model: str, client: ClientConfig, sampling: Sampling) -> None:
    """Raise ConfigError for a sampling key that would fail every call."""
    for key in quirks_of(client).refused:
        if getattr(sampling, key) is not None:
            raise ConfigError(f"the provider of {model} refuses every request with sampling.{key}; leave that key out")


def sampling_warnings(model: str, client: ClientConfig, sampling: Sampling) -> Iterator[str]:
    quirks = quirks_of(client)
    if ignored := [f"sampling.{key}" for key in quirks.ignored if getattr(sampling, key) is not None]:
        yield f"the provider of {model} ignores {' and '.join(ignored)} in Chat Completions requests"
    if quirks.unset_cap and sampling.max_completion_tokens is None:
        yield (
            f"the provider of {model} may cut a reply off at {quirks.unset_cap:,} tokens unless "
            "sampling.max_completion_tokens is set"
        )


def dialect_for(client: ClientConfig) -> Dialect:
    dialect, quirks = load_dialect(client.api), quirks_of(client)
    return dialect if quirks == _NONE else cast(Dialect, _AdaptedDialect(dialect, quirks))


class _AdaptedDialect:
    """A dialect, whose requests are adapted before it writes them."""

    def __init__(self, dialect: Dialect, quirks: Quirks) -> None:
        self._dialect = dialect
        self._quirks = quirks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dialect, name)

    def write_request(self, request: OutgoingRequest) -> bytes:
        quirks, fields, messages = self._quirks, dict(request.sampling), request.messages
        if request.seed is not None:
            fields[quirks.seed_field] = request.seed
        for key in fields.keys() & quirks.refused:  # from one call's own options, which no config could take back
            del fields[key]
            _warn_of_dropped(request.model, key)
        needs_reasoning = quirks.needs_reasoning and request.tools != b"[]"
        if needs_reasoning or quirks.empty_turn:
            messages = [_adapt_message(message, needs_reasoning, quirks.empty_turn) for message in messages]
        return self._dialect.write_request(dataclasses.replace(request, sampling=fields, seed=None, messages=messages))


@functools.cache
def _warn_of_dropped(model: str, key: str) -> None:
    log.warning("the provider of %s refuses %s, so it is left out of the calls that ask for it", model, key)


def _adapt_message(encoded: bytes, needs_reasoning: bool, empty_turn: str) -> bytes:
    if b'"assistant"' not in encoded or (message := loads(encoded))["role"] != "assistant":
        return encoded
    if needs_reasoning:
        message["reasoning_content"] = message.get("reasoning_content") or ""
    if not (message.get("content") or message.get("tool_calls")):
        message["content"] = empty_turn
    return dumps(message)
