"""FAME's warm-up: let three candidates play, and choose one."""

from typing import Literal

import numpy as np

from crlbench import Array

CANDIDATES = ("fresh", "fast", "meta")
FRESH, FAST, META = range(3)
Selection = Literal["mean", "test"]


class Probe:
    """Each candidate plays `steps` steps in turn, in every environment.

    An agent cannot reset its environment, so play is cut into pieces, at episode ends and after
    `piece_steps` steps. A candidate's results are the reward sums of its finished pieces.
    """

    def __init__(self, rows: int, steps: int, piece_steps: int) -> None:
        self.steps, self.piece_steps, self.played = steps, piece_steps, 0
        self.sums, self.lengths = np.zeros(rows), np.zeros(rows, int)
        self.results: list[list[list[float]]] = [[[] for _ in CANDIDATES] for _ in range(rows)]

    @property
    def candidate(self) -> int:
        return self.played // self.steps

    @property
    def finished(self) -> bool:
        return self.candidate == len(CANDIDATES)

    def record(self, rewards: Array, ended: Array) -> None:
        candidate = self.candidate
        self.played += 1
        self.sums += rewards
        self.lengths += 1
        handing_over = self.candidate != candidate
        for row, results in enumerate(self.results):
            whole = ended[row] or self.lengths[row] == self.piece_steps
            # An unfinished piece counts only for a candidate that has no other.
            if whole or (handing_over and not results[candidate]):
                results[candidate].append(float(self.sums[row]))
            if whole or handing_over:
                self.sums[row] = self.lengths[row] = 0

    def pooled(self) -> list[list[float]]:
        """Each candidate's results over all the environments."""
        return [[x for row in lists for x in row] for lists in zip(*self.results, strict=True)]


def choose(results: list[list[float]], selection: Selection) -> int:
    """The candidate with the highest mean; ties go to the earlier of fresh, fast and meta.

    With "test", meta must beat both others significantly.
    """
    means = [np.mean(sums) for sums in results]
    if selection == "mean":
        return int(np.argmax(means))
    if _beats(results[META], results[FRESH]) and _beats(results[META], results[FAST]):
        return META
    return int(np.argmax(means[:META]))


def _beats(a: list[float], b: list[float]) -> bool:
    """One-sided Welch test at p < 0.05, or a comparison of means where it is undefined."""
    if min(len(a), len(b)) < 2 or np.ptp(a) == np.ptp(b) == 0:
        return bool(np.mean(a) > np.mean(b))
    from scipy.stats import ttest_ind_from_stats

    summaries = [x for sums in (a, b) for x in (np.mean(sums), np.std(sums, ddof=1), len(sums))]
    return bool(ttest_ind_from_stats(*summaries, equal_var=False, alternative="greater")[1] < 0.05)
