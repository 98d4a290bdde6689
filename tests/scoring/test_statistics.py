import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from crlbench.scoring.statistics import (
    estimate,
    paired_difference,
    probability_of_improvement,
    widening,
)

SAMPLE = np.random.default_rng(0).gamma(2, size=30)


def test_the_interval_is_scipys_percentile_bootstrap_widened():
    found = estimate(SAMPLE)
    plain = stats.bootstrap([SAMPLE], np.mean, method="percentile", n_resamples=50_000, rng=0)
    arms = np.array(plain.confidence_interval) - SAMPLE.mean()
    assert (found.value, found.error) == approx((SAMPLE.mean(), stats.sem(SAMPLE)))
    assert np.array([found.low, found.high]) - found.value == approx(arms * widening(30), rel=0.05)


def test_on_normal_data_the_interval_is_close_to_students():
    sample = np.random.default_rng(1).normal(size=10)
    found, student = estimate(sample), stats.ttest_1samp(sample, 0).confidence_interval()
    assert found.high - found.low == approx(student.high - student.low, rel=0.05)


def test_the_interquartile_mean_is_scipys():
    assert estimate(SAMPLE, "iqm").value == approx(stats.trim_mean(SAMPLE, 0.25))


@pytest.mark.parametrize(
    ("draw", "runs", "statistic", "least"),
    [
        ("normal", 3, "mean", 0.92),
        ("normal", 10, "mean", 0.93),
        ("uniform", 10, "mean", 0.93),
        ("normal", 30, "mean", 0.93),
        ("normal", 10, "iqm", 0.93),
    ],
)
def test_the_interval_holds_the_truth_95_times_in_100(draw, runs, statistic, least):
    samples = getattr(np.random.default_rng(runs), draw)(size=(1000, runs))
    truth = 0.5 if draw == "uniform" else 0
    found = [estimate(sample, statistic) for sample in samples]
    assert least <= np.mean([one.low <= truth <= one.high for one in found]) <= 0.98


@pytest.mark.parametrize(("runs", "plain", "ours"), [(3, 744, 952), (10, 913, 953), (30, 928, 940)])
def test_the_manuals_coverage_with_and_without_the_stretch(runs, plain, ours):
    samples = np.random.default_rng(runs).normal(size=(1000, runs))
    assert sum(one.low <= 0 <= one.high for one in map(estimate, samples)) == ours
    # The plain percentile bootstrap: each resample is a count of how often each run is drawn.
    counts = np.random.default_rng(0).multinomial(runs, np.ones(runs) / runs, 4000)
    low, high = np.quantile(samples @ counts.T / runs, [0.025, 0.975], axis=1)
    assert ((low <= 0) & (high >= 0)).sum() == plain


RATES = np.linspace(0.01, 0.99, 99)
# The two values of a pass-or-fail score, and the range that its suite declares.
SCALES = [((0, 1), (0, 1)), ((0, 1), None), ((-0.3, 0.1 + 0.7), None)]


def misses(found, truth):
    if found.low is None:  # which claims nothing
        return np.zeros_like(truth, bool)
    return (truth < found.low) | (truth > found.high)


def chance_of_a_miss(runs, values, span):
    """At each rate, over every outcome."""
    fail, success = values
    return sum(
        stats.binom.pmf(k, runs, RATES)
        * misses(
            estimate([success] * k + [fail] * (runs - k), span=span),
            fail + RATES * (success - fail),
        )
        for k in range(runs + 1)
    )


def chance_of_a_paired_miss(runs, values, span):
    """[A's rate, B's rate]. Where they are equal, a miss names a winner."""
    (fail, success), a, b, chance = values, RATES[:, None], RATES, 0
    win, loss = a * (1 - b), b * (1 - a)
    for wins, losses in itertools.product(range(runs + 1), repeat=2):
        if (ties := runs - wins - losses) >= 0:
            ours = [success] * wins + [fail] * (losses + ties)
            theirs = [fail] * wins + [success] * losses + [fail] * ties
            found = paired_difference(ours, theirs, span)
            ways = math.comb(runs, wins) * math.comb(runs - wins, losses)
            outcome = ways * win**wins * loss**losses * (1 - win - loss) ** ties
            chance += outcome * misses(found, (a - b) * (success - fail))
    return chance


@pytest.mark.parametrize(("values", "span"), SCALES)
@pytest.mark.parametrize("runs", range(2, 11))
def test_pass_or_fail_intervals_cover_and_equal_agents_seldom_get_a_winner(runs, values, span):
    assert chance_of_a_miss(runs, values, span).max() <= 0.05
    assert chance_of_a_paired_miss(runs, values, span).max() <= 0.05


@pytest.mark.parametrize("successes", [0, 1, 4, 7])
def test_a_success_rates_interval_is_clopper_and_pearsons(successes):
    found = estimate([1] * successes + [0] * (7 - successes), span=(0, 1))
    assert (found.low, found.high) == approx(tuple(stats.binomtest(successes, 7).proportion_ci()))


@pytest.mark.parametrize("span", [(0, 1), None])
def test_pass_or_fail_pairs_get_a_winner_just_when_mcnemars_exact_test_gives_one(span):
    for wins, losses, ties in itertools.product(range(1, 11), range(3), (0, 3)):
        if 2 <= wins + losses + ties <= 10:
            a, b = [1] * wins + [0] * (losses + ties), [0] * wins + [1] * losses + [0] * ties
            significant = stats.binomtest(wins, wins + losses).pvalue < 0.05
            assert (paired_difference(a, b, span).low > 0) == significant
            assert (paired_difference(b, a, span).high < 0) == significant


def test_tied_runs_never_give_an_interval_of_no_width():
    tied, least = [1 / 3, 1 - 2 / 3, 1 / 3], 0.025 ** (1 / 3)
    found = estimate(tied, span=(0, 1))
    assert (found.low, found.high) == approx((least / 3, 1 - 2 / 3 * least))
    assert estimate(tied).low is estimate([0.0, 0.0]).high is None
    assert paired_difference([1 / 3] * 9, [1 - 2 / 3] * 9).low is None
    assert estimate([1, 1, 1, 1], "iqm", (0, 1)).low == approx(2 * 0.025**0.25 - 0.5)
    assert estimate([*range(4), *[9] * 200], "iqm").low is None


def test_scores_that_do_not_tie_keep_the_bootstraps_power():
    a, b = [0.81, 0.86, 0.9], [0.2, 0.22, 0.3]
    found = paired_difference(a, b, (0, 1))
    assert found == estimate(np.subtract(a, b)) and found.low > 0.5


def test_one_run_has_no_interval():
    found = estimate([3.0])
    assert (found.value, found.error, found.low, found.high) == (3, None, None, None)


def test_the_order_of_runs_changes_nothing():
    assert estimate(SAMPLE) == estimate(SAMPLE[::-1])


def test_the_probability_of_improvement_is_mann_whitneys_by_sequence():
    a, b = np.random.default_rng(0).integers(4, size=(2, 3, 5))
    expected = np.mean(stats.mannwhitneyu(a, b, axis=1).statistic / 25)
    strata = np.repeat(range(3), 5)
    assert probability_of_improvement(a.ravel(), b.ravel(), strata) == approx(expected)
