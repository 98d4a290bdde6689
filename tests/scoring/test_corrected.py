"""Many paired comparisons at once."""

from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from crlbench.scoring.statistics import all_pairs, corrected_differences, paired_difference

DRAWS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "pass-or-fail": lambda rng, size: rng.random(size) < 0.5,
}


def wrong_boards(draw, runs, means, boards=1000):
    """How many boards put some entry above one that is truly as good or better."""
    rng, means = np.random.default_rng(runs), np.array(means)[:, None]
    shared = rng.normal(size=runs) * (draw != "pass-or-fail")  # some sequences are harder
    found = (
        all_pairs(means + shared + DRAWS[draw](rng, (len(means), runs)))[0] for _ in range(boards)
    )
    return sum((above & (means <= means.T)).any() for above in found)


@pytest.mark.parametrize(
    ("draw", "runs", "means", "wrong"),
    [
        ("normal", 3, [0] * 8, 51),
        ("normal", 10, [0] * 8, 39),
        ("normal", 10, [0, 0, 0, 0, 5, 5, 5, 5], 46),
        ("skewed", 10, [0] * 8, 5),
        ("pass-or-fail", 20, [0] * 8, 7),
    ],
)
def test_about_one_board_in_twenty_at_most_has_any_wrong_verdict(draw, runs, means, wrong):
    """The counts are those in the manual. A true rate of 5% gives 50 ± 7 of these 1,000."""
    assert wrong_boards(draw, runs, means) == wrong <= stats.binom.ppf(0.95, 1000, 0.05)


def test_the_verdicts_are_holms_on_scipys_p_values():
    scores = np.random.default_rng(0).normal(size=(7, 12)) + 0.6 * np.arange(7)[:, None]
    pairs = list(combinations(range(7), 2))
    tests = [stats.ttest_rel(scores[i], scores[j]) for i, j in pairs]
    expected = np.zeros((7, 7), bool)
    for done, k in enumerate(np.argsort([test.pvalue for test in tests])):
        if tests[k].pvalue > 0.05 / (len(pairs) - done):
            break
        expected[pairs[k][:: int(tests[k].statistic / abs(tests[k].statistic))]] = True
    above, widths = all_pairs(scores)
    assert (above == expected).all()
    assert 0 < above.sum() < sum(test.pvalue < 0.05 for test in tests)
    assert widths == approx([np.ptp(test.confidence_interval()) / 2 for test in tests])

    found = corrected_differences([(scores[i], scores[j]) for i, j in pairs])
    for (i, j), one in zip(pairs, found, strict=True):
        low, high = one.difference.low, one.difference.high
        plain = paired_difference(scores[i], scores[j])
        assert one.sign == int(above[i, j]) - int(above[j, i]) == (low > 0) - (high < 0)
        assert low <= plain.low and plain.high <= high


@pytest.mark.parametrize(
    ("runs", "signs"), [(1, [0]), (5, [0]), (6, [1]), (6, [0, 0]), (7, [1, 1])]
)
def test_runs_that_tie_need_the_sign_test(runs, signs):
    """n wins of n have p = 2 / 2ⁿ."""
    found = corrected_differences([(np.ones(runs), np.zeros(runs))] * len(signs), (0, 1))
    assert [one.sign for one in found] == signs
