"""What `[until]` saves and how often it errs: the real decision code, and a simulated model in virtual time."""

import heapq
import random
import statistics
from collections.abc import Iterator, Sequence

from evalstream.results.stopping import Baseline, Example, Prefix, Rewards, StopRule
from evalstream.store.plan import PlannedTask
from perf.bench import Bench
from perf.rows.figure import Figure

TASKS = 12_000
IN_FLIGHT = 128
ACCURACIES = (0.5, 0.8, 0.95)
DISCORDANT = 0.25
MARGIN = 0.01
WRONG_IS_SLOWER = 4


def until_width(bench: Bench) -> Iterator[Figure]:
    trials = bench.size(1_000)
    spent, covered = zip(*(width_trials(accuracy, trials) for accuracy in ACCURACIES), strict=True)
    yield Figure("Calls to half_width 0.025, mean", max(spent), "at most", 20, "%", _basis(spent, trials))
    yield Figure("Coverage of that interval", min(covered), "at least", 94, "%", _basis(covered, trials))


def until_baseline(bench: Bench) -> Iterator[Figure]:
    trials = bench.size(60)
    spent = [drop_trials(accuracy, 0.05, trials) for accuracy in ACCURACIES]
    yield Figure("Calls to find a 5-point drop, median", max(spent), "at most", 20, "%", _basis(spent, trials))
    trials = bench.size(150)
    wrong = [equal_trials(accuracy, trials) for accuracy in ACCURACIES]
    yield Figure("Equal models called different", max(wrong), "at most", 5, "%", _basis(wrong, trials))


def width_trials(accuracy: float, trials: int, tasks: int = TASKS) -> tuple[float, float]:
    """The mean share of the calls that was spent, and how often the interval held the true accuracy, in percent."""
    rng, rule = random.Random(f"width {accuracy}"), StopRule("", _order(tasks), (0.0, 1.0), 0.025)
    calls = covered = 0
    for _ in range(trials):
        prefix = Prefix(rule)
        calls += _play(prefix, (float(rng.random() < accuracy) for _ in rule.order), rng)
        low, high = prefix.interval() or (1, 0)
        covered += low <= accuracy <= high
    return 100 * calls / trials / tasks, 100 * covered / trials


def drop_trials(accuracy: float, drop: float, trials: int, tasks: int = TASKS) -> float:
    """The median share of the calls that finding the drop took, in percent. A trial that misses it counts as all."""
    rng, order, calls = random.Random(f"drop {accuracy}"), _order(tasks), []
    for _ in range(trials):
        prefix, rewards = _against_baseline(order, accuracy, drop, rng)
        spent = _play(prefix, iter(rewards), rng)
        calls.append(spent if _verdict(prefix) == "worse" else tasks)
    return 100 * statistics.median(calls) / tasks


def equal_trials(accuracy: float, trials: int, tasks: int = TASKS) -> float:
    """How often an equal model was called better or worse, in percent. Timing changes no verdict, so it is left out."""
    rng, order, wrong = random.Random(f"equal {accuracy}"), _order(tasks), 0
    for _ in range(trials):
        prefix, rewards = _against_baseline(order, accuracy, 0, rng)
        _play_at_once(prefix, iter(rewards))
        wrong += _verdict(prefix) in ("better", "worse")
    return 100 * wrong / trials


def _order(tasks: int) -> list[Example]:
    return [[PlannedTask(str(number), "")] for number in range(tasks)]


def _against_baseline(
    order: list[Example], accuracy: float, drop: float, rng: random.Random
) -> tuple[Prefix, list[float]]:
    """A baseline of this accuracy, and the rewards of a model that is worse by `drop`."""
    rose = min((DISCORDANT - drop) / 2, 1 - accuracy)  # only a task that the baseline fails can rise
    chances = accuracy - rose - drop, rose + drop, rose, 1 - accuracy - rose
    pairs = rng.choices([([1.0], 1.0), ([1.0], 0.0), ([0.0], 1.0), ([0.0], 0.0)], chances, k=len(order))
    before = {links[0].key: pair[0] for links, pair in zip(order, pairs, strict=True)}
    rule = StopRule("", order, (0.0, 1.0), baseline=Baseline("baseline", MARGIN, before, (0.0, 1.0)))
    return Prefix(rule), [pair[1] for pair in pairs]


def _play(prefix: Prefix, rewards: Iterator[float], rng: random.Random) -> int:
    """Keep calls in flight until the decision, and return how many were started."""
    flying: list[tuple[float, str, float]] = []
    ended: dict[str, list[Rewards]] = {}
    now, upcoming = 0.0, zip(prefix.rule.order, rewards, strict=True)
    while not prefix.is_final:
        for [task], reward in upcoming:
            seconds = (0.5 + rng.expovariate(2)) * (1 if reward else WRONG_IS_SLOWER)
            heapq.heappush(flying, (now + seconds, task.key, reward))
            if len(flying) == IN_FLIGHT:
                break
        now, key, reward = heapq.heappop(flying)
        ended[key] = [[reward]]
        prefix.extend(lambda links: ended.get(links[0].key))
    return len(ended) + len(flying)


def _play_at_once(prefix: Prefix, rewards: Iterator[float]) -> None:
    prefix.extend(lambda links: [[next(rewards)]])


def _verdict(prefix: Prefix) -> str | None:
    return test.verdict if prefix.met and (test := prefix.test()) else None


def _basis(figures: Sequence[float], trials: int) -> str:
    each = ", ".join(f"{figure:.1f}% at {accuracy}" for figure, accuracy in zip(figures, ACCURACIES, strict=True))
    return f"{each}; {trials:,} trials each"
