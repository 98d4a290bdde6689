"""A board: entries with their scores, ranked where that is fair."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from polars import col

from ..core.catalogue import Control, list_agents
from ..core.errors import UsageError, unknown
from ..core.inputs import listed
from ..core.settings import as_text
from ..core.suite import Suite
from ..core.suite_files import other_versions
from ..results.cards import Card, read_card
from ..results.staleness import superseded
from ..results.tables import Results, agree, merged
from . import catalogue, metrics
from .catalogue import Metric
from .constants import TaskConstants
from .integrity import require_whole
from .sameness import made_alike
from .statistics import Estimate, Statistic, estimate

Status = Literal["complete", "incomplete", "unofficial"]
PAIR = ["sequence", "seed"]
NO_VALUES = pl.Series(dtype=pl.Float64)


@dataclass(eq=False)
class Row:
    """One entry. `scores` has a row for each of its runs that count, with that run's facts."""

    label: str
    scores: pl.DataFrame
    status: Status
    published: bool
    every: pl.DataFrame  # like `scores`, with the runs off the official grid too
    pool: Results  # holds its raw tables, among those of other entries
    card: Card | None = None
    control: Control | None = None
    superseded: bool = False  # her present code has made another entry in its place
    rank: int | None = None  # its place by the headline score alone
    rank_best: int | None = None  # and the range that the paired comparisons allow
    rank_worst: int | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of bounded scores
    _estimates: dict[tuple[str, str, bool], Estimate | None] = field(default_factory=dict)

    def fact(self, column: str) -> Any:
        return self.scores[column][0]

    def mean(self, column: str) -> float | None:
        values = self.values(column)
        return float(np.sort(values.to_numpy()).mean()) if len(values) else None

    def values(self, column: str) -> pl.Series:
        values = self.scores.get_column(column, default=NO_VALUES)
        return values.drop_nulls() if values.has_nulls() else values

    def estimate(
        self, key: str, statistic: Statistic = "mean", interval: bool = True
    ) -> Estimate | None:
        if (asked := (key, statistic, interval)) not in self._estimates:
            values, found = self.values(key), None
            if len(values) and not metrics.why_undefined(self.scores, key):
                found = estimate(values.to_numpy(), statistic, self.ranges.get(key), interval)
            self._estimates[asked] = found
        return self._estimates[asked]

    def on(self, scores: pl.DataFrame) -> "Row":
        """The entry, scored on these runs."""
        return replace(self, scores=scores, _estimates={})

    def results(self) -> Results:
        return self.pool.where(col("run_id").is_in(self.scores["run_id"].implode()))


@dataclass(frozen=True)
class Trust:
    """How far a board's ranks can be trusted."""

    pairs: int  # of ranked entries
    separated: int  # those that the corrected comparisons tell apart
    half_width: float  # the median, over their differences' 95% intervals; NaN with one run
    outscored: dict[Row, list[Row]]  # the learners under each control that learns nothing


@dataclass(repr=False)
class Board:
    suite: Suite
    budget: str
    constants: dict[str, TaskConstants]
    rows: list[Row]
    notes: list[str]
    statistic: Statistic = "mean"
    further: bool = False  # show the further scores too
    trust: Trust | None = None
    grid: Collection[tuple[int, int]] | None = None  # to rank on, in place of the official one
    asides: list[str] = field(default_factory=list)  # the notes that are about her folders

    @property
    def metrics(self) -> Sequence[Metric]:
        return catalogue.main_metrics(self.suite)

    @property
    def further_metrics(self) -> Sequence[Metric]:
        return catalogue.further_metrics(self.suite)

    @property
    def raw_metrics(self) -> Sequence[Metric]:
        return catalogue.raw_metrics(self.suite, self.suite.tasks_at(self.budget))

    @property
    def measures(self) -> dict[str, list[Metric]]:
        return catalogue.measure_metrics(self.suite, self.suite.tasks_at(self.budget))

    def twin(self, row: Row) -> Row | None:
        """Her own runs of a published entry, or the published runs of one of hers."""
        others = (one for one in self.rows if one.published != row.published)
        return next((one for one in others if one.fact("entry_id") == row.fact("entry_id")), None)

    def shared(self, rows: Sequence[Row]) -> list[Row]:
        """The entries, scored on every sequence and seed that all have, on the grid or off it."""
        rows = [self._with_every_run(row) for row in rows]
        pairs = rows[0].scores.select(PAIR)
        for row in rows[1:]:
            pairs = pairs.join(row.scores, on=PAIR, how="semi")
        return [
            row.on(row.scores.join(pairs, on=PAIR, how="semi").sort("seed", "sequence"))
            for row in rows
        ]

    def _with_every_run(self, row: Row) -> Row:
        whole, twin = row.on(row.every), self.twin(row)
        if twin is None or not agree(ours := whole.results(), twin.pool):
            return whole
        more = twin.on(twin.every.join(row.every, on="run_id", how="anti"))
        scores = pl.concat([row.every, more.scores], how="diagonal_relaxed")
        return replace(row.on(scores), pool=merged(ours, more.results()))

    def find(self, name: str) -> Row:
        """The entry with this label or id, or the one that this --agent's present code made."""
        for matches in (
            [row for row in self.rows if name in (row.label, row.fact("entry_id"))],
            [row for row in self.rows if name in (row.fact("agent"), row.fact("agent_source"))],
        ):
            matches = [row for row in matches if not row.superseded] or matches
            if len(matches) == 1:
                self._say_if_chosen(name, matches[0])
                return matches[0]
            if matches:
                labels = ", ".join(shlex.quote(row.label) for row in matches)
                raise UsageError(f"{name!r} could mean several entries. Choose from: {labels}.")
        raise unknown(
            f"entry on {self.suite.full_name} at {self.budget}:", name, (r.label for r in self.rows)
        )

    def _say_if_chosen(self, name: str, found: Row) -> None:
        old = [
            row.fact("entry_id")[:6]
            for row in self.rows
            if row.superseded and all(row.fact(x) == found.fact(x) for x in ("agent", "overrides"))
        ]
        if old and not found.superseded and name != (chosen := found.fact("entry_id")):
            text = f"{name!r} is taken to mean {chosen[:6]}, which your present code made"
            print(f"{text}, and not {' or '.join(old)}.", file=sys.stderr)


def add_runs(
    board: Board, results: Results, pairs: Collection[tuple[int, int]] | None, published: bool
) -> None:
    suite, budget = board.suite, board.budget
    runs = results.runs.filter(col("suite") == suite.name)
    if not published and (others := sorted(set(runs["budget"]) - {budget})):
        board.notes.append(f"You also have runs at --budget {' and '.join(others)}.")
    runs = runs.filter(col("budget") == budget)
    if pairs is not None:
        wanted = pl.DataFrame(list(pairs), {"sequence": int, "seed": int}, orient="row")
        runs = runs.join(wanted, on=wanted.columns, how="semi")
    outdated, ranges, alike = {}, catalogue.ranges(suite), []
    for (suite_hash, length), group in runs.group_by("suite_hash", "task_length"):
        if (made_on := _made_on(suite, budget, suite_hash, length)) is None:
            outdated[suite_hash, length] = len(group)
        else:
            alike.append(group.with_columns(suite_hash=pl.lit(made_on.fingerprint(budget))))
    current = pl.concat([runs.clear(), *alike])
    runs, changed = made_alike(current, suite)
    if changed:
        board.notes.append(
            f"Left out: {len(current) - len(runs)} of your runs, since {listed(changed)} changed."
        )
    old = {} if published else superseded(runs, suite)
    controls = {name: forms[0].control for name, forms in list_agents().items() if forms}
    for (suite_hash, length), group in runs.sort("run_id").group_by("suite_hash", "task_length"):
        official = suite_hash == suite.fingerprint(budget)
        made_on = suite if official else suite.with_steps(budget, length)
        pool = results.where(col("run_id").is_in(group["run_id"].implode()))
        require_whole(pool, made_on, budget)
        scores = metrics.score_runs(pool, suite.scored_as, board.constants if official else {})
        if board.measures:
            scores = scores.join(metrics.score_measures(pool, suite), on="run_id")
        scores = scores.join(group.drop("sequence", "seed"), on="run_id").sort("seed", "sequence")
        grid = set(board.grid or suite.grid(budget))
        on_grid = [pair in grid for pair in scores.select("sequence", "seed").iter_rows()]
        for every in scores.with_columns(on_grid=pl.Series(on_grid)).partition_by("entry_id"):
            status: Status = "incomplete" if official else "unofficial"
            if official and every["on_grid"].sum() == len(grid):
                status = "complete"
            # Unless she names the runs, a ranked entry shows the numbers that it is ranked by.
            entry = every.filter("on_grid") if status == "complete" and pairs is None else every
            card = read_card(Path(entry["file"][0])) if published else None
            label = card.name if card else entry["agent"][0]
            control = controls.get(entry["agent_source"][0])
            board.rows.append(
                Row(label, entry, status, published, every, pool, card, control, ranges=ranges)
            )
            board.rows[-1].superseded = entry["entry_id"][0] in old
    if outdated:
        board.notes += _where_else(suite, budget, outdated, "published" if published else "of your")


def _made_on(suite: Suite, budget: str, suite_hash: str, length: int) -> Suite | None:
    """The suite, with its own task length or with this one, if runs with this hash are of it."""
    forms = (suite, suite.with_steps(budget, length)) if budget in suite.budgets else ()
    return next((one for one in forms if one.is_behind(suite_hash, budget)), None)


def _where_else(
    suite: Suite, budget: str, outdated: dict[tuple[str, int], int], whose: str
) -> Iterator[str]:
    """Notes on the runs of other versions, which are counted by their hash and task length."""
    left = dict(outdated)
    for other, advice in other_boards(suite, budget):
        if count := sum(left.pop(key) for key in list(left) if _made_on(other, budget, *key)):
            yield (
                f"Left out: {count} {whose} runs, made on version {other.version} of "
                f"{suite.name}. {advice}"
            )
    if count := sum(left.values()):
        yield f"Left out: {count} {whose} runs, made on another version of {suite.name}."


def other_boards(suite: Suite, budget: str) -> Iterator[tuple[Suite, str]]:
    """Each other version of the suite, with a sentence that says how to see its entries."""
    try:
        others = other_versions(suite)
    except UsageError:  # a broken file beside the suite must not block this board
        return
    for other in others:
        words = ["crlbench", "leaderboard", "--suite", other.source, "--budget", budget]
        yield other, f"To see them: {shlex.join(words)}"


def label_rows(rows: list[Row]) -> None:
    """Add to each label what it takes to tell it from the others."""

    def changes(row: Row) -> str:
        overrides = json.loads(row.fact("overrides")).items()
        return ", ".join(f"{key}={as_text(value)}" for key, value in overrides)

    details: dict[Row, list[str]] = {row: [] for row in rows}

    def label(row: Row) -> str:
        return f"{row.label} ({', '.join(details[row])})" if details[row] else row.label

    for row in rows:
        unnamed = row.label in (row.fact("agent_source"), row.fact("agent_class"))
        if unnamed and not row.published and changes(row):
            details[row].append(changes(row))
        if row.status == "unofficial":
            details[row].append(f"{row.fact('task_length'):,} steps a task")
        if row.superseded:
            details[row].append(row.fact("entry_id")[:6])
    for detail in (
        lambda row: "" if changes(row) in details[row] else changes(row),
        lambda row: "yours" if any(r.published and r.label == row.label for r in rows) else "",
        lambda row: row.fact("entry_id")[:6],
    ):
        counts = Counter(map(label, rows))
        for row in [row for row in rows if counts[label(row)] > 1 and not row.published]:
            details[row] += filter(None, [detail(row)])
    for row in rows:
        row.label = label(row)
