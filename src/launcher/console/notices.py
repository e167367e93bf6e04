"""The lines that a launch prints before its first episode."""

import time
from collections.abc import Iterator, Sequence

from evalstream.results.tally import Tally
from evalstream.store.folder import RunFolder
from launcher.console.text import plural, skipping_lines
from orchestrator.client.secrets import public_url
from orchestrator.models.providers import DEMO_MODEL
from orchestrator.models.quirks import sampling_warnings
from orchestrator.models.seats import Seat
from orchestrator.recording.recorder import Recorder
from orchestrator.source import Source, seats_of


def describe_models(sources: Sequence[Source]) -> str:
    policies = dict.fromkeys(_where(source.primary) for source in sources)
    seats = seats_of(sources)
    others = dict.fromkeys(f"{seat.name}: {_where(seat)}" for seat in seats if _where(seat) not in policies)
    return "Model: " + "; ".join([*policies, *others])


def provider_warnings(sources: Sequence[Source]) -> list[str]:
    """What the seats' providers would do to their requests without saying so, each line once."""
    lines = (line for seat in seats_of(sources) for line in sampling_warnings(seat.model, seat.client, seat.sampling))
    return list(dict.fromkeys(lines))


def _where(seat: Seat) -> str:
    if seat.is_oracle:
        return "none (the oracle plays the reference solutions)"
    if seat.is_embedded:
        return f"{seat.model}{' (a demo model)' if seat.model == DEMO_MODEL else ''} on the embedded CPU server"
    return f"{seat.model or 'the one listed'} at {', '.join(map(public_url, seat.client.urls))}"


def describe_folder(folder: RunFolder, recorder: Recorder) -> Iterator[str]:
    yield f"Run: {folder.path}"
    if recorder.torn_bytes:
        yield f"Removed a torn record of {plural(recorder.torn_bytes, 'byte')} from the end of traces.jsonl"
    if recorder.damaged_lines:
        yield skipping_lines(recorder.damaged_lines, "traces.jsonl")


def describe_resume(tally: Tally) -> Iterator[str]:
    if not tally.attempts or not tally.at_step(None):
        return
    scored, owed, changed = count_episodes(tally)
    if not owed:
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(tally.attempts[0].at))
        yield f"Nothing is owed: all {plural(scored, 'episode')} of this run of {date} are scored"
        return
    yield f"Resuming: {plural(scored, 'episode')} rejoined, {owed:,} owed"
    if changed:
        yield f"{plural(changed, 'task')} changed since being scored, and will be replayed and graded again"


def count_episodes(tally: Tally) -> tuple[int, int, int]:
    """The episodes that are scored, those that are owed, and the tasks that have changed since they were scored."""
    sources = tally.at_step(None).values()
    changed = sum(len({task for task, _ in source.stale}) for source in sources)
    return sum(source.scored for source in sources), sum(source.owed for source in sources), changed
