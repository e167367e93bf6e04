"""From a config's `[until]` to each source's stop rule. What cannot work is refused here, before any model call."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from evalstream.config.eval import EvalConfig
from evalstream.config.until import UntilConfig
from evalstream.errors import ConfigError, nearest
from evalstream.results.stopping import (
    Baseline,
    Example,
    StopRule,
    fewest_examples,
    paired_rewards,
    random_order,
    rewards_digest,
)
from evalstream.results.tally import SourceTally
from evalstream.store.plan import SourcePlan
from evalstream.system.json_values import digest
from launcher.attempt.prepare import Prepared
from orchestrator.source import Source

if TYPE_CHECKING:
    from launcher.results.pairing import Side

_LEAST_OVERLAP = 0.9  # as for `compare --fail-on-regression`


def with_stop_rules(prepared: Prepared) -> Prepared:
    """Return a copy with a rule for each source that `[until]` applies to. Raises ConfigError."""
    config, read, sources, rules = prepared.config, functools.cache(_read_baseline), [], {}
    for source in prepared.sources:
        warnings: list[str] = []
        try:
            if until := config.until_of(source.config):
                rules[source.name], warnings = _rule_for(source, until, config, read)
        except ConfigError as error:
            raise ConfigError(f"{source.name}: {error}") from None
        sources.append(replace(source, warnings=(*source.warnings, *(f"{source.name}: {one}" for one in warnings))))
    return replace(prepared, sources=sources, stop_rules=rules)


def _rule_for(
    source: Source, until: UntilConfig, config: EvalConfig, read: Callable[[Path], "Side"]
) -> tuple[StopRule, list[str]]:
    plan, warnings = source.plan(), []
    _check(plan, until)
    order, baseline = random_order(plan.examples(), config.seed), None
    if until.baseline:
        side = read(until.baseline)
        theirs = _source_in(side, source.name, is_alone=len(config.source) == 1)
        baseline = _pair(plan, side.label, theirs, until.margin)
        if theirs.is_cut_short:  # nothing can be learnt beyond its last task
            paired = (at for at, links in enumerate(order, 1) if any(task.key in baseline.rewards for task in links))
            order = order[: max(paired, default=len(order))]
        warnings += _check_overlap(order, baseline, theirs)
    elif until.half_width and len(order) <= (fewest := fewest_examples(until.half_width, plan.reward_range)):
        warnings.append(f"until.half_width needs {math.ceil(fewest):,} tasks or more, so all {len(order):,} are played")
    if source.description.has_corpus_metrics:
        warnings.append("[until] watches the reward alone; the corpus metrics will be of the tasks that it scores")
    tasks = [(task.key, task.digest) for links in order for task in links]
    scores = baseline and rewards_digest(baseline.rewards, baseline.rewards)
    id = digest([until.half_width, until.margin, scores, plan.group_size, plan.reward_range, len(plan.tasks), tasks])
    return StopRule(id, order, plan.reward_range, until.half_width, baseline), warnings


def _check(plan: SourcePlan, until: UntilConfig) -> None:
    if until.margin and not until.baseline:
        raise ConfigError("until.margin needs until.baseline, the run to compare with; --no-until plays every task")
    if not plan.is_graded:
        raise ConfigError("[until] needs scores, and this source is not graded; give it `until = false`")
    if not 0 < plan.reward_range[1] - plan.reward_range[0] < math.inf:
        raise ConfigError(f"[until] needs a finite reward_range, from worst to best, and not {plan.reward_range}")


def _read_baseline(path: Path) -> "Side":
    from launcher.results.pairing import read_side  # slow to import, and only a baseline needs it

    try:
        side = read_side(str(path))
    except ConfigError as error:
        raise ConfigError(f"until.baseline: {error}") from None
    if side.run.status == "running" and side.step is None:
        raise ConfigError(f"until.baseline: {side.label} is still running; let it end first")
    return side


def _source_in(side: "Side", name: str, *, is_alone: bool) -> SourceTally:
    """As in `compare`: the source of the same name, or the only one where each side has one."""
    if name not in side.tallies and not (is_alone and len(side.tallies) == 1):
        raise ConfigError(
            f"until.baseline: {side.label} has no source {name!r}; {nearest(name, side.tallies)}. "
            "To play this source whole, give it `until = false`."
        )
    return side.tallies.get(name) or next(iter(side.tallies.values()))


def _pair(plan: SourcePlan, name: str, theirs: SourceTally, margin: float | None) -> Baseline:
    from evalstream.results.comparison import pair_tasks

    if not theirs.plan.is_graded:
        raise ConfigError(f"until.baseline: this source is not graded in {name}")
    low, high = theirs.plan.reward_range
    for task, _, episode in theirs.scored_episodes():
        if not low <= (episode.reward or 0.0) <= high:
            raise ConfigError(
                f"until.baseline: task {task.key} has the reward {episode.reward:g} in {name}, outside the taskset's "
                f"reward_range of {low:g} to {high:g}, on which the test rests; correct that, and rescore {name}"
            )
    return Baseline(name, margin, paired_rewards(theirs, pair_tasks(theirs.whole_plan, plan)), (low, high))


def _check_overlap(order: list[Example], baseline: Baseline, theirs: SourceTally) -> list[str]:
    """Refuse a baseline that has scored too few of these tasks, and return a warning if it lacks any."""
    rows = [baseline.rewards.get(task.key) for links in order for task in links]
    absent, unscored = rows.count(None), sum(None in row for row in rows if row)
    lacks = {
        f"{absent:,} of {len(rows):,} tasks are not in {baseline.name}, or differ there": absent,
        f"{unscored:,} of {len(rows):,} tasks lack a score in {baseline.name}": unscored,
    }
    if absent + unscored > (1 - _LEAST_OVERLAP) * len(rows):
        advice = "keep to its tasks with select.from_run" if absent > unscored else "resume it first"
        if theirs.is_cut_short and absent > unscored:
            advice = "it was stopped early, so use its seed and its tasks, or resume it with --no-until"
        raise ConfigError(f"until.baseline: {' and '.join(filter(lacks.get, lacks))}; {advice}")
    effects = "they are left out of the test", "they count as both worst and best"
    return [f"{text}; {effect}" for (text, count), effect in zip(lacks.items(), effects, strict=True) if count]
