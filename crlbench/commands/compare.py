"""`compare`: two entries, on the sequences and seeds that both have."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from polars import col

from ..core.errors import UsageError
from ..reports import printable
from ..reports.brief import brief
from ..reports.tables import Cell, Column, Table, cell, decimals_for, heading, number
from ..scoring.board import Board, Row
from ..scoring.caveats import mixed_versions
from ..scoring.metrics import Metric, why_undefined
from ..scoring.statistics import Estimate, paired_difference, probability_of_improvement


@dataclass(frozen=True)
class Difference:
    metric: Metric
    a: float
    b: float
    difference: Estimate  # of a − b, pair by pair
    improvement: float  # the chance that a run of A is better than one of B

    @property
    def better(self) -> str | None:
        """The entry that the interval favours, "a" or "b". None if it holds zero."""
        low, high = self.difference.low, self.difference.high
        if low is None or high is None or low <= 0 <= high:
            return None
        return "a" if low * self.metric.direction > 0 else "b"


@dataclass(frozen=True, repr=False)
class Comparison:
    title: str
    a: str
    b: str
    pairs: int
    differences: list[Difference]
    headline: bool  # whether the first difference is in the score that the suite ranks by
    undefined: str = ""  # why it is not, where an entry's own runs are the cause
    notes: Sequence[str] = ()

    @property
    def verdict(self) -> str:
        if self.undefined:
            return self.undefined
        if self.pairs < 2:
            return "One pair of runs cannot tell them apart. Run both with --full."
        if not self.headline:
            return "These are raw scores. A verdict needs scoring constants for their tasks."
        first = self.differences[0]
        measure = first.metric.title.lower()
        if first.better is None:
            pairs = first.difference.runs
            counted = f"These {pairs} pairs" if pairs > 1 else "One pair"
            return f"{counted} of runs cannot tell them apart in {measure}."
        winner, loser = (self.a, self.b) if first.better == "a" else (self.b, self.a)
        return f"{winner} is better than {loser} in {measure}."

    def render(self, format: str = "table") -> str:
        """As "table", "markdown" or "json"."""
        if format == "json":
            scores = [
                {"metric": one.metric.key, "a": one.a, "b": one.b, "better": one.better}
                | {"difference": asdict(one.difference)}
                | {"probability_of_improvement": one.improvement}
                for one in self.differences
            ]
            facts = {"a": self.a, "b": self.b, "pairs": self.pairs, "verdict": self.verdict}
            return json.dumps(facts | {"notes": self.notes, "scores": scores}, indent=2) + "\n"
        return brief(
            format,
            f"A is {self.a}, and B is {self.b}. {self.title}; paired runs: {self.pairs}.",
            self._table(),
            "A − B is the mean paired difference, with its 95% interval. "
            "P(A better) is the chance that a run of A beats one of B on the same sequence.",
            *self.notes,
            self.verdict,
        )

    def _table(self) -> Table:
        titles = ["A", "B", "A − B", "P(A better)"]
        rows = []
        for one in self.differences:
            places = min(max(decimals_for([one.a, one.b]), 2), 3)
            rows.append(
                [
                    Cell(printable(one.metric.title)),
                    *(Cell(number(value, places)) for value in (one.a, one.b)),
                    cell(one.difference, places),
                    Cell(number(one.improvement) if self.pairs > 1 else "–"),
                    Cell(one.better.upper() if one.better else "cannot tell"),
                ]
            )
        return Table(
            "", [Column("Score", False), *map(Column, titles), Column("Better", False)], rows
        )

    def __repr__(self) -> str:
        return self.render()


def compare(board: Board, a: str, b: str) -> Comparison:
    """Compare two of a board's entries, each given by its label or its id."""
    first, second = board.find(a), board.find(b)
    if first is second:
        raise UsageError(f"{a!r} and {b!r} are the same entry. Name two.")
    if first.fact("suite_hash") != second.fact("suite_hash"):
        raise UsageError(f"{first.label} and {second.label} have different task lengths.")
    first, second = board.shared([first, second])
    pairs = len(first.scores)
    if not pairs:
        raise UsageError(
            f"{first.label} and {second.label} share no sequence and seed. Run both with --full."
        )
    metrics = [*board.metrics, *board.raw_metrics]
    differences = [one for metric in metrics if (one := _difference(first, second, metric))]
    headline = bool(differences) and differences[0].metric == metrics[0]
    undefined = [
        f"{metrics[0].title} is undefined for {row.label}: in some run, {reason}."
        for row in (first, second)
        if (reason := why_undefined(row.scores, metrics[0].key))
    ]
    facts = heading(board), first.label, second.label, pairs, differences, headline
    return Comparison(*facts, " ".join(undefined), mixed_versions([first, second]))


def _difference(a: Row, b: Row, metric: Metric) -> Difference | None:
    if a.estimate(metric.key) is None or b.estimate(metric.key) is None:
        return None
    ours, theirs = (row.scores.select("sequence", "seed", x=col(metric.key)) for row in (a, b))
    paired = ours.join(theirs, on=["sequence", "seed"], maintain_order="left").drop_nulls()
    if not len(paired):
        return None
    x, y, sign = paired["x"].to_numpy(), paired["x_right"].to_numpy(), metric.direction
    improvement = probability_of_improvement(sign * x, sign * y, paired["sequence"])
    difference = paired_difference(x, y, a.ranges.get(metric.key))
    return Difference(metric, float(x.mean()), float(y.mean()), difference, improvement)
