"""`summary.json`, computed from a tally."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from evalstream.results import stats, voting
from evalstream.results.tally import EpisodeSummary, SeatTally, SourceTally, Spend, Tally
from evalstream.store.plan import PlannedTask
from evalstream.store.records import FORMAT_VERSION

Summary = dict[str, Any]


def summarize(tally: Tally, step: int | None = None) -> Summary:
    sources = tally.at_step(step)
    complete = bool(sources) and not any(source.owed for source in sources.values())
    epoch = None if step is None else tally.epochs.get(step)
    ending = epoch or tally.end
    return {
        "version": FORMAT_VERSION,
        "status": "complete" if complete else "incomplete",
        "step": step,
        **({"epoch": {"status": epoch.status, "weights": epoch.weights}} if epoch else {}),
        "attempts": len(tally.attempts),
        "stopped": ending.reason if ending and not complete else None,
        "changes": tally.changes,
        "usage": _spend_fields(tally.spend),
        "sources": {name: summarize_source(source) for name, source in sources.items()},
    }


def summarize_source(source: SourceTally) -> Summary:
    plan = source.plan
    ended = [episode for rollouts in source.episodes.values() for episode in rollouts if episode]
    scored = [episode for episode in ended if episode.reward is not None]
    policy = [source.seats[name] for name in plan.policy_seats]
    by_tag: dict[str, list[PlannedTask]] = defaultdict(list)
    for task in plan.tasks:
        for tag in task.tags:
            by_tag[tag].append(task)
    return {
        "taskset": plan.taskset,
        "group_size": plan.group_size,
        **_scores(source, plan.tasks),
        "diverged": sum(episode.diverged for episode in scored),
        "mended": source.mended,
        "redrawn": len(source.redrawn),
        "recurring_errors": len(source.recurring),
        "stops": dict(Counter(episode.stop for episode in scored)),
        "error_types": dict(Counter(episode.error for episode in ended if episode.error)),
        "metrics": _metrics(source, scored) | (source.corpus_metrics or {}),
        "usage": _usage(policy),
        "timing": {
            "seconds": round(source.seconds, 3),
            "episode": stats.percentiles(episode.seconds for episode in scored),
            "latency": stats.percentiles(itertools.chain.from_iterable(seat.latencies for seat in policy)),
        },
        "seats": {name: _seat(source, name, scored) for name in plan.seats},
        "tags": {tag: _scores(source, by_tag[tag]) for tag in sorted(by_tag)},
    }


def _scores(source: SourceTally, tasks: Sequence[PlannedTask]) -> Summary:
    size = source.plan.group_size
    scored: list[EpisodeSummary] = []
    groups: dict[tuple[int, int], int] = defaultdict(int)  # how many tasks have so many rollouts, and so many passes
    errors = 0
    for task in tasks:
        before, passes = len(scored), 0
        for episode in source.episodes[task.key]:
            if episode and episode.reward is not None:
                scored.append(episode)
                passes += episode.passed
            elif episode:
                errors += 1
        groups[len(scored) - before, passes] += 1
    planned = len(tasks) * size
    reward = _estimate(source, tasks, lambda episode: episode.reward, source.plan.reward_range)
    if len(scored) < planned and source.plan.is_graded:
        rewards = [episode.reward or 0.0 for episode in scored]
        possible = [*source.plan.reward_range, *rewards]
        extremes = min(possible), max(possible)
        reward["bounds"] = [(sum(rewards) + (planned - len(scored)) * end) / planned for end in extremes]
    if not source.plan.is_graded:
        reward, groups = dict.fromkeys(reward), {}
    ks = [k for k in range(1, size + 1) if k <= 16 or k == size or k.bit_count() == 1]
    return {
        "tasks": len(tasks),
        "planned": planned,
        "scored": len(scored),
        "errors": errors,
        "owed": planned - len(scored),
        "truncated": sum(episode.stop != "done" for episode in scored),
        "unparsed": sum(episode.unparsed for episode in scored),
        "reward": reward,
        "pass@k": {str(k): _pass_rate(groups, k, stats.pass_at) for k in ks},
        "pass^k": {str(k): _pass_rate(groups, k, stats.pass_all) for k in ks},
        **({"maj@k": _majority(source, tasks)} if groups and any(one.answer is not None for one in scored) else {}),
    }


def _majority(source: SourceTally, tasks: Sequence[PlannedTask]) -> dict[str, float | None]:
    """Only for k up to 16 and for all rollouts, since the draws in between take too long to count."""
    size = source.plan.group_size
    alike: Counter[tuple[int, voting.Votes]] = Counter()
    for task in tasks:
        scored = [one for one in source.episodes[task.key] if one and one.reward is not None]
        alike[
            len(scored), voting.count_votes([(one.answer, one.passed) for one in scored if one.answer is not None])
        ] += 1
    ks = sorted({*range(1, min(size, 16) + 1), size})
    return {str(k): _pass_rate(alike, k, voting.majority_at) for k in ks}


def _estimate(
    source: SourceTally,
    tasks: Iterable[PlannedTask],
    value_of: Callable[[EpisodeSummary], float | None],
    declared: tuple[float, float] = (0.0, 1.0),
) -> Summary:
    clusters: dict[str, list[float]] = defaultdict(list)
    episodes, unit = 0, declared[0] >= 0 and declared[1] <= 1
    for task in tasks:
        values = [value for one in source.episodes[task.key] if one and (value := value_of(one)) is not None]
        if values:
            clusters[task.chain or task.key].append(sum(values) / len(values))
            episodes += len(values)
            unit = unit and min(values) >= 0 and max(values) <= 1
    found = stats.estimate(list(clusters.values()), episodes, unit=unit)
    return {"mean": found.mean, "stderr": found.stderr, "ci95": found.ci95 and list(found.ci95)}


def _pass_rate(groups: dict[tuple[int, Any], int], k: int, chance: Callable[[int, Any, int], float]) -> float | None:
    enough = {group: tasks for group, tasks in groups.items() if group[0] >= k}
    if not enough:
        return None
    return sum(chance(*group, k) * tasks for group, tasks in enough.items()) / sum(enough.values())


def _metrics(source: SourceTally, scored: Sequence[EpisodeSummary]) -> dict[str, float]:
    if not any(episode.metrics for episode in scored):
        return {}
    task_means: dict[str, list[float]] = defaultdict(list)
    for rollouts in source.episodes.values():
        reported = [episode.metrics for episode in rollouts if episode and episode.metrics]
        for name in set().union(*reported):
            values = [metrics[name] for metrics in reported if name in metrics]
            task_means[name].append(sum(values) / len(values))
    return {name: sum(means) / len(means) for name, means in sorted(task_means.items())}


def _seat(source: SourceTally, name: str, scored: Sequence[EpisodeSummary]) -> Summary:
    planned, seat = source.plan.seats[name], source.seats[name]
    reward = None
    if any(episode.seats and name in episode.seats for episode in scored):
        reward = _estimate(source, source.plan.tasks, lambda episode: (episode.seats or {}).get(name))
    return {
        **msgspec.structs.asdict(planned),
        "reward": reward,
        "usage": _usage([seat]),
        "latency": stats.percentiles(seat.latencies),
    }


def _usage(seats: Sequence[SeatTally]) -> Summary:
    failures = sum((seat.failures for seat in seats), Counter[str]())
    return {
        **_spend_fields(Spend.sum(seat.spend for seat in seats)),
        "failed_calls": failures.total() - failures["deadline"],
        "timed_out_calls": failures["timeout"],
        "abandoned_calls": failures["deadline"],
        "lowered_caps": sum(seat.lowered_caps for seat in seats),
    }


def _spend_fields(spend: Spend) -> Summary:
    return {"calls": spend.calls, **msgspec.structs.asdict(spend.total), "calls_without_usage": spend.unmetered}
