"""The statistics behind a score. docs/scores.md gives the reasons."""

import functools
import math
from collections.abc import Iterable, Sequence

from msgspec import Struct

Z95 = 1.959963984540054


class Estimate(Struct):
    mean: float | None = None
    stderr: float | None = None
    ci95: tuple[float, float] | None = None


def mean_and_stderr(clusters: Sequence[Sequence[float]]) -> tuple[float, float | None]:
    """The mean of all values, and its standard error when only whole clusters are independent."""
    count = sum(map(len, clusters))
    mean = math.fsum(value / count for cluster in clusters for value in cluster)
    first = clusters[0][0]
    if all(value == first for cluster in clusters for value in cluster):
        mean = first  # exactly, so that rounding never passes for spread
    if len(clusters) < 2:
        return mean, None
    spread = math.hypot(*(sum(value - mean for value in cluster) for cluster in clusters))
    return mean, spread * math.sqrt(len(clusters) / (len(clusters) - 1)) / count


def estimate(clusters: Sequence[Sequence[float]], episodes: int, *, unit: bool) -> Estimate:
    """Estimate the mean of task scores. `unit` says that every reward lies in [0, 1]."""
    if not clusters:
        return Estimate()
    mean, stderr = mean_and_stderr(clusters)
    if stderr is None:
        return Estimate(mean)
    return Estimate(mean, stderr, interval(mean, stderr, len(clusters), episodes, unit=unit))


def interval(mean: float, stderr: float, count: int, episodes: int, *, unit: bool) -> tuple[float, float]:
    """The 95% interval of a mean over `count` clusters."""
    t = t_quantile(0.975, count - 1)
    if not unit:
        return mean - t * stderr, mean + t * stderr
    size = float(count)
    if stderr > 1e-9 and 0 < mean < 1:
        # The number of coin flips that would be this precise; exactly n for n pass-or-fail tasks. Beyond the
        # number of episodes the claim rests on an estimated variance, and is discounted as Student's t does.
        flips = mean * (1 - mean) / (stderr**2 * (count - 1) / count)
        size = max(min(flips, episodes), flips * (Z95 / t) ** 2)
    return wilson(mean, size)


def wilson(rate: float, size: float) -> tuple[float, float]:
    weight = Z95**2 / size
    centre = (rate + weight / 2) / (1 + weight)
    half = Z95 * math.sqrt(max(0.0, rate * (1 - rate)) / size + weight / (4 * size)) / (1 + weight)
    return (0.0 if rate <= 0 else max(0.0, centre - half)), (1.0 if rate >= 1 else min(1.0, centre + half))


def pass_at(rollouts: int, passes: int, k: int) -> float:
    """The chance that at least one of k rollouts passes, without bias."""
    return 1 - math.comb(rollouts - passes, k) / math.comb(rollouts, k)


def pass_all(rollouts: int, passes: int, k: int) -> float:
    """The chance that all of k rollouts pass, without bias."""
    return math.comb(passes, k) / math.comb(rollouts, k)


def percentiles(values: Iterable[float]) -> dict[str, float] | None:
    """By nearest rank, so that each figure is one that was seen."""
    if not (ordered := sorted(values)):
        return None
    figures = {f"p{rank}": ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 90, 99)}
    figures |= {"mean": sum(ordered) / len(ordered), "max": ordered[-1]}
    return {name: round(figure, 4) for name, figure in figures.items()}


def t_tail(t: float, freedom: int) -> float:
    """P(|T| >= |t|) under Student's distribution, from the finite series for whole degrees of freedom."""
    angle = math.atan2(abs(t), math.sqrt(freedom))
    cosine, odd = math.cos(angle), freedom % 2
    term, series = (cosine if odd else 1.0), 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    inside = (angle + math.sin(angle) * series) * 2 / math.pi if odd else math.sin(angle) * series
    return min(1.0, max(0.0, 1 - inside))


@functools.cache
def t_quantile(level: float, freedom: int) -> float:
    """The t below which lies the share `level`, for a level above one half."""
    if freedom > 500:  # the series grows long, and this expansion around the normal is good to 1e-7
        from statistics import NormalDist

        z = NormalDist().inv_cdf(level)
        return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    low, high = 0.0, 1e4
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, freedom) > 2 * (1 - level) else (low, middle)
    return high
