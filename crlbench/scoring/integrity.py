"""Whether runs hold exactly the measurements that their suite calls for."""

import polars as pl
from polars import col

from ..core.errors import UsageError
from ..core.suite import Suite
from ..results.tables import Results
from .metrics import VISIT, visits


def require_whole(results: Results, suite: Suite, budget: str) -> None:
    """Refuse a run with a missing, surplus or non-finite score. None is ever taken as 0."""
    runs, rules = results.runs, suite.budget(budget)

    def refuse(rows: pl.DataFrame, problem: str) -> None:
        if len(rows):
            row = rows.row(0, named=True)
            run = runs.row(by_predicate=col("run_id") == row["run_id"], named=True)
            where = f"{run['file']}: the run of sequence {run['sequence']}, seed {run['seed']}"
            raise UsageError(f"{where} {problem.format(**row)}.")

    sequences = suite.sequences_at(budget)
    declared = pl.DataFrame({"sequence": range(len(sequences)), "declared": sequences})
    matched = runs.join(declared, on="sequence", how="left")
    refuse(
        matched.filter(col("tasks").ne_missing(col("declared"))), "has other tasks than the suite"
    )
    allowed = col("tasks").list.len().cast(int) * rules.steps_per_task
    wrong = col("steps") != allowed if rules.unit == "steps" else col("steps") > allowed
    wrong |= col("task_length") != rules.length
    refuse(runs.filter(wrong), "has the wrong task length: {task_length}, and {steps} steps in all")

    positions = visits(results).select(*VISIT, "task")
    edges = pl.Series(suite.bin_edges(budget))
    width = edges.diff().drop_nulls()
    curves = results.curves
    refuse(_miscounted(curves, positions, "bin", len(width)), "lacks or repeats bins of {task!r}")
    misplaced = col("end") - col("start") != pl.lit(width).gather(col("bin"))
    refuse(curves.filter(misplaced.fill_null(True)), "has a bin of the wrong length")
    bad = (col("episodes") > 0).ne_missing(col("score").is_not_null()) | ~col("score").is_finite()
    refuse(curves.filter(bad), "has a training score that is not finite at position {position}")

    episodes = 1 if suite.goal == "prediction" else suite.rules(budget).episodes
    every = _evaluated(positions, suite.rules(budget).tasks)
    before = every if suite.goal == "prediction" else positions
    expected = pl.concat(
        [before.with_columns(stage=pl.lit("before")), every.with_columns(stage=pl.lit("after"))]
    )
    evaluations = results.evaluations
    refuse(
        _miscounted(evaluations, expected if episodes else expected.clear(), "episode", episodes),
        "lacks or repeats its evaluation of {task!r} at position {position}",
    )
    further = ["unweighted"] if suite.goal == "prediction" else suite.measures
    played = curves.filter(col("episodes") > 0)
    for table, names in (evaluations, ["score", *further]), (played, suite.measures):
        for name in names if len(table) else ():
            if name not in table.columns:
                refuse(runs, "lacks a column that its suite records")
            bad = ~pl.lit(table[name]).is_finite().fill_null(False)
            refuse(table.filter(bad), "has a score that is not finite at position {position}")


def _evaluated(positions: pl.DataFrame, which: str) -> pl.DataFrame:
    """The tasks that are evaluated after each position, by the suite's `evaluation.tasks`."""
    if which == "current":
        return positions
    firsts = positions.group_by("run_id", "task").agg(first=col("position").min())
    every = positions.drop("task").join(firsts, on="run_id")
    return (every if which == "all" else every.filter(col("first") <= col("position"))).drop(
        "first"
    )


def _miscounted(
    table: pl.DataFrame, expected: pl.DataFrame, index: str, count: int
) -> pl.DataFrame:
    """The keys that do not have exactly the rows 0 to `count` − 1, and those not expected."""
    found = table.group_by(expected.columns).agg(
        rows=pl.len(),
        distinct=col(index).n_unique(),
        inside=col(index).is_between(0, count - 1).sum(),
    )
    both = expected.with_columns(wanted=True).join(
        found, on=expected.columns, how="full", coalesce=True
    )
    right = col("wanted") & pl.all_horizontal(col("rows", "distinct", "inside") == count)
    return both.filter(~right.fill_null(False)).sort(expected.columns)
