"""What a run says of itself before it starts."""

import time
from collections.abc import Iterator, Sequence

from evalstream.folder import RunFolder
from launcher.console.text import plural
from orchestrator.client.secrets import public_url
from orchestrator.ledger import Ledger
from orchestrator.seats import DEMO_MODEL, Seat
from orchestrator.source import Source


def describe_models(sources: Sequence[Source]) -> str:
    policies = dict.fromkeys(_where(source.primary) for source in sources)
    seats = (seat for source in sources for seat in source.seats.values())
    others = dict.fromkeys(f"{seat.name}: {_where(seat)}" for seat in seats if _where(seat) not in policies)
    return "Model: " + "; ".join([*policies, *others])


def _where(seat: Seat) -> str:
    if seat.is_oracle:
        return "none (the oracle plays the reference solutions)"
    if seat.is_embedded:
        return f"{seat.model}{' (a demo model)' if seat.model == DEMO_MODEL else ''} on the embedded CPU server"
    return f"{seat.model or 'the one listed'} at {', '.join(map(public_url, seat.client.urls))}"


def describe_resume(folder: RunFolder, ledger: Ledger) -> Iterator[str]:
    tally = ledger.tally
    yield f"Run: {folder.path}"
    if ledger.torn_bytes:
        yield f"Removed a torn record of {plural(ledger.torn_bytes, 'byte')} from the end of traces.jsonl"
    if damaged := ledger.damaged_lines:
        listed = ", ".join(map(str, damaged[:20])) + (", ..." if len(damaged) > 20 else "")
        yield f"Skipping damaged line{'s' if len(damaged) > 1 else ''} {listed} of traces.jsonl; the rest counts"
    sheets = tally.at_step(None).values()
    if not tally.attempts or not sheets:
        return
    scored, owed = sum(sheet.scored for sheet in sheets), sum(sheet.owed for sheet in sheets)
    if not owed:
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(tally.attempts[0].at))
        yield f"Nothing is owed: all {plural(scored, 'episode')} of this run of {date} are scored"
        return
    yield f"Resuming: {plural(scored, 'episode')} rejoined, {owed:,} owed"
    if changed := sum(len({task for task, _ in sheet.stale}) for sheet in sheets):
        yield f"{plural(changed, 'task')} changed since being scored, and will be replayed and graded again"
