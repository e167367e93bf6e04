"""Why an attempt has left episodes owed."""

from collections.abc import Iterator

from evalstream.results.summary import Summary
from launcher.attempt.attempt import Attempt


def explain_what_is_owed(attempt: Attempt, summary: Summary) -> Iterator[str]:
    tallies, stopped = attempt.tally.at_step(None), attempt.stop_reason
    # If the provider stopped the run, the reason below quotes its error already.
    quoted = {"ProviderError"} if stopped and stopped.cause == "provider" else set()
    for name, tally in tallies.items():
        if tally.last_error and summary["sources"][name]["error_types"].keys() - quoted:
            yield f"{name}: the last error was {tally.last_error:.1000}"
    if any(tally.errors for tally in tallies.values()):
        yield f"Every error is in {attempt.run.logs / 'eval.log'}"
    if stopped:
        yield f"Stopped: {stopped.text}"
