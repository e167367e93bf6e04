"""Warns, once for each kind, of replies which suggest that a server is set up wrongly."""

import logging

from evalstream.dialects.base import Completion
from evalstream.messages import CUT_OFF

log = logging.getLogger("evalstream")


class ReplyWarnings:
    def __init__(self) -> None:
        self._warned_of_cap = self._warned_of_reasoning = False

    def check(self, endpoint: str, completion: Completion, cap: int | None) -> None:
        reply, used = completion.reply, completion.usage.completion_tokens
        if cap and used and used > cap + 1 and not self._warned_of_cap:
            self._warned_of_cap = True
            log.warning("%s ignores the token cap: it wrote %d tokens for a cap of %d", endpoint, used, cap)
        if reply.message.get("content") or self._warned_of_reasoning or reply.finish_reason in CUT_OFF:
            return
        if reply.reasoning and not reply.tool_calls:
            self._warned_of_reasoning = True
            log.warning(
                "%s sent a finished reply with no content, and all its text in the reasoning field. Reasoning is never "
                "graded, so such replies hold no answer. If all are like this, check the server's reasoning parser.",
                endpoint,
            )
