"""A run's heading, and its overview: each source's figures and plots, and the curves of an online run."""

import shlex
from collections import Counter
from functools import partial
from typing import Any

from evalstream.dashboard.state.open_runs import OpenRun, tally_stamp
from evalstream.dashboard.views.histogram import Bar, histogram
from evalstream.dashboard.views.listing import policy_models
from evalstream.results.index import RunIndex
from evalstream.results.tally import SourceTally


def heading(watch: OpenRun) -> dict[str, Any]:
    index, tally = watch.index, watch.index.tally
    watch.series.refresh()
    status = index.status
    falls_short = status in ("interrupted", "incomplete")
    return {
        "id": watch.id,
        "status": status,
        "online": tally.plan.online,
        "models": policy_models(tally.plan),
        "sources": list(tally.plan.sources),
        "steps": watch.steps(),
        "started": tally.attempts[0].at if tally.attempts else None,
        "attempts": len(tally.attempts),
        "stopped": tally.end.reason if tally.end and falls_short else None,
        "resume": _resume_command(watch) if falls_short and not tally.plan.online else None,
        "changes": [change for attempt in tally.attempts for change in attempt.changes],
        "damaged": {"count": len(index.reader.damaged), "lines": index.reader.damaged[:20]},
        "links": watch.series.links(),
    }


def _resume_command(watch: OpenRun) -> str:
    return shlex.join(["evalstream", "eval", "--resume", str(watch.folder.path)])


def overview(watch: OpenRun, step: int | None) -> dict[str, Any]:
    tally, run = watch.index.tally, heading(watch)
    if step is None and tally.plan.online:
        step = max(watch.steps(), default=None)
    live = Counter(key[:2] for key in watch.index.playing())
    sources = [
        {
            "name": name,
            "live": live[name, step],
            "range": source_tally.plan.reward_range,
            "last_error": source_tally.last_error[:1000] if source_tally.errors and source_tally.last_error else None,
            "summary": watch.summary(name, step),
            "plots": watch.figures.get(
                ("plots", name, step), tally_stamp(source_tally), partial(_plots, watch.index, source_tally)
            ),
        }
        for name, source_tally in tally.at_step(step).items()
    ]
    return {
        "run": run,
        "step": step,
        "sources": sources,
        "epochs": [_epoch(watch, at, run["status"] == "running") for at in sorted(tally.epochs)],
        "loss": watch.series.loss(),
        "concurrency": watch.series.concurrency(),
        "until": tally.updated,
    }


def _plots(index: RunIndex, source_tally: SourceTally) -> dict[str, list[Bar]]:
    """Of the scored episodes."""
    scored = [cell for row in source_tally.episodes.values() for cell in row if cell and cell.reward is not None]
    cells = [cell for cell in scored if cell.passed], [cell for cell in scored if not cell.passed]
    sizes = [[index.sizes[cell.offset] for cell in group] for group in cells]
    return {
        "reward": histogram(*([cell.reward or 0.0 for cell in group] for group in cells), discrete=True),
        "tokens": histogram(*([size.tokens for size in group if size.tokens is not None] for group in sizes)),
        "turns": histogram(*([size.turns for size in group] for group in sizes)),
        "seconds": histogram(*([cell.seconds for cell in group] for group in cells)),
    }


def _epoch(watch: OpenRun, step: int, running: bool) -> dict[str, Any]:
    epoch = watch.index.tally.epochs[step]
    status = ("running" if running else "interrupted") if epoch.status == "started" else epoch.status
    summaries = {name: watch.summary(name, step) for name in watch.index.tally.at_step(step)}
    shown = ("reward", "scored", "planned", "errors")
    sources = [{"name": name, **{key: summary[key] for key in shown}} for name, summary in summaries.items()]
    return {"step": step, "status": status, "reason": epoch.reason, "sources": sources}
