"""Whose fault it is when a model call brings no reply, and so how the episode ends. No I/O.

What the policy causes is scored. Anything else is an error, and the episode stays owed.
"""

from evalstream.config.seat import SeatConfig
from evalstream.errors import Limit
from evalstream.store.records import Error
from orchestrator.client.faults import Fault

CONTENT_FILTERED = "ContentFiltered"


def ending_for(fault: Fault, seat: str, config: SeatConfig, *, opens_conversation: bool) -> Limit | Error:
    """The limit that the seat has reached, or the error that ends the episode."""
    if fault.cause == "context" and not opens_conversation:  # an opening holds only the taskset's own text
        return "context"
    if fault.cause != "filtered":
        return Error("ProviderError", fault.message, seat)
    if config.on_filter == "score":
        return "filtered"
    return Error(
        CONTENT_FILTERED, f'{fault.message}. To score such episodes, set env.{seat}.on_filter = "score".', seat
    )


def error_for_limit(limit: Limit, seat: str, role: str) -> Error | None:
    """The error for a limit that is not the policy's. `on_filter` asks for a score on whichever seat sets it."""
    if role == "policy" or limit == "filtered":
        return None
    return Error("SeatLimit", f"the {role} seat {seat!r} reached its limit: {limit}", seat)
