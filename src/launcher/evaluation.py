"""A standalone eval: one attempt, which plays every source once."""

from evalstream.summary import Summary
from launcher.attempt import Attempt


async def play(attempt: Attempt) -> Summary:
    """Play what is owed and write the summary, also when cancelled. The attempt must have begun."""
    reason: str | None = "cancelled"
    try:
        reason = await attempt.orchestrator.evaluate()
    finally:
        attempt.finish(reason)
        summary = attempt.write_summary()
    return summary


def is_acceptable(summary: Summary, max_error_rate: float) -> bool:
    """Whether to exit with 0. Links that an error left unstarted count as errors here."""
    if summary["status"] == "complete":
        return True
    sources = summary["sources"].values()
    return not summary["stopped"] and all(source["owed"] / source["planned"] <= max_error_rate for source in sources)
