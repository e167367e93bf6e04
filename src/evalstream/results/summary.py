"""`summary.json`, computed from a tally."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from evalstream.results import stats
from evalstream.results.tally import EpisodeSummary, SeatTally, SourceTally, Spend, Tally
from evalstream.store.plan import PlannedTask
from evalstream.store.records import FORMAT_VERSION

Summary = dict[str, Any]


def summarize(tally: Tally, step: int | None = None) -> Summary:
    source_tallies = tally.at_step(step)
    complete = bool(source_tallies) and not any(source_tally.owed for source_tally in source_tallies.values())
    epoch = None if step is None else tally.epochs.get(step)
    ending = epoch or tally.end
    return {
        "version": FORMAT_VERSION,
        "status": "complete" if complete else "incomplete",
        "step": step,
        **({"epoch": {"status": epoch.status, "weights": epoch.weights}} if epoch else {}),
        "attempts": len(tally.attempts),
        "stopped": ending.reason if ending and not complete else None,
        "changes": [change for attempt in tally.attempts for change in attempt.changes],
        "usage": _spent(tally.spend),
        "sources": {name: summarize_source(source_tally) for name, source_tally in source_tallies.items()},
    }


def summarize_source(source_tally: SourceTally) -> Summary:
    plan = source_tally.plan
    cells = [cell for row in source_tally.episodes.values() for cell in row if cell]
    scored = [cell for cell in cells if cell.reward is not None]
    policy = [source_tally.seats[name] for name, seat in plan.seats.items() if seat.role == "policy"]
    by_tag: dict[str, list[PlannedTask]] = defaultdict(list)
    for task in plan.tasks:
        for tag in task.tags:
            by_tag[tag].append(task)
    return {
        "taskset": plan.taskset,
        "group_size": plan.group_size,
        **_scores(source_tally, plan.tasks),
        "diverged": sum(cell.diverged for cell in scored),
        "mended": source_tally.mended,
        "stops": dict(Counter(cell.stop for cell in scored)),
        "error_types": dict(Counter(cell.error for cell in cells if cell.error)),
        "metrics": _metrics(source_tally, scored),
        "usage": _usage(policy),
        "timing": {
            "seconds": round(source_tally.seconds, 3),
            "episode": stats.percentiles(cell.seconds for cell in scored),
            "latency": stats.percentiles(itertools.chain.from_iterable(seat.latencies for seat in policy)),
        },
        "seats": {name: _seat(source_tally, name, scored) for name in plan.seats},
        "tags": {tag: _scores(source_tally, by_tag[tag]) for tag in sorted(by_tag)},
    }


def _scores(source_tally: SourceTally, tasks: Sequence[PlannedTask]) -> Summary:
    size = source_tally.plan.group_size
    scored: list[EpisodeSummary] = []
    groups: dict[tuple[int, int], int] = defaultdict(int)  # how many tasks have so many rollouts, and so many passes
    errors = 0
    for task in tasks:
        before, passes = len(scored), 0
        for cell in source_tally.episodes[task.key]:
            if cell and cell.reward is not None:
                scored.append(cell)
                passes += cell.passed
            elif cell:
                errors += 1
        groups[len(scored) - before, passes] += 1
    planned = len(tasks) * size
    reward = _estimate(source_tally, tasks, lambda cell: cell.reward, source_tally.plan.reward_range)
    if len(scored) < planned:
        rewards = [cell.reward or 0.0 for cell in scored]
        possible = [*source_tally.plan.reward_range, *rewards]
        extremes = min(possible), max(possible)
        reward["bounds"] = [(sum(rewards) + (planned - len(scored)) * end) / planned for end in extremes]
    ks = [k for k in range(1, size + 1) if k <= 16 or k == size or k.bit_count() == 1]
    return {
        "tasks": len(tasks),
        "planned": planned,
        "scored": len(scored),
        "errors": errors,
        "owed": planned - len(scored),
        "truncated": sum(cell.stop != "done" for cell in scored),
        "unparsed": sum(cell.unparsed for cell in scored),
        "reward": reward,
        "pass@k": {str(k): _passes(groups, k, stats.pass_at) for k in ks},
        "pass^k": {str(k): _passes(groups, k, stats.pass_all) for k in ks},
    }


def _estimate(
    source_tally: SourceTally,
    tasks: Iterable[PlannedTask],
    value_of: Callable[[EpisodeSummary], float | None],
    declared: tuple[float, float] = (0.0, 1.0),
) -> Summary:
    clusters: dict[str, list[float]] = defaultdict(list)
    episodes, unit = 0, declared[0] >= 0 and declared[1] <= 1
    for task in tasks:
        values = [value for cell in source_tally.episodes[task.key] if cell and (value := value_of(cell)) is not None]
        if values:
            clusters[task.chain or task.key].append(sum(values) / len(values))
            episodes += len(values)
            unit = unit and min(values) >= 0 and max(values) <= 1
    found = stats.estimate(list(clusters.values()), episodes, unit=unit)
    return {"mean": found.mean, "stderr": found.stderr, "ci95": found.ci95 and list(found.ci95)}


def _passes(groups: dict[tuple[int, int], int], k: int, chance: Callable[[int, int, int], float]) -> float | None:
    enough = {group: tasks for group, tasks in groups.items() if group[0] >= k}
    if not enough:
        return None
    return sum(chance(*group, k) * tasks for group, tasks in enough.items()) / sum(enough.values())


def _metrics(source_tally: SourceTally, scored: Sequence[EpisodeSummary]) -> dict[str, float]:
    if not any(cell.metrics for cell in scored):
        return {}
    task_means: dict[str, list[float]] = defaultdict(list)
    for row in source_tally.episodes.values():
        reported = [cell.metrics for cell in row if cell and cell.metrics]
        for name in set().union(*reported):
            values = [metrics[name] for metrics in reported if name in metrics]
            task_means[name].append(sum(values) / len(values))
    return {name: sum(means) / len(means) for name, means in sorted(task_means.items())}


def _seat(source_tally: SourceTally, name: str, scored: Sequence[EpisodeSummary]) -> Summary:
    planned, seat = source_tally.plan.seats[name], source_tally.seats[name]
    reward = None
    if any(cell.seats and name in cell.seats for cell in scored):
        reward = _estimate(source_tally, source_tally.plan.tasks, lambda cell: (cell.seats or {}).get(name))
    return {
        **msgspec.structs.asdict(planned),
        "reward": reward,
        "usage": _usage([seat]),
        "latency": stats.percentiles(seat.latencies),
    }


def _usage(seats: Sequence[SeatTally]) -> Summary:
    failures = sum((seat.failures for seat in seats), Counter[str]())
    return {
        **_spent(Spend.sum(seat.spend for seat in seats)),
        "failed_calls": failures.total() - failures["deadline"],
        "timed_out_calls": failures["timeout"],
        "abandoned_calls": failures["deadline"],
        "lowered_caps": sum(seat.lowered_caps for seat in seats),
    }


def _spent(spend: Spend) -> Summary:
    return {"calls": spend.calls, **msgspec.structs.asdict(spend.total), "calls_without_usage": spend.unmetered}
