"""Sends a request on its way, with what the ones about plain text need: a likelihood, a prompt, or a base model."""

import weakref
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from evalstream.dialects.base import Completion
from evalstream.system.json_values import dumps, loads
from orchestrator.client.model import CompletionRequest, ModelClient

if TYPE_CHECKING:
    from orchestrator.client.likelihood import LikelihoodScorer

# A message's keys are sorted, so its role can be read off its end without parsing it.
_LIKELIHOOD, _PROMPT = b'"role":"likelihood"}', b'"role":"prompt"}'

_scorers: "weakref.WeakKeyDictionary[ModelClient, LikelihoodScorer]" = weakref.WeakKeyDictionary()


def complete(client: ModelClient, call: CompletionRequest) -> Awaitable[Completion]:
    """As `client.complete`, for a request of any kind."""
    last = call.messages[-1]
    if last.endswith(_LIKELIHOOD):
        return _scorer(client).complete(call)
    if client.config.api == "completions":
        return client.complete(call) if last.endswith(_PROMPT) else _next_turn(client, call)
    if last.endswith(_PROMPT):  # an API for chats can take it only as the user's
        call.messages[-1] = dumps(loads(last) | {"role": "user"})
    return client.complete(call)


async def _next_turn(client: ModelClient, call: CompletionRequest) -> Completion:
    """Get a base model's reply in a dialogue, without the white space that only sets it apart from the labels."""
    completion = await client.complete(call)
    message = completion.reply.message
    text = (message.get("content") or "").rstrip()
    message["content"] = text if loads(call.messages[-1])["role"] == "assistant" else text.removeprefix(" ")
    return completion


def _scorer(client: ModelClient) -> "LikelihoodScorer":
    if client not in _scorers:
        from orchestrator.client.likelihood import LikelihoodScorer

        _scorers[client] = LikelihoodScorer(client)
    return _scorers[client]
