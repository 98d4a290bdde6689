"""What a figure is drawn from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from ...core.suite import Suite
from ...results.tables import Results
from ...scoring import metrics
from ...scoring.board import Row
from ...scoring.metrics import TaskTable
from ..looks import Look


@dataclass(frozen=True)
class Selection:
    """Entries by label, each with runs of the same sequences and seeds."""

    suite: Suite
    budget: str
    constants: TaskTable
    rows: Mapping[str, Row]
    looks: Mapping[str, Look]
    name: str | None = None  # of the diagnostic to draw
    smooth: int | None = None  # points to average; by default, as many as keep lines readable
    panels: bool | None = None  # one for each entry; by default, where there are many
    highlight: Collection[str] = ()

    @cached_property
    def entries(self) -> dict[str, Results]:
        return {label: row.results() for label, row in self.rows.items()}

    @property
    def runs(self) -> pl.DataFrame:
        return next(iter(self.rows.values())).scores

    @property
    def one_sequence(self) -> bool:
        return self.runs["sequence"].n_unique() == 1

    @property
    def measure(self) -> str:
        return self.suite.score.upper() if self.suite.goal == "prediction" else "score"

    @property
    def scaled(self) -> bool:
        return metrics.can_normalise(self.constants)

    def first_sequence(self) -> "Selection":
        """Only the runs of one sequence: the suite's default one, if it is here."""
        here, default = set(self.runs["sequence"]), self.suite.default_sequence
        chosen = default if default in here else min(here)
        rows = {
            label: row.on(row.scores.filter(sequence=chosen)) for label, row in self.rows.items()
        }
        return replace(self, rows=rows)

    def describe(self, spread: str = ", ± one standard error") -> str:
        count, sequences = len(self.runs), self.runs["sequence"]
        of = f" of sequence {sequences[0]}" if self.one_sequence else ""
        return f"One run{of}." if count == 1 else f"Mean of {count} runs{of}{spread}."
