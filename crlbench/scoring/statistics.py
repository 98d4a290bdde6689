"""Uncertainty over runs. Tasks inside a run are correlated, so the run is the unit."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..core.protocol import Array

ALPHA = 0.05  # the chance of any wrong verdict, in a whole family of comparisons
RESAMPLES = 4000
WEIGHTINGS = 20_000
COARSE = 3  # distinct values, which is how many a difference of pass-or-fail scores has
ROUNDING = 1e-11  # of their size: scores that are closer than this are tied
Span = tuple[float, float]
Statistic = Literal["mean", "iqm"]


@dataclass(frozen=True)
class Estimate:
    """A statistic with its standard error and 95% interval. One run has neither.

    Runs that all tie have no interval, unless their score has a known range.
    """

    value: float
    runs: int
    error: float | None = None
    low: float | None = None
    high: float | None = None


def estimate(
    values: ArrayLike,
    statistic: Statistic = "mean",
    span: Span | None = None,
    interval: bool = True,
) -> Estimate:
    """Over one entry's runs. `span` is the range of a score that has one.

    A mean's standard error needs no resampling, so it is quicker without an `interval`.
    """
    sample = np.asarray(values, float)
    if not interval and statistic == "mean" and len(sample) > 1 and np.isfinite(sample).all():
        sample = np.sort(sample)
        error = sample.std(ddof=1) / math.sqrt(len(sample))
        return Estimate(float(sample.mean()), len(sample), float(error))
    return _estimate(sample, statistic, span, span)


def paired_difference(a: ArrayLike, b: ArrayLike, span: Span | None = None) -> Estimate:
    """The mean of a − b. For pass-or-fail scores, it leaves out 0 as McNemar's exact test does."""
    differences = _differences(a, b)
    # If the entries were equal, the largest difference could as well have had the other sign.
    largest = float(np.abs(differences).max())
    if span is None:
        return _estimate(differences, "mean", (-largest, largest), None)
    width, mean = span[1] - span[0], differences.mean()
    unseen = (-largest if mean > 0 else -width, largest if mean < 0 else width)
    return _estimate(differences, "mean", unseen, (-width, width))


def _differences(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = np.asarray(a, float), np.asarray(b, float)
    return np.where(np.isclose(a, b, rtol=ROUNDING, atol=0), 0, a - b)


@dataclass(frozen=True)
class Corrected:
    """One of several paired differences, judged with all of them in view."""

    difference: Estimate  # its interval is widened to the level at which it was tested
    sign: int  # +1 if a is above b, −1 if it is below, and 0 if the runs cannot tell
    level: float  # what its p-value had to be under


def corrected_differences(
    pairs: Sequence[tuple[ArrayLike, ArrayLike]], span: Span | None = None
) -> list[Corrected]:
    """For each (a, b), the mean of a − b. The chance that any sign is wrong is at most ALPHA.

    Each pair may have its own number of runs. An interval leaves out 0 just when it has a sign.
    """
    differences = [_differences(a, b)[None] for a, b in pairs]
    levels, rejected = _holm(np.array([_p_values(one)[0] for one in differences]))
    found = []
    for (a, b), one, level, told in zip(pairs, differences, levels, rejected, strict=True):
        plain = paired_difference(a, b, span)
        sign = _sign(plain) if told else 0
        if plain.low is not None and plain.high is not None:
            arm = float(_half_widths(one, level)[0])
            ends = [
                plain.low,
                plain.high,
                plain.value - arm,
                plain.value + arm,
                *[0.0] * (not sign),
            ]
            width = span[1] - span[0] if span else math.inf
            plain = replace(plain, low=max(min(ends), -width), high=min(max(ends), width))
        found.append(Corrected(plain, sign, float(level)))
    return found


def all_pairs(scores: Array, span: Span | None = None) -> tuple[Array, Array]:
    """`corrected_differences` of every two rows of `scores`, which has a column for each run.

    Gives a matrix that says whether row i is above row j, and for each pair the half-width of
    Student's uncorrected 95% interval.
    """
    count = len(scores)
    first, second = np.triu_indices(count, 1)
    p, widths, sign = np.empty((3, len(first)))
    chunk = max(1_000_000 // scores.shape[1], 1)  # so that memory stays small
    for part in (slice(start, start + chunk) for start in range(0, len(first), chunk)):
        differences = _differences(scores[first[part]], scores[second[part]])
        p[part], widths[part] = _p_values(differences), _half_widths(differences, ALPHA)
        sign[part] = np.sign(differences.mean(1))
    sign *= _holm(p)[1]
    # A close call must also pass on its own interval, so that a board never outruns `compare`.
    for k in np.flatnonzero((sign != 0) & (p > ALPHA / 20)):
        sign[k] = _sign(paired_difference(scores[first[k]], scores[second[k]], span))
    above = np.zeros((count, count), bool)
    above[first, second], above[second, first] = sign > 0, sign < 0
    return above, widths


def _sign(difference: Estimate) -> int:
    if difference.low is None or difference.high is None:
        return 0
    return (difference.low > 0) - (difference.high < 0)


def _p_values(differences: Array) -> Array:
    """Of Student's paired test, for each row. A coarse row must pass the exact sign test too."""
    from scipy.special import bdtr, stdtr

    n = differences.shape[1]
    if n < 2:
        return np.ones(len(differences))
    with np.errstate(all="ignore"):
        mean = differences.mean(1)
        t = np.abs(mean) / differences.std(1, ddof=1) * math.sqrt(n)
    student = np.nan_to_num(2 * stdtr(n - 1, -t), nan=1)
    rounding = ROUNDING * np.abs(differences).max(1, keepdims=True)
    distinct = 1 + (np.diff(np.sort(differences)) > rounding).sum(1)
    against = (differences * np.sign(mean)[:, None] < 0).sum(1)
    signs = np.minimum(2 * bdtr(against, (differences != 0).sum(1), 0.5), 1)
    return np.where(distinct <= min(COARSE, n - 1), np.maximum(student, signs), student)


def _half_widths(differences: Array, level: float) -> Array:
    from scipy.special import stdtrit

    if (n := differences.shape[1]) < 2:
        return np.full(len(differences), np.nan)
    with np.errstate(all="ignore"):
        spread = differences.std(1, ddof=1)
    spread[spread <= ROUNDING * np.abs(differences).max(1)] = 0
    return stdtrit(n - 1, 1 - level / 2) * spread / math.sqrt(n)


def _holm(p_values: Array) -> tuple[Array, Array]:
    """The level at which Holm's (1979) procedure tests each p-value, and whether it rejects.

    The smallest of m is held to ALPHA/m, the next to ALPHA/(m − 1), and so on until one fails.
    """
    count, order = len(p_values), np.argsort(p_values, kind="stable")
    passed = np.cumprod(p_values[order] <= ALPHA / (count - np.arange(count))).sum()
    place = np.argsort(order)
    return ALPHA / (count - np.minimum(place, passed)), place < passed


def _estimate(
    sample: Array, statistic: Statistic, unseen: Span | None, span: Span | None
) -> Estimate:
    """`unseen` is how low and how high a further run could be, by default as those seen."""
    sample = np.sort(sample)  # so that the order of the runs changes nothing
    measure = _interquartile_mean if statistic == "iqm" else functools.partial(np.mean, axis=-1)
    value, n = float(measure(sample)), len(sample)
    if n < 2 or not np.isfinite(sample).all():
        return Estimate(value, n)
    rounding = ROUNDING * np.abs(sample).max()
    firsts = [0, *np.flatnonzero(sample[1:] - sample[:-1] > rounding) + 1]  # of each value
    error, low, high = 0.0, value, value
    if len(firsts) > 1:
        # The percentile bootstrap is too narrow by √(n/(n−1))·t/z, so each arm is stretched.
        chunks = _few_resamples(n) if n <= 50 else _resamples(n)
        resampled = np.concatenate([measure(sample[rows]) for rows in chunks])
        low, high = value + (np.quantile(resampled, [0.025, 0.975]) - value) * widening(n)
        error = sample.std(ddof=1) / math.sqrt(n) if statistic == "mean" else resampled.std()
    if len(firsts) <= min(COARSE, n - 1) or high - low <= rounding:
        # A few runs of a coarse score often miss one of its values, which no resample can show.
        least, most = unseen or (sample[0], sample[-1])
        levels, counts = sample[firsts], tuple(np.diff(firsts, append=n))
        cut = n // 4 / n if statistic == "iqm" else 0
        lowest = -_upper_bound(tuple(-levels[::-1]), counts[::-1], -least, cut)
        highest = _upper_bound(tuple(levels), counts, most, cut)
        if span and unseen == span:
            low, high = lowest, highest
        else:  # the range is a guess, so it may only widen the interval
            low, high = min(low, lowest), max(high, highest)
    if span:
        low, high = max(low, span[0]), min(high, span[1])
    if high - low <= rounding:
        return Estimate(value, n, float(error))
    return Estimate(value, n, float(error), float(low), float(high))


@functools.lru_cache(4096)  # coarse scores come up again and again
def _upper_bound(
    levels: tuple[float, ...], counts: tuple[int, ...], most: float, cut: float
) -> float:
    """Gaffke's (2005) 97.5% bound: a Bayesian bootstrap with one more run, at the `most` possible.

    On pass-or-fail scores it is Clopper and Pearson's. `cut` is the share trimmed at each end.
    """
    from scipy.special import betaincinv

    if most > levels[-1]:
        levels, counts = (*levels, most), (*counts, 0)
    counts = (*counts[:-1], counts[-1] + 1)
    if len(levels) == 1:
        return float(levels[0])
    if len(levels) == 2:  # the weights then have a beta distribution, and need no sampling
        shares = np.array([[0, betaincinv(*counts, 0.025), 1]])
    else:
        shares = _cumulative_weights(counts)
    weights = np.diff(shares.clip(cut, 1 - cut)) / (1 - 2 * cut)
    return float(np.quantile(weights @ levels, 0.975))


@functools.lru_cache(64)
def _cumulative_weights(counts: tuple[int, ...]) -> Array:
    weights = np.random.default_rng(0).dirichlet(counts, WEIGHTINGS)
    return np.pad(weights.cumsum(1), [(0, 0), (1, 0)])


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
