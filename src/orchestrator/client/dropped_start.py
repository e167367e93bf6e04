"""Notices a server that drops the start of a prompt which does not fit its window, as Ollama does. No I/O.

It answers as if nothing had happened, so the only sign is a `usage.prompt_tokens` that is too low for what was sent.
"""

import re
from typing import NamedTuple

from evalstream.likelihood import LIKELIHOOD_ENDING
from evalstream.messages import NATIVE, Reply, Usage
from evalstream.system.json_values import loads
from orchestrator.client.faults import Fault

_SMALLEST_WINDOW = 2048
_MARGIN = 1.25  # how far a count must fall short, since tokenizers differ
_WORD = re.compile(r"\w+")


class EarlierPrompt(NamedTuple):
    """The previous request of a conversation, whose messages and tools the present one keeps."""

    messages: int
    tokens: int


class PromptCounts:
    """Checks the prompt token counts that one endpoint reports."""

    def __init__(self) -> None:
        self._largest = 0

    def check(self, prompt: list[bytes], usage: Usage, earlier: EarlierPrompt | None) -> None:
        """Raises Fault if the server has read only a part of the prompt."""
        if prompt[-1].endswith(LIKELIHOOD_ENDING):  # each message is a prompt of its own, and the count is their sum
            return
        counted = usage.prompt_tokens or 0
        self._largest = max(self._largest, counted)
        fitted = max(counted, earlier.tokens if earlier else 0)
        # A server that reports cached tokens may leave them out of its count.
        if not counted or fitted <= _SMALLEST_WINDOW // 2 or (usage.cached_tokens or 0) > counted:
            return
        window = max(_SMALLEST_WINDOW, 1 << (fitted - 1).bit_length())
        if self._largest <= window and _is_cut(prompt, counted, window, earlier):
            raise Fault(
                "dropped_start",
                f"it read only {counted} tokens of a longer prompt, so it has dropped the start to fit its context "
                "window. On Ollama, raise OLLAMA_CONTEXT_LENGTH where the server starts, or the model's num_ctx",
                usage=usage,
            )


def _is_cut(prompt: list[bytes], counted: int, window: int, earlier: EarlierPrompt | None) -> bool:
    size = sum(map(len, prompt))
    if size < 2 * window:
        return False
    # One long message is cut to the window, or by newer versions to a few tokens over half of it.
    if (counted == window or 0 < counted - window // 2 <= 4) and len("".join(_texts(prompt)).encode()) > 4 * window:
        return True
    if size > 4 * _MARGIN * counted and _least_tokens(prompt) > _MARGIN * counted:
        return True
    # In a conversation, whole messages are dropped, and the count stops growing when the window is full.
    if earlier is None or earlier.tokens * size <= window * sum(map(len, prompt[: earlier.messages])):
        return False
    added = prompt[earlier.messages :]
    return counted < earlier.tokens + _least_tokens(added) / _MARGIN and not _sheds_reasoning(prompt, added)


def _texts(messages: list[bytes]) -> list[str]:
    """Each message's text without images and reasoning, which a server need not count as text."""
    return [Reply(loads(message)).text for message in messages]


def _least_tokens(messages: list[bytes]) -> int:
    """Fewer tokens than the messages have under any usual tokenizer."""
    text = " ".join(_texts(messages))
    return min(len(_WORD.findall(text)), len(text) // 4)


def _sheds_reasoning(prompt: list[bytes], added: list[bytes]) -> bool:
    """Whether the prompt may rightly have shrunk: chat templates leave out the reasoning before a user's message."""
    has_new_question = any(loads(message).get("role") == "user" for message in added)
    replies = (Reply(loads(message)) for message in prompt[: -len(added)])
    return has_new_question and any(reply.reasoning or NATIVE in reply.message for reply in replies)
