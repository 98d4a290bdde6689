"""`compare`: an entry with another or with all, on the sequences and seeds that both have."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import overload

from ..core.errors import UsageError
from ..reports import plots, printable
from ..reports.brief import brief
from ..reports.tables import (
    MISSING,
    Cell,
    Column,
    Table,
    cell,
    decimals_for,
    heading,
    number,
    places_of,
)
from ..scoring.board import Board, Row
from ..scoring.catalogue import Metric
from ..scoring.caveats import listed, mixed_versions
from ..scoring.contrasts import (
    MAX_PAIRS,
    POWER,
    Contrast,
    Contrasts,
    contrasts,
    paired_scores,
    pairs_needed,
)
from ..scoring.metrics import why_undefined
from ..scoring.statistics import ALPHA, Estimate, paired_difference, probability_of_improvement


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
    more_runs: float | None = None  # of each entry, that would tell them apart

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
            rest = {"more_runs": _finite(self.more_runs), "notes": self.notes, "scores": scores}
            return json.dumps(facts | rest, indent=2) + "\n"
        return brief(
            format,
            f"A is {self.a}, and B is {self.b}. {self.title}; paired runs: {self.pairs}.",
            self._table(),
            "A − B is the mean paired difference, with its 95% interval. "
            "P(A better) is the chance that a run of A beats one of B on the same sequence.",
            *self.notes,
            self.verdict + self._advice(),
        )

    def _advice(self) -> str:
        if self.more_runs is None:
            return ""
        if math.isinf(self.more_runs):
            return f" If the difference is as it seems, even {MAX_PAIRS:,} pairs would not."
        return (
            f" If the difference is as it seems, about {self.more_runs:,} more of each would, "
            f"with a chance of {POWER:.0%}."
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


@dataclass(frozen=True, repr=False)
class AgainstAll:
    board: Board
    contrasts: Contrasts

    @property
    def verdict(self) -> str:
        found, outcomes = self.contrasts, [one.outcome for one in self.contrasts.others]
        better, worse, unknown = map(outcomes.count, (1, -1, 0))
        return (
            f"In {found.metric.title.lower()}, {found.row.label} is better than {better} of the "
            f"other entries, and worse than {worse}."
        ) + f" The runs cannot tell it from {unknown}." * bool(unknown)

    @property
    def notes(self) -> list[str]:
        found = self.contrasts
        notes = mixed_versions([found.row, *(one.row for one in found.others)])
        if labels := [row.label for row in found.left_out]:
            notes.append(f"Left out, since they share no scored run with A: {listed(labels)}.")
        return notes

    def render(self, format: str = "table") -> str:
        """As "table", "markdown" or "json"."""
        found = self.contrasts
        if format == "json":
            others = [
                {"b": one.row.label, "score": one.score, "difference": asdict(one.difference)}
                | {
                    "better": {1: "a", -1: "b"}.get(one.outcome),
                    "more_runs": _finite(one.more_runs),
                }
                for one in found.others
            ]
            facts = {"a": found.row.label, "metric": found.metric.key, "verdict": self.verdict}
            return json.dumps(facts | {"notes": self.notes, "others": others}, indent=2) + "\n"
        key = (
            "A − B is the mean paired difference. Its 95% interval is corrected for the number "
            "of comparisons, so that the chance of any wrong verdict is at most 5%."
        )
        if any(one.more_runs for one in found.others):
            key += (
                f" More runs is how many more of each entry would tell, with a chance of "
                f"{POWER:.0%}, if the difference is as it seems."
            )
        elif any(one.difference.runs < 2 for one in found.others):
            key += " One pair of runs cannot tell two entries apart. Run both with --full."
        title = f"A is {found.row.label}. {heading(self.board)}; {found.metric.title.lower()}."
        return brief(format, title, self._table(), key, *self.notes, self.verdict)

    def _table(self) -> Table:
        others = self.contrasts.others
        places = min(max(decimals_for([one.score for one in others]), 2), 3)
        places = places_of(self.board) or places
        titles = "Pairs", "B's score", "A − B", "Interval"
        columns = [Column("B", False), *map(Column, titles)]
        columns += [Column("Better", False), Column("More runs")]
        rows = [
            [
                Cell(printable(one.row.label) + " (control)" * bool(one.row.control)),
                Cell(str(one.difference.runs)),
                Cell(number(one.score, places)),
                Cell(number(one.difference.value, places)),
                Cell(cell(one.difference, places).interval or MISSING),
                Cell({1: "A", -1: "B", 0: "cannot tell"}[one.outcome]),
                Cell(_more_text(one)),
            ]
            for one in others
        ]
        kept = len(columns) - (not any(one.more_runs for one in others))
        return Table("", columns[:kept], [row[:kept] for row in rows])

    def plot(self, out: str | Path, width: float = 3.4) -> str:
        """Write the forest plot, and give its caption."""
        return plots.plot(self.board, "forest", out, highlight=[self.contrasts.row], width=width)

    def __repr__(self) -> str:
        return self.render()


def _finite(count: float | None) -> float | None:
    return None if count is None or math.isinf(count) else count


def _more_text(one: Contrast) -> str:
    if one.more_runs is None:
        return ""
    most = max(MAX_PAIRS - one.difference.runs, 0)
    return f"over {most:,}" if math.isinf(one.more_runs) else f"{one.more_runs:,}"


@overload
def compare(board: Board, a: str, b: None = None) -> AgainstAll: ...
@overload
def compare(board: Board, a: str, b: str) -> Comparison: ...
def compare(board: Board, a: str, b: str | None = None) -> Comparison | AgainstAll:
    """Compare an entry with another, or else with all. Each is given by its label or its id."""
    if b is None:
        return AgainstAll(board, contrasts(board, board.find(a)))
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
    more = None
    if headline and not differences[0].better and differences[0].difference.runs > 1:
        x, y, _ = paired_scores(first, second, metrics[0].key)
        more = pairs_needed(x - y, ALPHA) - len(x)
    return Comparison(*facts, " ".join(undefined), mixed_versions([first, second]), more)


def _difference(a: Row, b: Row, metric: Metric) -> Difference | None:
    if a.estimate(metric.key) is None or b.estimate(metric.key) is None:
        return None
    x, y, sequences = paired_scores(a, b, metric.key)
    if not len(x):
        return None
    sign = metric.direction
    improvement = probability_of_improvement(sign * x, sign * y, sequences)
    difference = paired_difference(x, y, a.ranges.get(metric.key))
    return Difference(metric, float(x.mean()), float(y.mean()), difference, improvement)
