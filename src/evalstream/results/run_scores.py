"""The little that the table of runs needs to know of one run. It is small enough to keep for many runs."""

import contextlib
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, convert

from evalstream.results.stats import Estimate
from evalstream.results.summary import Summary, summarize
from evalstream.results.tally import Tally
from evalstream.store.folder import RunFolder
from evalstream.store.identities import load_identities
from evalstream.store.plan import Plan, SourcePlan
from evalstream.system.json_values import loads


class SourceScore(Struct):
    reward: Estimate
    scored: int
    planned: int
    errors: int
    group: str | None
    reward_range: tuple[float, float]
    task_sets: frozenset[int]
    """Hashes of its tasks, by their contents and by their examples. Two sources that share one have the same tasks."""
    judges: dict[str, Any]
    """The keys of its identity that belong to a judge."""
    redrawn: int = 0
    tasks: int = 0
    of_tasks: int = 0
    """More than `tasks` where `[until]` stopped it early."""


class RunScores(Struct):
    models: list[str]
    sources: dict[str, SourceScore]
    step: int | None = None
    """For an online run, its latest."""
    mixed: bool = False
    """Whether `--allow-changes` let a change through."""


def scores_from_summary(folder: RunFolder) -> RunScores | None:
    """Read a run without its stream. None if it has no usable summary, as while it is live or after a kill.

    Raises ConfigError if its plan cannot be read.
    """
    plan = Plan.load(folder.plan)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return collect_scores(plan, loads(folder.summary().read_bytes()), load_identities(folder))
    return None


def scores_from_tally(tally: Tally) -> RunScores:
    return collect_scores(tally.plan, summarize(tally, tally.latest_step), tally.identity)


def collect_scores(plan: Plan, summary: Summary, identities: Mapping[str, Mapping[str, Any]]) -> RunScores:
    """A source that the summary lacks has no score yet, so an empty summary gives a run's blank cells."""
    sources = {
        name: _source_score(source, summary.get("sources", {}).get(name), identities.get(name, {}))
        for name, source in plan.sources.items()
    }
    return RunScores(list(plan.policies), sources, summary.get("step"), bool(summary.get("changes")))


def _source_score(plan: SourcePlan, summary: Summary | None, identity: Mapping[str, Any]) -> SourceScore:
    judges: dict[str, Any] = {}
    for name, seat in plan.seats.items():
        if seat.role == "judge":
            judges[f"env.{name}.model"] = seat.model
            judges |= {key: value for key, value in identity.items() if key.startswith(f"env.{name}.")}
    versions = frozenset((task.key, task.digest) for task in plan.tasks)  # all that a run from before examples has
    examples = frozenset(task.example or (task.key, task.digest) for task in plan.tasks)
    tasks = summary["tasks"] if summary and "until" in summary else len(plan.tasks)
    return SourceScore(
        convert(summary["reward"] or {}, Estimate) if summary else Estimate(),
        summary["scored"] if summary else 0,
        tasks * plan.group_size,
        summary.get("errors", 0) if summary else 0,
        plan.group,
        plan.reward_range,
        frozenset(map(hash, (versions, examples))),
        judges,
        summary.get("redrawn", 0) if summary else 0,
        tasks,
        len(plan.tasks),
    )
