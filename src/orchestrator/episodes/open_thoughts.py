"""Noticing that a model's chat template opens its thought, so that a reply which is cut off early is all reasoning."""

from evalstream.messages import CUT_OFF, Reply, text_of
from evalstream.reasoning import begins_in_thought


class OpenThoughts:
    """Learns from one seat's replies. Such a template leaves `</think>` in finished replies, and no `<think>`."""

    def __init__(self) -> None:
        self._lead = 0
        """How many more finished replies began in a thought than did not, so that a stray mark decides nothing."""

    def mark(self, reply: Reply) -> None:
        """Set `reply.all_reasoning` where it applies. It is recorded with the reply, so a replay reads the same."""
        if reply.finish_reason not in CUT_OFF:
            self._lead += 1 if begins_in_thought(text_of(reply.message.get("content"))) else -1
        elif self._lead > 0:
            content = text_of(reply.message.get("content"))
            reply.all_reasoning = not reply.reasoning and not begins_in_thought(content)
