"""`summary.json`, computed from a tally. Episodes are read in passes and never listed, as there may be millions."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from evalstream.results import stats, voting
from evalstream.results.tally import EpisodeSummary, SeatTally, SourceTally, Spend, Tally
from evalstream.store.records import FILE_VERSION, Decision
from evalstream.system.compact import CompactList

Summary = dict[str, Any]


def summarize(tally: Tally, step: int | None = None) -> Summary:
    sources = tally.at_step(step)
    complete = bool(sources) and not any(source.owed for source in sources.values())
    epoch = None if step is None else tally.epochs.get(step)
    ending = epoch or tally.end
    return {
        "version": FILE_VERSION,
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
    policy = [source.seats[name] for name in plan.policy_seats]
    by_tag: dict[str, array[int]] = defaultdict(lambda: array("I"))
    for position, task in enumerate(plan.tasks):
        for tag in task.tags:
            by_tag[tag].append(position)
    endings = Counter((one.error, one.stop, one.diverged) for one in source.episodes.all if one)
    stops, error_types = Counter[str](), Counter[str]()
    for (error, stop, _), count in endings.items():
        (error_types if error else stops)[error or stop] += count
    rewarded_seats = {name for episode in _scored(source.episodes.all) for name in episode.seats or ()}
    return {
        "taskset": plan.taskset,
        "group_size": plan.group_size,
        **_scores(source, range(len(plan.tasks))),
        "diverged": sum(count for (error, _, diverged), count in endings.items() if diverged and not error),
        "mended": source.mended,
        "redrawn": len(source.redrawn),
        "recurring_errors": len(source.recurring),
        "stops": dict(stops),
        "error_types": dict(error_types),
        "metrics": _metrics(source) | (source.corpus_metrics or {}),
        "usage": _usage(policy),
        "timing": {
            "seconds": round(source.seconds, 3),
            "episode": stats.percentiles(episode.seconds for episode in _scored(source.episodes.all)),
            "latency": stats.percentiles(itertools.chain.from_iterable(seat.latencies for seat in policy)),
        },
        "seats": {name: _seat(source, name, name in rewarded_seats) for name in plan.seats},
        "tags": {tag: _scores(source, by_tag[tag]) for tag in sorted(by_tag)},
        **({"until": _until(source, source.decision)} if source.decision else {}),
    }


def _until(source: SourceTally, decision: Decision) -> Summary:
    return {
        "met": decision.met,
        "reason": decision.reason,
        "tasks": len(source.plan.tasks),
        "of_tasks": len(source.whole_plan.tasks),
        "test": decision.test and msgspec.structs.asdict(decision.test) | {"ci95": list(decision.test.ci95)},
    }


def _scored(episodes: Iterable[EpisodeSummary | None]) -> Iterator[EpisodeSummary]:
    return (episode for episode in episodes if episode and episode.reward is not None)


def _scores(source: SourceTally, tasks: Sequence[int]) -> Summary:
    """The scores of the tasks at these positions in the plan."""
    size = source.plan.group_size
    rewards = array("d")
    alike: dict[tuple[int, int, voting.Votes], int] = defaultdict(int)  # how many tasks have these results
    errors = truncated = unparsed = 0
    for row in source.episodes.rows(tasks):
        before, passes, answers = len(rewards), 0, []
        for episode in row:
            if episode and episode.reward is not None:
                rewards.append(episode.reward)
                passes += episode.passed
                truncated += episode.stop != "done"
                unparsed += episode.unparsed
                if episode.answer is not None:
                    answers.append((episode.answer, episode.passed))
            elif episode:
                errors += 1
        alike[len(rewards) - before, passes, voting.count_votes(answers) if answers else ()] += 1
    groups, votes = Counter[tuple[int, int]](), Counter[tuple[int, voting.Votes]]()
    for (rollouts, passes, answered), count in alike.items() if source.plan.is_graded else ():
        groups[rollouts, passes] += count
        votes[rollouts, answered] += count
    planned, scored = len(tasks) * size, len(rewards)
    reward = _estimate(source, tasks, lambda episode: episode.reward, source.plan.reward_range)
    if scored < planned and source.plan.is_graded:
        possible = array("d", source.plan.reward_range) + rewards
        extremes = min(possible), max(possible)
        reward["bounds"] = [(sum(rewards) + (planned - scored) * end) / planned for end in extremes]
    if not source.plan.is_graded:
        reward = dict.fromkeys(reward)
    ks = [k for k in range(1, size + 1) if k <= 16 or k == size or k.bit_count() == 1]
    return {
        "tasks": len(tasks),
        "planned": planned,
        "scored": scored,
        "errors": errors,
        "owed": planned - scored,
        "truncated": truncated,
        "unparsed": unparsed,
        "reward": reward,
        "pass@k": {str(k): _pass_rate(groups, k, stats.pass_at) for k in ks},
        "pass^k": {str(k): _pass_rate(groups, k, stats.pass_all) for k in ks},
        **({"maj@k": _majority(votes, size)} if any(answered for _, answered in votes) else {}),
    }


def _majority(alike: Counter[tuple[int, voting.Votes]], size: int) -> dict[str, float | None]:
    """Only for k up to 16 and for all rollouts, since the draws in between take too long to count."""
    ks = sorted({*range(1, min(size, 16) + 1), size})
    return {str(k): _pass_rate(alike, k, voting.majority_at) for k in ks}


def _estimate(
    source: SourceTally,
    tasks: Sequence[int],
    value_of: Callable[[EpisodeSummary], float | None],
    declared: tuple[float, float] = (0.0, 1.0),
) -> Summary:
    episodes, unit = 0, declared[0] >= 0 and declared[1] <= 1

    def task_means() -> Iterator[list[float]]:
        """Of each chain's scored links, or of a single task."""
        nonlocal episodes, unit
        planned = source.plan.tasks
        chosen = planned if len(tasks) == len(planned) else map(planned.__getitem__, tasks)
        means: list[float] = []
        chain = None
        for task, row in zip(chosen, source.episodes.rows(tasks), strict=True):
            if means and (task.chain is None or task.chain != chain):
                yield means
                means = []
            chain = task.chain
            if values := [value for one in row if one and (value := value_of(one)) is not None]:
                episodes += len(values)
                unit = unit and min(values) >= 0 and max(values) <= 1
                means.append(sum(values) / len(values))
        if means:
            yield means

    clusters = CompactList[list[float]](list[float], task_means())
    found = stats.estimate(clusters, episodes, unit=unit)
    return {"mean": found.mean, "stderr": found.stderr, "ci95": found.ci95 and list(found.ci95)}


def _pass_rate(groups: dict[tuple[int, Any], int], k: int, chance: Callable[[int, Any, int], float]) -> float | None:
    enough = {group: tasks for group, tasks in groups.items() if group[0] >= k}
    if not enough:
        return None
    return sum(chance(*group, k) * tasks for group, tasks in enough.items()) / sum(enough.values())


def _metrics(source: SourceTally) -> dict[str, float]:
    if not any(count for _, count in source.metric_sums.values()):
        return {}
    task_means: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for rollouts in source.episodes.values():
        reported = [episode.metrics for episode in rollouts if episode and episode.metrics]
        for name in set().union(*reported):
            values = [metrics[name] for metrics in reported if name in metrics]
            task_means[name].append(sum(values) / len(values))
    return {name: sum(means) / len(means) for name, means in sorted(task_means.items())}


def _seat(source: SourceTally, name: str, has_rewards: bool) -> Summary:
    planned, seat = source.plan.seats[name], source.seats[name]
    reward = None
    if has_rewards:
        reward = _estimate(source, range(len(source.plan.tasks)), lambda episode: (episode.seats or {}).get(name))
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
