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


def heading(run: OpenRun) -> dict[str, Any]:
    """What every page of a run shows at its top."""
    index, tally = run.index, run.index.tally
    run.series.refresh()
    status = index.status
    falls_short = status in ("interrupted", "incomplete")
    return {
        "id": run.id,
        "status": status,
        "online": tally.plan.online,
        "models": policy_models(tally.plan),
        "sources": list(tally.plan.sources),
        "steps": tally.steps,
        "started": tally.attempts[0].at if tally.attempts else None,
        "attempts": len(tally.attempts),
        "stopped": tally.end.reason if tally.end and falls_short else None,
        "resume": _resume_command(run) if falls_short else None,
        "outages": list(tally.outages.values()) if status == "running" else [],
        "changes": tally.changes,
        "damaged": {"count": len(index.reader.damaged), "lines": index.reader.damaged[:20]},
        "links": run.series.links(),
    }


def _resume_command(run: OpenRun) -> str:
    command = "sft" if run.index.tally.plan.online else "eval"
    return shlex.join(["evalstream", command, "--resume", str(run.folder.path)])


def overview(run: OpenRun, step: int | None) -> dict[str, Any]:
    tally, head = run.index.tally, heading(run)
    if step is None:
        step = tally.latest_step
    live = Counter(key[:2] for key in run.index.playing())
    sources = [
        {
            "name": name,
            "live": live[name, step],
            "range": source.plan.reward_range,
            "graded": source.plan.is_graded,
            "last_error": source.last_error[:1000] if source.errors and source.last_error else None,
            "summary": run.summary(name, step),
            "plots": run.figures.get(("plots", name, step), tally_stamp(source), partial(_plots, run.index, source)),
        }
        for name, source in tally.at_step(step).items()
    ]
    return {
        "run": head,
        "step": step,
        "sources": sources,
        "epochs": [_epoch(run, at, head["status"] == "running") for at in sorted(tally.epochs)],
        "loss": run.series.loss(),
        "nonfinite_losses": run.series.nonfinite_losses(),
        "concurrency": run.series.concurrency(),
        "until": tally.updated,
    }


def _plots(index: RunIndex, source: SourceTally) -> dict[str, list[Bar]]:
    """Histograms of the scored episodes, with those that passed counted apart."""
    scored = [episode for _, _, episode in source.scored_episodes()]
    groups = [episode for episode in scored if episode.passed], [episode for episode in scored if not episode.passed]
    sizes = [[index.sizes[episode.offset] for episode in group] for group in groups]
    return {
        "reward": histogram(*([episode.reward or 0.0 for episode in group] for group in groups), discrete=True),
        "tokens": histogram(*([size.tokens for size in group if size.tokens is not None] for group in sizes)),
        "turns": histogram(*([size.turns for size in group] for group in sizes)),
        "seconds": histogram(*([episode.seconds for episode in group] for group in groups)),
    }


def _epoch(run: OpenRun, step: int, running: bool) -> dict[str, Any]:
    epoch = run.index.tally.epochs[step]
    status = ("running" if running else "interrupted") if epoch.status == "started" else epoch.status
    summaries = {name: run.summary(name, step) for name in run.index.tally.at_step(step)}
    shown = ("reward", "scored", "planned", "errors", "until")
    sources = [{"name": name, **{key: one[key] for key in shown if key in one}} for name, one in summaries.items()]
    return {"step": step, "status": status, "reason": epoch.reason, "sources": sources}
