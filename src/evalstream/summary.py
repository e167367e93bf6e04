"""`summary.json`, computed from a tally."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from evalstream import stats
from evalstream.plan import PlannedTask
from evalstream.records import FORMAT_VERSION
from evalstream.tally import Cell, SeatTally, Sheet, Spend, Tally

Summary = dict[str, Any]


def summarize(tally: Tally, step: int | None = None) -> Summary:
    sheets = tally.at_step(step)
    complete = bool(sheets) and not any(sheet.owed for sheet in sheets.values())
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
        "sources": {name: summarize_source(sheet) for name, sheet in sheets.items()},
    }


def summarize_source(sheet: Sheet) -> Summary:
    plan = sheet.plan
    cells = [cell for row in sheet.cells.values() for cell in row if cell]
    scored = [cell for cell in cells if cell.reward is not None]
    policy = [sheet.seats[name] for name, seat in plan.seats.items() if seat.role == "policy"]
    by_tag: dict[str, list[PlannedTask]] = defaultdict(list)
    for task in plan.tasks:
        for tag in task.tags:
            by_tag[tag].append(task)
    return {
        "taskset": plan.taskset,
        "group_size": plan.group_size,
        **_scores(sheet, plan.tasks),
        "diverged": sum(cell.diverged for cell in scored),
        "mended": sheet.mended,
        "stops": dict(Counter(cell.stop for cell in scored)),
        "error_types": dict(Counter(cell.error for cell in cells if cell.error)),
        "metrics": _metrics(sheet, scored),
        "usage": _usage(policy),
        "timing": {
            "seconds": round(sheet.seconds, 3),
            "episode": stats.percentiles(cell.seconds for cell in scored),
            "latency": stats.percentiles(itertools.chain.from_iterable(seat.latencies for seat in policy)),
        },
        "seats": {name: _seat(sheet, name, scored) for name in plan.seats},
        "tags": {tag: _scores(sheet, by_tag[tag]) for tag in sorted(by_tag)},
    }


def _scores(sheet: Sheet, tasks: Sequence[PlannedTask]) -> Summary:
    size = sheet.plan.group_size
    scored: list[Cell] = []
    groups: dict[tuple[int, int], int] = defaultdict(int)  # how many tasks have so many rollouts, and so many passes
    errors = 0
    for task in tasks:
        before, passes = len(scored), 0
        for cell in sheet.cells[task.key]:
            if cell and cell.reward is not None:
                scored.append(cell)
                passes += cell.passed
            elif cell:
                errors += 1
        groups[len(scored) - before, passes] += 1
    planned = len(tasks) * size
    reward = _estimate(sheet, tasks, lambda cell: cell.reward, sheet.plan.reward_range)
    if len(scored) < planned:
        rewards = [cell.reward or 0.0 for cell in scored]
        possible = [*sheet.plan.reward_range, *rewards]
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
    sheet: Sheet,
    tasks: Iterable[PlannedTask],
    value_of: Callable[[Cell], float | None],
    declared: tuple[float, float] = (0.0, 1.0),
) -> Summary:
    clusters: dict[str, list[float]] = defaultdict(list)
    episodes, unit = 0, declared[0] >= 0 and declared[1] <= 1
    for task in tasks:
        values = [value for cell in sheet.cells[task.key] if cell and (value := value_of(cell)) is not None]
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


def _metrics(sheet: Sheet, scored: Sequence[Cell]) -> dict[str, float]:
    if not any(cell.metrics for cell in scored):
        return {}
    task_means: dict[str, list[float]] = defaultdict(list)
    for row in sheet.cells.values():
        reported = [cell.metrics for cell in row if cell and cell.metrics]
        for name in set().union(*reported):
            values = [metrics[name] for metrics in reported if name in metrics]
            task_means[name].append(sum(values) / len(values))
    return {name: sum(means) / len(means) for name, means in sorted(task_means.items())}


def _seat(sheet: Sheet, name: str, scored: Sequence[Cell]) -> Summary:
    planned, seat = sheet.plan.seats[name], sheet.seats[name]
    reward = None
    if any(cell.seats and name in cell.seats for cell in scored):
        reward = _estimate(sheet, sheet.plan.tasks, lambda cell: (cell.seats or {}).get(name))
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
