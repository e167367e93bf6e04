"""Sends a request to its client, with what the two kinds that hold plain text need: a likelihood, and a prompt."""

import weakref
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from evalstream.dialects.base import Completion
from evalstream.likelihood import LIKELIHOOD_ENDING, PROMPT_ENDING
from evalstream.system.json_values import dumps, loads
from orchestrator.client.call import CompletionRequest
from orchestrator.client.model import ModelClient

if TYPE_CHECKING:
    from orchestrator.client.likelihood import LikelihoodScorer

_scorers: "weakref.WeakKeyDictionary[ModelClient, LikelihoodScorer]" = weakref.WeakKeyDictionary()


def complete(client: ModelClient, call: CompletionRequest) -> Awaitable[Completion]:
    """As `client.complete`, for a request of any kind."""
    last = call.messages[-1]
    if last.endswith(LIKELIHOOD_ENDING):
        return _scorer(client).complete(call)
    if last.endswith(PROMPT_ENDING) and client.config.api != "completions":  # a chat can take it only as the user's
        call.messages[-1] = dumps(loads(last) | {"role": "user"})
    return client.complete(call)


def _scorer(client: ModelClient) -> "LikelihoodScorer":
    if client not in _scorers:
        from orchestrator.client.likelihood import LikelihoodScorer

        _scorers[client] = LikelihoodScorer(client)
    return _scorers[client]
