"""Prompts as chains of messages, so that turns share their history and hashing costs only what is new."""

import hashlib
from collections.abc import Iterable


class Prompt:
    """The last message of a prompt, linked to those before it."""

    __slots__ = ("before", "has_reply", "hash", "length", "message")

    def __init__(self, before: "Prompt | None", message: bytes, is_reply: bool = False) -> None:
        self.before = before
        self.message = message
        self.length: int = before.length + 1 if before else 1
        self.has_reply: bool = is_reply or (before is not None and before.has_reply)
        self.hash: bytes = hashlib.blake2b(message, digest_size=16, salt=before.hash if before else b"").digest()

    def messages(self) -> list[bytes]:
        found = []
        node: Prompt | None = self
        while node is not None:
            found.append(node.message)
            node = node.before
        return found[::-1]


def extend(prompt: Prompt | None, keep: int, messages: Iterable[bytes]) -> Prompt:
    while prompt is not None and prompt.length > keep:
        prompt = prompt.before
    for message in messages:
        prompt = Prompt(prompt, message)
    assert prompt is not None
    return prompt


def request_hash(seat: bytes, tools: bytes, prompt: Prompt) -> str:
    """Hash a request, to match it to a recorded turn. `seat` is a hash of its name, model, weights and sampling.

    These bytes are part of the run format.
    """
    return hashlib.blake2b(seat + prompt.hash + tools, digest_size=12).hexdigest()
