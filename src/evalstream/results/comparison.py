"""Whether two sets of results really differ: paired statistics over the tasks that they share.

docs/results.md gives the reasons.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from evalstream.results import stats
from evalstream.results.stopping import paired_rewards, rewards_digest
from evalstream.results.tally import EpisodeSummary, SourceTally, Tally
from evalstream.store.plan import SourcePlan
from evalstream.store.records import SequentialTest, SequentialVerdict

ALPHA = 0.05
FEW_MOVED = 6
"""With fewer changed tasks than this, even all of them changing one way is likelier than ALPHA by chance."""
_ROUNDING = 1e-12

Verdict = SequentialVerdict | Literal["too few tasks"]


class Difference(Struct):
    difference: float | None = None
    """The mean over tasks of B minus A."""
    stderr: float | None = None
    ci95: tuple[float, float] | None = None
    p_value: float | None = None


class Flip(Struct, gc=False, omit_defaults=True):
    """A task whose mean reward is not the same on both sides."""

    task: str
    a: float
    b: float
    task_b: str | None = None
    """Its key in B, where that is not the same."""


class Comparison(Difference, kw_only=True):
    tasks: int
    """Those that are the same on both sides, and scored on both."""
    clusters: int
    """Independent units among them: tasks, or chains."""
    mean_a: float | None
    mean_b: float | None
    """Over the paired tasks alone."""
    verdict: Verdict
    """How B did against A."""
    only_a: int
    only_b: int
    changed: int
    """Tasks with one key but other contents, such as a corrected answer. They are not paired."""
    unscored: int
    """Shared tasks that one side has not scored."""
    flips: list[Flip]
    """From the greatest loss to the greatest gain."""
    notes: list[str]
    """What a reader must know before trusting the figures."""
    unplayed: int = 0
    """Shared tasks that come after the point at which `[until]` stopped one side."""
    unmatched: int = 0
    """Those of `unplayed` that the side which stopped sooner did play, as when the two had other seeds."""
    sequential: SequentialTest | None = None
    """The test that one side ran against the other, as B against A. It then gives the interval, p-value and verdict."""

    @property
    def overlap(self) -> float:
        """The paired tasks, as a share of the side that has more. Those that `[until]` spared pair as the rest did."""
        shared = self.tasks + self.unplayed
        paired = shared * self.tasks / max(1, self.tasks + self.unmatched)
        return paired / max(1, shared + self.changed + self.unscored + max(self.only_a, self.only_b))


class Settings(Struct):
    """How two sources were set up differently."""

    config: dict[str, tuple[Any, Any]]
    judges: list[str]
    """The keys of `config` that belong to a judge."""
    unknown: list[str]
    """The sides, "A" or "B", whose settings are not on record."""
    notes: list[str]


def paired_test(clusters: Sequence[Sequence[float]], span: float = 1.0) -> Difference:
    """Student's paired test on each task's difference. No difference can be larger than `span`."""
    if not clusters:
        return Difference()
    mean, stderr = stats.mean_and_stderr(clusters)
    if stderr is None:
        return Difference(mean)
    count = len(clusters)
    noise = _ROUNDING * max(abs(value) for cluster in clusters for value in cluster)
    if stderr > noise:
        half = stats.t_quantile(1 - ALPHA / 2, count - 1) * stderr
        return Difference(mean, stderr, (mean - half, mean + half), stats.t_tail(mean / stderr, count - 1))
    # Without spread, Student's test would claim certainty from two tasks. Use the exact sign test instead,
    # and widen the interval by the largest share of differing tasks that a sample of this size could have missed.
    unseen = 1 - (ALPHA / 2) ** (1 / count)
    if abs(mean) <= noise:
        return Difference(0.0, 0.0, (-unseen * span, unseen * span), 1.0)
    half = 2 * unseen * abs(mean)
    return Difference(mean, 0.0, (max(-span, mean - half), min(span, mean + half)), 0.5 ** (count - 1))


def pair_sources(a: Collection[str], b: Collection[str]) -> list[tuple[str, str]]:
    """Pair sources by name. Where each side has only one, those two pair up whatever their names."""
    return list(zip(a, b, strict=True)) if len(a) == len(b) == 1 else [(name, name) for name in a if name in b]


def pair_tasks(a: SourcePlan, b: SourcePlan) -> dict[str, str]:
    """For each task of A that B has too, its key there: the very same task, or else one from the same example."""
    digests = {task.key: task.digest for task in b.tasks}
    partners = {task.key: task.key for task in a.tasks if digests.get(task.key) == task.digest}
    names_examples = [any(task.example for task in side.tasks) for side in (a, b)]
    if not partners and names_examples[0] != names_examples[1]:
        # One run is from before examples were recorded. When every task differs, a setting did it, not a correction.
        return {task.key: task.key for task in a.tasks if task.key in digests}
    unpaired: dict[str | None, list[str]] = defaultdict(list)
    for task in reversed(b.tasks):
        if task.example and task.key not in partners:
            unpaired[task.example].append(task.key)
    for task in a.tasks:
        if task.key not in partners and (keys := unpaired.get(task.example)):
            partners[task.key] = keys.pop()
    return partners


def compare_sources(a: SourceTally, b: SourceTally) -> Comparison:
    """Pair the tasks that both sides scored, and test B against A."""
    clusters: dict[str, list[float]] = defaultdict(list)
    pairs: list[Flip] = []
    moved: set[str] = set()
    changed = unscored = unplayed = played_by_a = played_by_b = 0
    partners = pair_tasks(a.whole_plan, b.whole_plan)
    unpaired = {task.key for task in b.whole_plan.tasks}.difference(partners.values())
    for task in a.whole_plan.tasks:
        if (partner := partners.get(task.key)) is None:
            changed += task.key in unpaired
            continue
        if task.key not in a.episodes or partner not in b.episodes:
            unplayed += 1
            played_by_a += task.key in a.episodes
            played_by_b += partner in b.episodes
            continue
        before, after = _mean(a.episodes[task.key]), _mean(b.episodes[partner])
        if before is None or after is None or not (a.plan.is_graded and b.plan.is_graded):
            unscored += 1
            continue
        if math.isclose(before, after, rel_tol=_ROUNDING):
            after = before
        else:
            moved.add(task.chain or task.key)
        pairs.append(Flip(task.key, before, after, None if partner == task.key else partner))
        clusters[task.chain or task.key].append(after - before)
    ends = [*a.plan.reward_range, *b.plan.reward_range, *(end for pair in pairs for end in (pair.a, pair.b))]
    found = paired_test(list(clusters.values()), max(ends) - min(ends))
    shared = len(pairs) + changed + unscored + unplayed
    comparison = Comparison(
        found.difference,
        found.stderr,
        found.ci95,
        found.p_value,
        tasks=len(pairs),
        clusters=len(clusters),
        mean_a=math.fsum(pair.a for pair in pairs) / len(pairs) if pairs else None,
        mean_b=math.fsum(pair.b for pair in pairs) / len(pairs) if pairs else None,
        verdict=_verdict(found, len(clusters)),
        only_a=len(a.whole_plan.tasks) - shared,
        only_b=len(b.whole_plan.tasks) - shared,
        changed=changed,
        unscored=unscored,
        flips=sorted((pair for pair in pairs if pair.a != pair.b), key=lambda pair: pair.b - pair.a),
        notes=[],
        unplayed=unplayed,
        unmatched=min(played_by_a, played_by_b),
    )
    if test := _test_against(a, b) or _mirrored(_test_against(b, a)):
        comparison.sequential, comparison.verdict = test, test.verdict
        comparison.ci95, comparison.p_value = test.ci95, test.p_value
    comparison.notes = _notes(comparison, a, b, len(moved))
    return comparison


def identity_differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The keys at which two sources' identities (`Tally.identity[name]`) differ, with both values."""
    found = {key: (a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)}
    # A server that reports no root, or was not asked, says nothing either way.
    return {key: values for key, values in found.items() if "(the root" not in key or None not in values}


def compare_settings(a: Tally, ours: str, b: Tally, theirs: str) -> Settings:
    sides = {"A": (a, ours), "B": (b, theirs)}
    unknown = [side for side, (tally, name) in sides.items() if name not in tally.identity]
    config = {} if unknown else identity_differences(a.identity[ours], b.identity[theirs])
    seats = (seat for tally, name in sides.values() for seat in tally.plan.sources[name].seats.items())
    prefixes = tuple(f"env.{name}." for name, seat in seats if seat.role == "judge")
    judges = [key for key in config if key.startswith(prefixes)]
    notes = [f"The record of {side}'s settings cannot be read, so the configs may differ." for side in unknown]
    for side, (tally, _) in sides.items():
        if tally.changes:
            notes.append(f"{side} mixes results from before and after --allow-changes.")
    if judges:
        notes.append("The judges differ, so the difference may be theirs and not the model's.")
    return Settings(config, judges, unknown, notes)


def is_regression(comparison: Difference, tolerance: float) -> bool:
    """Whether the drop is significant, and its estimate is larger than the tolerance."""
    if comparison.difference is None or comparison.p_value is None:
        return False
    return comparison.p_value < ALPHA and comparison.difference < -tolerance * (1 + _ROUNDING)


def _test_against(baseline: SourceTally, other: SourceTally) -> SequentialTest | None:
    """The sequential test that `other` ran, if that was against these very scores."""
    if other.decision is None or (test := other.decision.test) is None:
        return None
    rewards = paired_rewards(baseline, pair_tasks(baseline.whole_plan, other.whole_plan))
    return test if rewards_digest(rewards, other.episodes) == test.scores else None


def _mirrored(test: SequentialTest | None) -> SequentialTest | None:
    if test is None:
        return None
    opposite: dict[str, SequentialVerdict] = {"better": "worse", "worse": "better"}
    return replace(test, verdict=opposite.get(test.verdict, test.verdict), ci95=(-test.ci95[1], -test.ci95[0]))


def _mean(rollouts: Sequence[EpisodeSummary | None]) -> float | None:
    rewards = [episode.reward for episode in rollouts if episode and episode.reward is not None]
    return math.fsum(rewards) / len(rewards) if rewards else None


def _verdict(found: Difference, clusters: int) -> Verdict:
    if found.difference is not None and found.p_value is not None and found.p_value < ALPHA:
        return "better" if found.difference > 0 else "worse"
    return "too few tasks" if clusters < FEW_MOVED else "no clear difference"


def _notes(found: Comparison, a: SourceTally, b: SourceTally, moved: int) -> list[str]:
    notes = []
    if found.only_a or found.only_b:
        notes.append(f"The task sets differ: {found.only_a:,} only in A and {found.only_b:,} only in B are left out.")
    if found.changed:
        notes.append(f"Tasks left out as their contents differ under the same key: {found.changed:,}.")
    for side, source in (("A", a), ("B", b)):
        if source.owed:
            notes.append(
                f"{side} is incomplete: {source.owed:,} of {source.plan.episodes:,} episodes have no "
                "score, and they may be the hard ones."
            )
        if source.decision and source.is_cut_short:
            counts = f"{len(source.plan.tasks):,} of {len(source.whole_plan.tasks):,} tasks"
            notes.append(f"{side} was stopped by [until] on {counts}: {source.decision.reason}.")
        if source.decision and source.decision.test and not found.sequential:
            notes.append(f"{side} ran its sequential test against other scores, so this is the ordinary test.")
    if found.unmatched:
        notes.append("A and B were stopped on other tasks. With one seed, runs play their tasks in one order.")
    if found.sequential:
        notes.append("The interval, p-value and verdict are those of the sequential test of until.baseline.")
    if found.unscored:
        notes.append(f"Shared tasks left out as one side has no score for them: {found.unscored:,}.")
    if a.plan.group_size != b.plan.group_size:
        notes.append(f"Rollouts of each task differ: {a.plan.group_size} in A and {b.plan.group_size} in B.")
    if found.verdict in ("better", "worse") and moved < FEW_MOVED and not found.sequential:
        unit = "tasks" if found.clusters == found.tasks else "chains"
        notes.append(f"The verdict rests on only {moved} {unit} that moved, so the p-value is rough.")
    return notes
