"""`calibrate`: measure a suite's scoring constants from random play, Reset and `experts`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from polars import col

from ..core.errors import UsageError
from ..core.files import require_writable
from ..core.inputs import Inputs
from ..core.run import Run
from ..core.suite import Suite
from ..core.suite_files import load_suite
from ..jobs.dispatch import complete
from ..jobs.placement import Placement
from ..jobs.planning import make_entry
from ..jobs.reuse import settled
from ..results.tables import Results
from ..scoring.constants import (
    SUCCESS,
    Constants,
    TaskConstants,
    Term,
    constants_path,
    load_constants,
    save_constants,
)
from ..scoring.metrics import curve_means, own_scores, score_matrix

FIRST_SEED = 1001
FOLDER = ".calibration"


def calibrate(
    suite: str | Path | Suite,
    *,
    budget: str = "quick",
    visits: int = 10,
    device: str = "auto",
    out: str | Path = "results",
    quiet: bool = False,
    **placement: Any,
) -> Constants:
    """Run every sequence, on seeds enough for `visits` samples a task; save the constants."""
    suite, where = load_suite(suite), Placement(**placement, detach=False)
    if suite.kind == "prediction":
        raise UsageError(f"{suite.name} is scored against true values, and needs no constants.")
    if load_constants(suite, budget):
        raise UsageError(
            f"{suite.name} is already calibrated at {budget}, and new constants would change its "
            f"scores.\nTo measure them again, raise the version in {suite.path}."
        )
    if visits not in range(2, 1001):
        raise UsageError(f"--visits must be 2 to 1000, not {visits}.")
    require_writable(constants_path(suite).parent)
    sequences, counts = suite.sequences_at(budget), _seed_counts(suite, budget, visits)
    runs = []
    for agent, count in counts.items():
        entry = make_entry(agent, suite, budget, device=device, where=where)
        entry = settled(entry, Path(out) / FOLDER)
        runs += [Run(entry, k, FIRST_SEED + i) for i in range(count) for k in range(len(sequences))]
    results = complete(runs, Path(out) / FOLDER, where, quiet)
    specialist: Literal["reset", "experts"] = "experts" if "experts" in counts else "reset"
    agents = [results.where(col("agent") == name) for name in ("random", "reset", specialist)]
    groups = {task: tuple(suite.group_of(task)) for task in suite.tasks_at(budget)}
    measured = {group: measure(group, suite, *agents) for group in set(groups.values())}
    constants = Constants(
        suite_version=suite.version,
        suite_hash=suite.fingerprint(budget),
        seeds=[FIRST_SEED + i for i in range(max(counts.values()))],
        specialist=specialist,
        inputs={
            k: x
            for text in results.runs["inputs"]
            for k, x in Inputs.from_text(text).environment.items()
            if not k.startswith("value ")
        },
        tasks={task: measured[group] for task, group in groups.items()},
    )
    save_constants(suite, budget, constants)
    return constants


def _seed_counts(suite: Suite, budget: str, samples: int) -> dict[str, int]:
    """The agents to run, and on how many seeds."""
    sequences = suite.sequences_at(budget)

    def enough(lives: Iterable[Iterable[str]]) -> int:
        seen = [task for life in lives for task in life]
        fewest = min(sum(map(seen.count, suite.group_of(task))) for task in set(seen))
        return math.ceil(samples / fewest)

    # Reset gives a sample at every visit, and the end of life gives one for each task.
    by_visit, by_life = enough(sequences), enough(map(set, sequences))
    if suite.kind != "retention":
        return {"random": by_visit}
    # Where no task comes back, `experts` would only repeat what Reset does.
    if suite.score == "success" or all(len(set(tasks)) == len(tasks) for tasks in sequences):
        return {"reset": by_visit, "random": by_visit}
    return {"experts": by_life, "reset": by_visit, "random": by_life}


def measure(
    tasks: Sequence[str], suite: Suite, random: Results, reset: Results, specialist: Results
) -> TaskConstants:
    """The constants that these tasks share."""
    here = col("task").is_in(tasks)
    played = random.curves.filter(here, col("episodes") > 0)
    training_floor = None
    if len(played):
        training_floor = float(np.average(played["score"], weights=played["episodes"]))
    if not len(reset.runs):
        return TaskConstants(training_floor=training_floor)

    floored = dict.fromkeys(tasks, TaskConstants(training_floor=training_floor))
    curves = curve_means(reset, floored).filter(here)
    traced = training_floor is not None and not curves["auc"].has_nulls()
    if (
        suite.score == "success"
    ):  # only Reset's curve is measured: Continual World's formulas need no more
        auc, room = _mean(curves["auc"]) if traced else None, False
        if auc is not None:
            room = 1 - auc > max(2 * _error(curves["auc"]), (1 - (training_floor or 0)) / 10)
        measured = {"training_floor": training_floor, "auc_reset": auc, "visits": len(curves)}
        return SUCCESS.model_copy(update=measured | {"undefined": [] if room else ["transfer"]})

    # A run evaluates a task on the same seeds every time, so random play gives one sample a run.
    floors = score_matrix(random).filter(here, col("position") == col("first"))["score"]
    last_visit = col("position") == col("position").max().over("run_id", "task")
    final = own_scores(specialist).filter(here, last_visit)["own"]
    late = curve_means(specialist, floored).filter(here, last_visit)["late"]

    undefined: list[Term] = []
    if _mean(final) - _mean(floors) <= 2 * math.hypot(_error(final), _error(floors)):
        undefined.append("performance")
    spread = auc_reset = ceiling = None
    if suite.scored_as == "retention":
        spread = _deviation(score_matrix(reset).filter(here)["score"])
        if spread == 0:
            undefined.append("forgetting")
    if training_floor is None or not traced or late.has_nulls():
        undefined.append("transfer")
    else:
        auc_reset, ceiling = _mean(curves["auc"]), _mean(late)
        if specialist.runs["entry_id"][0] == reset.runs["entry_id"][0]:  # the same visits
            noise = _error(curves["late"] - curves["auc"])
        else:
            noise = math.hypot(_error(late), _error(curves["auc"]))
        if ceiling - auc_reset <= max(2 * noise, (ceiling - training_floor) / 10):
            undefined.append("transfer")
    return TaskConstants(
        floor=_mean(floors),
        training_floor=training_floor,
        reference=_mean(final),
        spread=spread,
        auc_reset=auc_reset,
        ceiling=ceiling,
        visits=len(curves),
        undefined=undefined,
    )


def _mean(values: pl.Series) -> float:
    return float(values.to_numpy().mean())


def _deviation(values: pl.Series) -> float:
    return float(values.to_numpy().std(ddof=1)) if values.n_unique() > 1 else 0.0


def _error(values: pl.Series) -> float:
    return _deviation(values) / math.sqrt(len(values))
