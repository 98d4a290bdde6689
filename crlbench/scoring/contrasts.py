"""One entry against each of the others, in the headline score, corrected for their number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from polars import col

from ..core.errors import UsageError
from ..core.protocol import Array
from .board import Board, Row
from .catalogue import Metric
from .metrics import why_undefined
from .statistics import Estimate, corrected_differences

POWER = 0.8
MAX_PAIRS = 1000  # beyond this, an estimate of the runs needed says only "too many"


@dataclass(frozen=True)
class Contrast:
    row: Row
    score: float  # the other entry's, on the runs that the two share
    difference: Estimate
    outcome: int  # +1 if the first entry is better, −1 if it is worse, and 0 if that is unknown
    more_runs: float | None  # of each, to tell. It may be infinite, and one pair gives no estimate


@dataclass(frozen=True)
class Contrasts:
    metric: Metric
    row: Row
    others: list[Contrast]  # the strongest rival first
    left_out: list[Row]  # that share no run with it, or lack the score


def paired_scores(a: Row, b: Row, key: str) -> tuple[Array, Array, Array]:
    """Each one's scores where both have one, and those runs' sequences."""
    ours, theirs = (row.scores.select("sequence", "seed", x=col(key)) for row in (a, b))
    paired = ours.join(theirs, on=["sequence", "seed"], maintain_order="left").drop_nulls()
    return paired["x"].to_numpy(), paired["x_right"].to_numpy(), paired["sequence"].to_numpy()


def contrasts(board: Board, row: Row, others: Sequence[Row] | None = None) -> Contrasts:
    """By default with every entry of the board, less the superseded ones."""
    metric = board.metrics[0]
    if row.estimate(metric.key) is None:
        reason = why_undefined(row.scores, metric.key)
        reason = f"in some run, {reason}" if reason else "its runs have no scoring constants"
        raise UsageError(f"{row.label} has no {metric.title.lower()}: {reason}.")
    rivals: dict[str, Row] = {}  # her own runs of a published entry are pooled with it
    for other in others or [other for other in board.rows if not other.superseded]:
        if other.fact("entry_id") != row.fact("entry_id"):
            rivals.setdefault(other.fact("entry_id"), other)
    pairs = {}
    for other in rivals.values():
        if other.fact("suite_hash") == row.fact("suite_hash"):
            a, b = board.shared([row, other])
            if a.estimate(metric.key) and b.estimate(metric.key):
                pairs[other] = paired_scores(a, b, metric.key)[:2]
    if not pairs:
        raise UsageError(f"No other entry shares a scored run with {row.label}. Run with --full.")
    found = []
    corrected = corrected_differences(list(pairs.values()), row.ranges.get(metric.key))
    for (other, (x, y)), one in zip(pairs.items(), corrected, strict=True):
        more = None if one.sign or len(x) < 2 else pairs_needed(x - y, one.level) - len(x)
        outcome = one.sign * metric.direction
        found.append(Contrast(other, float(y.mean()), one.difference, outcome, more))
    found.sort(key=lambda one: metric.direction * one.difference.value)
    return Contrasts(metric, row, found, [x for x in rivals.values() if x not in pairs])


def pairs_needed(differences: Array, level: float) -> float:
    """How many pairs, more than these, give Student's test at this level a POWER chance to tell.

    It takes the mean and the spread of these differences for the true ones.
    """
    from scipy.special import stdtrit

    n = np.arange(len(differences) + 1, MAX_PAIRS + 1)
    mean, spread = abs(differences.mean()), differences.std(ddof=1)
    quantiles = stdtrit(n - 1, 1 - level / 2) + stdtrit(n - 1, POWER)
    # However large the difference, n pairs all fall one way by chance once in 2ⁿ⁻¹ times.
    coarse = len(np.unique(differences.round(9))) <= min(3, len(differences) - 1)
    enough = (mean * np.sqrt(n) > quantiles * spread) & ((0.5 ** (n - 1) < level) | (not coarse))
    return int(n[enough][0]) if enough.any() else math.inf
