"""The scores of each run, as pure functions of its stored tables and the suite's constants.

A run has positions i, with task g(i). own_i is its score on g(i) before `end_task`, S[k, g] its
score on task g after position k, and c_i(b) its training score in bin b of position i.
"""

from collections.abc import Mapping

import polars as pl
from polars import col

from ..core.suite import Suite
from ..results.tables import Results
from .catalogue import DISTANCES, final_key
from .constants import TaskConstants, Term

TaskTable = Mapping[str, TaskConstants]
VISIT = ["run_id", "position"]

# Why a run's training curve gives no score.
LONG_GAP = "no training episode ended for over a fifth of a task"
NO_FLOOR = "a task began with an empty bin, and random play's score on it is not known"
FROM_CURVES = (
    "lifetime_score", "lifetime_error", "after_switch", "end_of_task", "forward_transfer",
    "auc_gain", "crafter_score", "rate:",
)  # fmt: skip


def why_undefined(scores: pl.DataFrame, key: str) -> str | None:
    """Why these runs have no joint score, if some run's own episodes are the cause.

    Leaving such a run out would favour some agents. Any other null is a score that the run's
    sequence lacks for every agent alike, and is skipped.
    """
    if not key.startswith(FROM_CURVES) or key not in scores or not scores[key].has_nulls():
        return None
    reasons = set(scores.filter(col(key).is_null())["unscored"])
    return next((reason for reason in (LONG_GAP, NO_FLOOR) if reason in reasons), None)


def score_measures(results: Results, suite: Suite) -> pl.DataFrame:
    """One row a run, with the scores of `catalogue.measure_metrics`."""
    scores = results.runs.select("run_id")
    if suite.scored_as == "plasticity" and suite.groups:
        means = {
            f"group:{name}": _mean(col("own").filter(col("task").is_in(tasks)))
            for name, tasks in suite.groups.items()
        }
        by_run = own_scores(results).group_by("run_id").agg(**means)
        scores = scores.join(by_run, on="run_id", how="left")
    if suite.score == "success" and suite.scored_as == "retention":
        final = score_matrix(results, column="return").filter(col("position") == col("last"))
        scores = scores.join(_by_task(final, "return:"), on="run_id", how="left")
    if suite.achievements:
        played = results.curves.filter(col("episodes") > 0)
        rates = {
            f"rate:{name}": 100
            * _sum(pl.selectors.by_name(name) * col("episodes"))
            / col("episodes").sum()
            for name in suite.achievements
        }
        # Hafner's score: exp(mean ln(1 + rate)) − 1, from rates over all of a run's episodes.
        score = pl.mean_horizontal(pl.selectors.by_name(*rates).log1p()).exp() - 1
        by_run = played.group_by("run_id").agg(**rates).with_columns(crafter_score=score)
        scores = scores.join(by_run, on="run_id", how="left")
    return scores


def _by_task(final: pl.DataFrame, prefix: str) -> pl.DataFrame:
    return final.group_by("run_id").agg(
        col("score").filter(col("task") == task).first().alias(prefix + task)
        for task in final["task"].unique()
    )


def visits(results: Results) -> pl.DataFrame:
    """g(i), for each run and position."""
    tasks = results.runs.select("run_id", task="tasks", last=col("tasks").list.len().cast(int) - 1)
    return tasks.with_columns(position=pl.int_ranges(col("last") + 1)).explode("task", "position")


def score_matrix(results: Results, stage: str = "after", column: str = "score") -> pl.DataFrame:
    """S[k, g], with `first` and `last`: the task's first position, and the run's last."""
    rows = results.evaluations.filter(col("stage") == stage)
    means = rows.group_by(*VISIT, "task", maintain_order=True).agg(score=_mean(col(column)))
    spans = (
        visits(results)
        .group_by("run_id", "task")
        .agg(first=col("position").min(), last=col("last").max())
    )
    return means.join(spans, on=["run_id", "task"], maintain_order="left")


def own_scores(results: Results) -> pl.DataFrame:
    before = score_matrix(results, "before").select(*VISIT, "task", own="score")
    return visits(results).join(before, on=[*VISIT, "task"], maintain_order="left")


def filled_curves(results: Results, constants: TaskTable) -> pl.DataFrame:
    """c_i(b), with the gaps filled: the stretches of bins in which no episode ended.

    A short gap repeats the bin before it or, at a task's start, takes random play's score. One of
    over a fifth of the task is a `long_gap`, and takes the score of the episodes that end it. If
    none does, and no finished episode was as long, its score is unknown, and stays null.
    """
    curves = results.curves.sort(*VISIT, "bin").with_columns(bins=pl.len().over(VISIT))
    if not curves["score"].has_nulls():
        return curves.with_columns(long_gap=False)
    score, width = col("score"), col("end") - col("start")
    curves = curves.with_columns(
        stretch=score.is_null().rle_id(),
        before=score.forward_fill().over(VISIT),
        after=score.backward_fill().over(VISIT),
    )
    curves = curves.with_columns(gap=(width * score.is_null()).sum().over(*VISIT, "stretch"))
    long_gap = 5 * col("gap") > width.sum().over(VISIT)
    longest_ended = (col("gap") * col("after").is_not_null()).max().over(VISIT)
    filled = (
        pl.when(~long_gap)
        .then(col("before").fill_null(_constant(constants, "training_floor")))
        .when(col("after").is_not_null())
        .then("after")
        .when(col("gap") <= longest_ended)
        .then("before")
    )
    return curves.with_columns(score=filled, long_gap=long_gap).drop(
        "stretch", "before", "after", "gap"
    )


def curve_means(results: Results, constants: TaskTable) -> pl.DataFrame:
    """For each visit, the mean of c over all of it, its first bin, and its last fifth.

    `auc` is `mean` where there is no long gap, which would hide how quickly the task was learned.
    """
    width, late = col("end") - col("start"), col("bin") >= col("bins") * 4 // 5
    whole = col("score").null_count() == 0
    return (
        filled_curves(results, constants)
        .group_by(*VISIT, "task", maintain_order=True)
        .agg(
            mean=pl.when(whole).then(_sum(col("score") * width) / width.sum()),
            early=col("score").first(),
            late=_mean_of_all(col("score").filter(late)),
            long_gap=col("long_gap").any(),
            unknown=(col("long_gap") & col("score").is_null()).any(),
        )
        .with_columns(auc=pl.when(~col("long_gap")).then("mean"))
    )


def _performance_over_time(matrix: pl.DataFrame, constants: TaskTable) -> pl.DataFrame:
    """The average performance after each position, over the tasks seen by then."""
    seen = matrix.filter(col("first") <= col("position"))
    performance = _mean(normalised(col("score"), constants))
    return seen.group_by(*VISIT, "last", maintain_order=True).agg(score=performance)


def normalised(score: pl.Expr, constants: TaskTable) -> pl.Expr:
    """(score − floor) / (reference − floor): 0 is random play, and 1 a specialist."""
    floor = _constant(constants, "floor", "performance")
    return (score - floor) / (_constant(constants, "reference") - floor)


def can_normalise(constants: TaskTable) -> bool:
    """Whether any task has the constants that `normalised` needs."""
    known = constants.values()
    return any(c.reference is not None and "performance" not in c.undefined for c in known)


def normalised_training(score: pl.Expr, constants: TaskTable) -> pl.Expr:
    """For plots: 0 is random play's training score, and 1 is a specialist's final one."""
    floor = _constant(constants, "training_floor")
    return (score - floor) / (_constant(constants, "ceiling") - floor)


def score_runs(results: Results, kind: str, constants: TaskTable) -> pl.DataFrame:
    """One row a run, and one column a score. A score that is undefined is null.

    `kind` is the suite's `scored_as`. `unscored` says why a score is null, where the run's training
    curve is the cause. A distance is null where the policy cannot supply it, and NaN where the
    policy's outputs were not numbers.
    """
    scorers = {
        "retention": _retention,
        "plasticity": _plasticity,
        "lifetime": _lifetime,
        "prediction": _prediction,
    }
    parts = scorers[kind](results, constants)
    # cf_tv is finite for any two distributions. Without it, the KL beside it means nothing either.
    value = col("value").fill_null(float("nan"))
    broken = ((col("kind") == "cf_tv") & value.is_nan()).any().over(VISIT)
    value = pl.when(broken & (col("kind") == "cf_kl")).then(float("nan")).otherwise(value)
    by_run = results.distances.with_columns(value=value).group_by("run_id")
    distances = by_run.agg(
        _mean(col("value").filter(col("kind") == metric.key)).alias(metric.key)
        for metric in DISTANCES
    )
    scores = results.runs.select("run_id", "sequence", "seed")
    for part in (*parts, distances):
        scores = scores.join(part, on="run_id", how="left", maintain_order="left")
    return scores


def _learning(results: Results, matrix: pl.DataFrame, constants: TaskTable) -> pl.DataFrame:
    """For each visit, how well and how quickly its task was learned."""
    auc_reset = _constant(constants, "auc_reset", "transfer")
    return (
        own_scores(results)
        .join(matrix.select(*VISIT, "task", after="score"), on=[*VISIT, "task"])
        .join(curve_means(results, constants), on=[*VISIT, "task"])
        .with_columns(
            counted=auc_reset.is_not_null(),
            gain=col("auc") - _constant(constants, "auc_reset"),
            measured=_constant(constants, "auc_reset").is_not_null(),
            transfer=(col("auc") - auc_reset) / (_constant(constants, "ceiling") - auc_reset),
            learned=normalised(col("own"), constants),
            consolidated=normalised(col("after"), constants),
        )
    )


def _learning_scores() -> dict[str, pl.Expr]:
    """Of one run's rows of `_learning`."""
    return {
        "forward_transfer": _mean_of_all(col("transfer").filter("counted")),
        "auc_gain": _mean_of_all(col("gain").filter("measured")),
        "unscored": _reason(col("long_gap") & col("measured"), col("auc").filter("measured")),
        "consolidation_loss": _mean(col("learned") - col("consolidated")),
    }


def _retention(results: Results, constants: TaskTable) -> list[pl.DataFrame]:
    matrix = score_matrix(results)
    final = matrix.filter(col("position") == col("last"))
    arrivals = matrix.select("run_id", "task", col("position") + 1, on_arrival="score")
    terms = (
        _learning(results, matrix, constants)
        .join(final.select("run_id", "task", final="score"), on=["run_id", "task"])
        .join(arrivals, on=[*VISIT, "task"], how="left")
        .sort(VISIT)
        .with_columns(
            lost=(col("own") - col("final")) / _constant(constants, "spread", "forgetting"),
            jump=normalised(col("on_arrival"), constants),
        )
    )
    position = col("position").filter(col("learned").is_not_null()).cast(float)
    centred = position - position.mean()
    slope = _sum(centred * col("learned").drop_nulls()) / _sum(centred**2)
    # Only the first task has no score on arrival, unless tasks are not evaluated until seen.
    foreseen = col("on_arrival").null_count() == 1
    return [
        _performance_over_time(matrix, constants)
        .group_by("run_id")
        .agg(
            average_performance=col("score").filter(col("position") == col("last")).first(),
            retention=_mean(col("score")),
        ),
        terms.group_by("run_id").agg(
            **_learning_scores(),
            forgetting=_mean(col("lost")),
            jumpstart=pl.when(foreseen).then(_mean(col("jump"))),
            plasticity=slope.fill_nan(None),
            raw_forgetting=_mean(col("own") - col("final")),
        ),
        _by_task(final, final_key("")),
    ]


def _plasticity(results: Results, constants: TaskTable) -> list[pl.DataFrame]:
    """The early tasks are the first fifth of the positions, rounded up, and the late the last."""
    fifth = col("last") // 5 + 1
    early, late = col("position") < fifth, col("position") > col("last") - fifth
    terms = _learning(results, score_matrix(results), constants).sort(VISIT)
    by_run = terms.group_by("run_id").agg(
        **_learning_scores(),
        life_performance=_mean(col("learned")),
        early_tasks=_mean(col("learned").filter(early)),
        late_tasks=_mean(col("learned").filter(late)),
        raw_life=_mean(col("own")),
        raw_early=_mean(col("own").filter(early)),
        raw_late=_mean(col("own").filter(late)),
    )
    return [by_run.with_columns(late_minus_early=col("late_tasks") - col("early_tasks"))]


def _lifetime(
    results: Results, constants: TaskTable, name: str = "lifetime_score"
) -> list[pl.DataFrame]:
    by_run = curve_means(results, constants).group_by("run_id")
    return [
        by_run.agg(
            _mean_of_all(col("mean")).alias(name),
            after_switch=_mean_of_all(col("early").filter(col("position") > 0)),
            end_of_task=_mean_of_all(col("late")),
            unscored=_reason(col("unknown"), col("mean")),
        )
    ]


def _reason(long_gap: pl.Expr, means: pl.Expr) -> pl.Expr:
    return (
        pl.when(long_gap.any())
        .then(pl.lit(LONG_GAP))
        .when(means.null_count() > 0)
        .then(pl.lit(NO_FLOOR))
    )


def _prediction(results: Results, constants: TaskTable) -> list[pl.DataFrame]:
    parts = _lifetime(results, constants, "lifetime_error")
    current = visits(results).select(*VISIT, "task")
    for name, stage in ("other_tasks", "after"), ("other_tasks_before", "before"):
        errors = score_matrix(results, stage, "unweighted")
        others = errors.join(current, on=[*VISIT, "task"], how="anti", maintain_order="left")
        parts.append(others.group_by("run_id").agg(_mean(col("score")).alias(name)))
    return parts


def _constant(constants: TaskTable, name: str, term: Term | None = None) -> pl.Expr:
    """Each row's constant. It is null where the term is undefined, and means skip nulls."""
    values = {task: getattr(c, name) for task, c in constants.items() if term not in c.undefined}
    known = {task: value for task, value in values.items() if value is not None}
    if not known:
        return pl.lit(None, pl.Float64)
    return col("task").replace_strict(known, default=None, return_dtype=pl.Float64)


def _sum(values: pl.Expr) -> pl.Expr:
    """Summed a run at a time, so that not even rounding depends on the other runs in the table."""
    return values.implode().list.sum()


def _mean(values: pl.Expr) -> pl.Expr:
    return values.implode().list.mean()


def _mean_of_all(values: pl.Expr) -> pl.Expr:
    return pl.when(values.null_count() == 0).then(_mean(values))
