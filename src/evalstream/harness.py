"""What a harness's author subclasses."""

from collections.abc import Sequence
from typing import Any, ClassVar

from evalstream.episode import Chat, Episode, Tool
from evalstream.messages import Content


class Harness:
    """Adds tools and instructions to one chat of a seat. Annotated attributes are its `env.<seat>.harness.*` keys.

    The base class adds nothing, and is the `null` harness.
    """

    needs_sandbox: ClassVar[bool] = False
    """If so, a run without a runtime for the seat is refused before any model call."""

    def __init__(self, episode: Episode, seat: str, **options: Any) -> None:
        self.episode = episode
        self.seat = seat
        vars(self).update(options)

    def instructions(self) -> str:
        """Added to the taskset's system prompt."""
        return ""

    def tools(self) -> Sequence[Tool]:
        """Offered beside the taskset's own, which win where the names are the same."""
        return ()

    async def say(self, chat: Chat, content: Content | None) -> str:
        """Called in place of the taskset's `chat.say`. `chat` is the same conversation without the harness's `say`."""
        return await chat.say(content)
