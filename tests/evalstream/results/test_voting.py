import itertools
import statistics

import pytest

from evalstream.results.voting import count_votes, majority_at


def test_equal_numbers_vote_together():
    assert count_votes([("0.5", True), ("1/2", True), ("\\dfrac{1}{2}", True), ("1/0", False)]) == ((1, 0), (3, 3))


@pytest.mark.parametrize("answers", ["aabbc--", "abcdeff", "aaabbb-", "---"])
def test_every_draw_is_counted(answers):
    def share(draw):
        winners = statistics.multimode(one for one in draw if one != "-")
        return ("a" in winners) / max(1, len(winners))

    votes = count_votes([(one, one == "a") for one in answers if one != "-"])
    for k in range(1, len(answers) + 1):
        expected = statistics.mean(map(share, itertools.combinations(answers, k)))
        assert majority_at(len(answers), votes, k) == pytest.approx(expected)
