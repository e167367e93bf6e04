"""Tells a reply that broke off from that of a server which never sends a finish reason."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from evalstream.dialects.base import Completion
from evalstream.messages import CUT_OFF
from orchestrator.client.faults import Fault
from orchestrator.client.pacing import backoff

log = logging.getLogger("evalstream")

_FURTHER_DRAWS = 2


class FinishReasons:
    """What one endpoint has shown of its finish reasons."""

    def __init__(self) -> None:
        self._sent_for_any = self._sent_for_calls = False
        self._draws = 0
        self._lock = asyncio.Lock()

    def note(self, completion: Completion) -> None:
        # Some servers name only the token cap or a tool call, and nothing where the model stopped by itself.
        if (reason := completion.reply.finish_reason) == "tool_calls":
            self._sent_for_calls = True
        elif reason is not None and reason not in CUT_OFF:
            self._sent_for_any = True

    async def confirm(
        self, completion: Completion, name: str, draw_again: Callable[[Fault], Awaitable[Completion]]
    ) -> Completion:
        """The reply to use for one that has no finish reason. Raises Fault if it broke off.

        Until the endpoint's habit is known, one call draws again while the others keep their replies and wait.
        `draw_again` is given the fault for the reply that is set aside.
        """
        async with self._lock:
            while not self._is_expected(completion) and self._draws < _FURTHER_DRAWS:
                await asyncio.sleep(backoff(self._draws + 1))
                completion = await draw_again(_broke_off(completion))
                if completion.reply.finish_reason is not None:
                    return completion
                if not self._is_expected(completion):
                    self._draws += 1
                if self._draws == _FURTHER_DRAWS:
                    log.warning("%s sends no finish reasons, so a reply that breaks off will pass for whole", name)
        if self._is_expected(completion):
            raise _broke_off(completion)
        return completion

    def _is_expected(self, completion: Completion) -> bool:
        """Whether the endpoint gives a finish reason for a whole reply of this kind."""
        return self._sent_for_any or (self._sent_for_calls and bool(completion.reply.tool_calls))


def _broke_off(completion: Completion) -> Fault:
    return Fault("server", "the reply has no finish reason, so it may have broken off", usage=completion.usage)
