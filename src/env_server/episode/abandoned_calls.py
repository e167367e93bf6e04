"""Whose doing it was when an episode's own code stopped waiting for a reply. Pure."""

from evalstream.errors import EpisodeError

SLACK_SECONDS = 1.0  # a shorter wait is a busy machine, or code that raced two calls and dropped the loser


class GaveUp(EpisodeError):
    """The wait for a reply was given up, and not because the policy was slow."""


def blame_for_wait(seat: str, role: str, waited: float, seconds: float, delay: float) -> GaveUp | None:
    """`seconds` is the model's own time for the reply, and `delay` is our queueing, failed tries and back-off."""
    if role != "policy":
        cause = "a slow judge or opponent is not held against the policy"
    elif seconds < waited and delay > SLACK_SECONDS:
        cause = f"the model needed {seconds:.1f} s, and the rest was queueing and retries"
    else:
        return None
    return GaveUp(
        f"the caller of seat {seat} stopped waiting for a reply after {waited:.1f} s; {cause}. "
        "A retry or a resume replays the reply at once."
    )
