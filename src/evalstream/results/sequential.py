"""A paired test that may be read after every task, and still errs at most 5% of the time in all.

For any x in [-1, 1] and bet b in [0, 1), exp(b x - penalty(b) x^2) <= 1 + b x, where penalty(b) = -log(1 - b) - b.
So for independent differences with mean m, exp(b sum(x - m) - penalty(b) sum(x^2)) is a supermartingale that starts
at 1, and so is its average over several bets. By Ville's inequality, that ever reaches 40 with a chance of at most
1/40. Each end of the interval is the m at which it would, which leaves 2.5% on each side.
"""

import math

_LOG_THRESHOLD = math.log(40)
# The best bet is about the true difference over the mean squared difference. These span what evals meet.
_BETS: list[tuple[float, float]] = [
    (bet, -math.log1p(-bet) - bet) for bet in (0.8 / 2**halvings for halvings in range(8))
]
_NEWTON_STEPS = 8


class LowerBound:
    """A lower bound on the mean of values in [-1, 1] that holds at all times. Negate them for an upper bound."""

    def __init__(self) -> None:
        self._sum = 0.0
        self._squares = 0.0

    def add(self, value: float) -> None:
        self._sum += value
        self._squares += value * value

    def exceeds(self, total: float) -> bool:
        """Whether `least_sum` is above this. It takes a fraction of the time."""
        return self._log_evidence(self._sum - total)[0] > _LOG_THRESHOLD

    def least_sum(self) -> float:
        """The bound, times the number of values."""
        needed = _LOG_THRESHOLD + math.log(len(_BETS))
        excess = min((needed + penalty * self._squares) / bet for bet, penalty in _BETS)  # one bet alone suffices here
        for _ in range(_NEWTON_STEPS):  # the function is convex, so every step stays on the safe side
            evidence, slope = self._log_evidence(excess)
            excess -= (evidence - _LOG_THRESHOLD) / slope
        return self._sum - excess

    def p_value(self) -> float:
        """One-sided, against a mean of at most 0."""
        return math.exp(-max(0.0, self._log_evidence(self._sum)[0]))

    def _log_evidence(self, excess: float) -> tuple[float, float]:
        """The log of the average over the bets, had the sum exceeded its expectation by this much; and its slope."""
        logs = [bet * excess - penalty * self._squares for bet, penalty in _BETS]
        largest = max(logs)
        terms = [math.exp(log - largest) for log in logs]
        total = sum(terms)
        slope = sum(bet * term for (bet, _), term in zip(_BETS, terms, strict=True)) / total
        return largest + math.log(total / len(_BETS)), slope
