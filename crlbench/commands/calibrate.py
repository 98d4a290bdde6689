"""`calibrate`: measure a suite's scoring constants from random play and from Reset."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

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
    """Run every sequence, on seeds enough to visit each task `visits` times; save the constants."""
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
    sequences = suite.sequences_at(budget)
    counts = Counter(task for sequence in sequences for task in sequence)
    seeds = [FIRST_SEED + i for i in range(math.ceil(visits / min(counts.values())))]
    agents = ["reset", "random"] if suite.kind == "retention" else ["random"]
    entries = [make_entry(one, suite, budget, device=device, where=where) for one in agents]
    entries = [settled(entry, Path(out) / FOLDER) for entry in entries]
    grid = [(sequence, seed) for seed in seeds for sequence in range(len(sequences))]
    runs = [Run(entry, *pair) for entry in entries for pair in grid]
    results = complete(runs, Path(out) / FOLDER, where, quiet)
    random, reset = (results.where(col("agent") == name) for name in ("random", "reset"))
    constants = Constants(
        suite_version=suite.version,
        suite_hash=suite.fingerprint(budget),
        seeds=seeds,
        inputs={
            k: x
            for text in results.runs["inputs"]
            for k, x in Inputs.from_text(text).environment.items()
            if not k.startswith("value ")
        },
        tasks={task: measure(task, random, reset, suite.score == "success") for task in counts},
    )
    save_constants(suite, budget, constants)
    return constants


def measure(task: str, random: Results, reset: Results, success: bool = False) -> TaskConstants:
    here = col("task") == task
    played = random.curves.filter(here, col("episodes") > 0)
    training_floor = None
    if len(played):
        training_floor = float(np.average(played["score"], weights=played["episodes"]))
    if not len(reset.runs):
        return TaskConstants(training_floor=training_floor)

    curves = curve_means(reset, {task: TaskConstants(training_floor=training_floor)}).filter(here)
    traced = training_floor is not None and not curves["auc"].has_nulls()
    if success:  # only Reset's curve is measured: Continual World's formulas need no more
        auc, room = _mean(curves["auc"]) if traced else None, False
        if auc is not None:
            room = 1 - auc > max(2 * _error(curves["auc"]), (1 - (training_floor or 0)) / 10)
        measured = {"training_floor": training_floor, "auc_reset": auc, "visits": len(curves)}
        return SUCCESS.model_copy(update=measured | {"undefined": [] if room else ["transfer"]})

    # A run evaluates a task on the same seeds every time, so random play gives one sample a run.
    floors = score_matrix(random).filter(here, col("position") == 0)["score"]
    own = own_scores(reset).filter(here)["own"]
    spread = _deviation(score_matrix(reset).filter(here)["score"])

    undefined: list[Term] = []
    if _mean(own) - _mean(floors) <= 2 * math.hypot(_error(own), _error(floors)):
        undefined.append("performance")
    if spread == 0:
        undefined.append("forgetting")
    auc_reset = ceiling = None
    if training_floor is None or not traced:
        undefined.append("transfer")
    else:
        auc_reset, ceiling = _mean(curves["auc"]), _mean(curves["late"])
        noise = 2 * _error(curves["late"] - curves["auc"])
        if ceiling - auc_reset <= max(noise, (ceiling - training_floor) / 10):
            undefined.append("transfer")
    return TaskConstants(
        floor=_mean(floors),
        training_floor=training_floor,
        reference=_mean(own),
        spread=spread,
        auc_reset=auc_reset,
        ceiling=ceiling,
        visits=len(own),
        undefined=undefined,
    )


def _mean(values: pl.Series) -> float:
    return float(values.to_numpy().mean())


def _deviation(values: pl.Series) -> float:
    return float(values.to_numpy().std(ddof=1)) if values.n_unique() > 1 else 0.0


def _error(values: pl.Series) -> float:
    return _deviation(values) / math.sqrt(len(values))
