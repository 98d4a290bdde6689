"""Uncertainty over runs. Tasks inside a run are correlated, so the run is the unit."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..core.protocol import Array

RESAMPLES = 4000
Statistic = Literal["mean", "iqm"]


@dataclass(frozen=True)
class Estimate:
    """A statistic with its standard error and 95% interval. One run has neither."""

    value: float
    runs: int
    error: float | None = None
    low: float | None = None
    high: float | None = None

    def within(self, least: float = -math.inf, most: float = math.inf) -> "Estimate":
        """With its interval cut to the values that are possible, which costs no coverage."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=max(self.low, least), high=min(self.high, most))


def estimate(values: ArrayLike, statistic: Statistic = "mean") -> Estimate:
    """A percentile bootstrap from a fixed seed, widened for few runs.

    The plain interval is too narrow by √(n/(n−1))·t/z, and so holds the truth 90% of the time
    with ten runs, and 75% with three. Each arm is stretched by that factor.
    """
    sample = np.sort(np.asarray(values, float))  # so that the order of the runs changes nothing
    measure = _interquartile_mean if statistic == "iqm" else functools.partial(np.mean, axis=-1)
    value, n = float(measure(sample)), len(sample)
    if n < 2 or not np.isfinite(sample).all():
        return Estimate(value, n)
    if sample[0] == sample[-1]:
        return Estimate(value, n, 0.0, value, value)
    chunks = _few_resamples(n) if n <= 50 else _resamples(n)
    resampled = np.concatenate([measure(sample[rows]) for rows in chunks])
    low, high = value + (np.quantile(resampled, [0.025, 0.975]) - value) * widening(n)
    error = sample.std(ddof=1) / math.sqrt(n) if statistic == "mean" else resampled.std()
    return Estimate(value, n, float(error), float(low), float(high))


@functools.cache
def widening(n: int) -> float:
    from scipy.special import ndtri, stdtrit

    return math.sqrt(n / (n - 1)) * float(stdtrit(n - 1, 0.975) / ndtri(0.975))


def _interquartile_mean(samples: Array) -> Array:
    cut = samples.shape[-1] // 4
    return np.sort(samples)[..., cut : samples.shape[-1] - cut].mean(-1)


@functools.cache
def _few_resamples(n: int) -> list[Array]:
    return list(_resamples(n))


def _resamples(n: int) -> Iterator[Array]:
    """In chunks, so that memory stays small however many runs there are."""
    rng, chunk = np.random.default_rng(0), max(1_000_000 // n, 1)
    for start in range(0, RESAMPLES, chunk):
        yield rng.integers(n, size=(min(chunk, RESAMPLES - start), n))


def probability_of_improvement(a: ArrayLike, b: ArrayLike, strata: ArrayLike) -> float:
    """The chance that a run of A scores above a run of B on the same sequence; ties count half.

    This is the Mann–Whitney statistic, averaged over `strata` (Agarwal et al., 2021).
    """
    a, b, strata = np.asarray(a), np.asarray(b), np.asarray(strata)
    chances = []
    for stratum in np.unique(strata):
        ours, theirs = a[strata == stratum], np.sort(b[strata == stratum])
        beaten = np.searchsorted(theirs, ours, "left") + np.searchsorted(theirs, ours, "right")
        chances.append(beaten.mean() / 2 / len(theirs))
    return float(np.mean(chances))
