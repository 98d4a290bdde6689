import numpy as np
import pytest
from pytest import approx
from scipy import stats

from crlbench.scoring.statistics import estimate, probability_of_improvement, widening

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
