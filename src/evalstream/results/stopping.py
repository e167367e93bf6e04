"""The decision of `[until]`, from an unbroken prefix of a random order of tasks. No I/O.

Quick episodes finish first and are not typical, so a task counts only once all those before it have ended. The
decision therefore depends on the scores alone, and not on timing or on a resume. docs/stopping-early.md has the method.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from evalstream.results import stats
from evalstream.results.sequential import LowerBound
from evalstream.results.tally import EpisodeSummary, SourceTally
from evalstream.store.plan import PlannedTask
from evalstream.store.records import SequentialTest, SequentialVerdict
from evalstream.system.json_values import digest

Example = list[PlannedTask]
"""One task, or the links of one chain. Only whole examples are independent."""
Rewards = Sequence[float | None]
"""Of one task's rollouts. None is an episode without a score."""
Bounds = tuple[float, float]
Met = Literal["half_width", "baseline"]

_LOOK_EVERY = 64  # the rule is checked whenever the prefix has grown by one part in this many


@dataclass(frozen=True)
class Baseline:
    name: str
    margin: float | None
    rewards: Mapping[str, Rewards]
    """By the key of the task here that each is paired with."""
    reward_range: Bounds


@dataclass(frozen=True)
class StopRule:
    id: str
    """A hash of all that the decision depends on, other than the source's own scores."""
    order: list[Example]
    """The examples that may be needed: all, unless the baseline was itself stopped early."""
    reward_range: Bounds
    half_width: float | None = None
    baseline: Baseline | None = None


def random_order(examples: Iterable[Example], seed: int) -> list[Example]:
    """By a hash, so that runs with one seed play their shared tasks in one order, even under other prompts."""
    copies = Counter[str]()

    def rank(links: Example) -> str:
        copies[name := links[0].example or links[0].key] += 1  # or the tasks made from one row would all be neighbours
        return digest(["until", seed, name, copies[name]])

    return sorted(examples, key=rank)


def rewards_of(rollouts: Iterable[EpisodeSummary | None]) -> Rewards:
    return [episode.reward if episode else None for episode in rollouts]


def paired_rewards(baseline: SourceTally, partners: Mapping[str, str]) -> dict[str, Rewards]:
    """A baseline's rewards, by the keys that `partners` gives its tasks."""
    rows = ((key, row) for key, row in baseline.episodes.items() if key in partners)
    return {partners[key]: rewards_of(row) for key, row in rows}


def rewards_digest(rewards: Mapping[str, Rewards], keys: Iterable[str]) -> str:
    """Identifies a baseline by its scores on these tasks, so that it is known again wherever its folder is."""
    return digest([(key, rewards.get(key)) for key in sorted(keys)])


def fewest_examples(half_width: float, reward_range: Bounds) -> float:
    """With fewer, scores that all agree could still hide enough of the other extreme to move the mean that far."""
    return stats.Z95**2 * (reward_range[1] - reward_range[0]) / half_width


class Prefix:
    """The longest start of the rule's order in which every episode has ended, until the rule is met."""

    def __init__(self, rule: StopRule) -> None:
        self.rule = rule
        self.length = 0
        self.met: Met | None = None
        self.reward_range = rule.reward_range
        """The declared one, widened by any reward outside it."""
        self._worst, self._best = _Mean(), _Mean()
        self._test = _PairedTest(rule, rule.baseline) if rule.baseline else None
        self._next_look = 1

    @property
    def is_final(self) -> bool:
        return self.met is not None or self.length == len(self.rule.order)

    def extend(self, ended: Callable[[Example], Sequence[Rewards] | None]) -> None:
        """`ended` gives the rewards of each link, or None while an episode of the example has not ended."""
        order = self.rule.order
        while not self.is_final and (rewards := ended(links := order[self.length])) is not None:
            self._add(links, rewards)
            self.length += 1
            if self.length in (self._next_look, len(order)):
                self._next_look += 1 + self.length // _LOOK_EVERY
                self.met = self._look()

    def keys(self) -> list[str]:
        return [task.key for links in self.rule.order[: self.length] for task in links]

    def interval(self) -> Bounds | None:
        """The ordinary interval, from its low end with errors as worst to its high end with errors as best."""
        unit = self.reward_range[0] >= 0 and self.reward_range[1] <= 1
        worst, best = self._worst.interval(unit), self._best.interval(unit)
        return (worst[0], best[1]) if worst and best else None

    def test(self) -> SequentialTest | None:
        """How the prefix compares with the baseline, if there is one and the test is valid."""
        if (test := self._test) is None or not test.pairs:
            return None
        baseline = test.baseline
        scores = rewards_digest(baseline.rewards, self.keys())
        return SequentialTest(baseline.name, scores, baseline.margin, test.verdict(), test.interval(), test.p_value())

    def reason(self, *, has_run_out: bool) -> str:
        """Why a prefix that is final ends where it does. `has_run_out` says that it holds every task of the source."""
        rule = self.rule
        if self.met == "half_width":
            return f"the 95% interval has narrowed to ±{rule.half_width:g}"
        if self.met and (test := self.test()):
            return f"it is {test.describe()}"
        if rule.baseline is None:
            return f"the tasks ran out before the 95% interval was known to ±{rule.half_width:g}"
        if self._test is None:
            return "a reward lay outside the taskset's reward_range, on which the test against the baseline rests"
        ending = "the tasks ran out" if has_run_out else "it was itself stopped here"
        return f"there is no clear difference from {rule.baseline.name}, and {ending}"

    def _add(self, links: Example, rewards: Sequence[Rewards]) -> None:
        bounds, worst, best = [], 0.0, 0.0
        for row in rewards:
            for reward in row:
                if reward is not None and not self.reward_range[0] <= reward <= self.reward_range[1]:
                    self.reward_range = min(self.reward_range[0], reward), max(self.reward_range[1], reward)
                    self._test = None  # its guarantee rests on the range
            bounds.append(ends := _bounds(row, self.reward_range))
            worst, best = worst + ends[0], best + ends[1]
        if self.rule.half_width:
            self._worst.add(worst, len(links), len(rewards[0]))
            self._best.add(best, len(links), len(rewards[0]))
        if self._test:
            self._test.add(links, bounds)

    def _look(self) -> Met | None:
        if self._test and self._test.pairs and self._test.verdict() != "no clear difference":
            return "baseline"
        half_width = self.rule.half_width
        if half_width and self.length >= fewest_examples(half_width, self.reward_range):
            ends = self.interval()
            return "half_width" if ends and ends[1] - ends[0] <= 2 * half_width else None
        return None


def _bounds(rewards: Rewards, reward_range: Bounds) -> Bounds:
    """A task's mean reward, with each missing score as the worst and as the best."""
    worst = best = 0.0
    for reward in rewards:
        worst += reward_range[0] if reward is None else reward
        best += reward_range[1] if reward is None else reward
    return worst / len(rewards), best / len(rewards)


class _Mean:
    """`stats.estimate` from running sums, so that a look takes the same time however long the prefix is."""

    def __init__(self) -> None:
        self._examples = self._tasks = self._episodes = self._size_squares = 0
        self._sum = self._squares = self._products = 0.0

    def add(self, total: float, tasks: int, rollouts: int) -> None:
        self._examples += 1
        self._tasks += tasks
        self._episodes += tasks * rollouts
        self._size_squares += tasks * tasks
        self._sum += total
        self._squares += total * total
        self._products += total * tasks

    def interval(self, unit: bool) -> Bounds | None:
        if (count := self._examples) < 2:
            return None
        mean = self._sum / self._tasks
        spread = max(0.0, self._squares - 2 * mean * self._products + mean * mean * self._size_squares)
        stderr = math.sqrt(spread * count / (count - 1)) / self._tasks
        return stats.interval(mean, stderr, count, self._episodes, unit=unit)


class _PairedTest:
    """Each example gives one value: the sum of its tasks' differences, as a share of the largest possible sum."""

    def __init__(self, rule: StopRule, baseline: Baseline) -> None:
        self.baseline = baseline
        self.pairs = 0
        ours, theirs = rule.reward_range, baseline.reward_range
        self._span = max(ours[1] - theirs[0], theirs[1] - ours[0])
        self._scale = self._span * max(map(len, rule.order))
        self._gain, self._loss = LowerBound(), LowerBound()

    def add(self, links: Example, bounds: Sequence[Bounds]) -> None:
        gain = loss = 0.0
        for link, (worst, best) in enumerate(bounds):
            if rewards := self.baseline.rewards.get(links[link].key):
                its_worst, its_best = _bounds(rewards, self.baseline.reward_range)
                gain += worst - its_best
                loss += its_worst - best
                self.pairs += 1
        self._gain.add(gain / self._scale)
        self._loss.add(loss / self._scale)

    def interval(self) -> Bounds:
        low, high = (bound.least_sum() * self._scale / self.pairs for bound in (self._gain, self._loss))
        return max(low, -self._span), min(-high, self._span)

    def p_value(self) -> float:
        return min(1.0, 2 * self._gain.p_value(), 2 * self._loss.p_value())

    def verdict(self) -> SequentialVerdict:
        if self._gain.exceeds(0):
            return "better"
        if self._loss.exceeds(0):
            return "worse"
        least = -(self.baseline.margin or 0) * self.pairs / self._scale
        return "within the margin" if self._gain.exceeds(least) and self._loss.exceeds(least) else "no clear difference"
