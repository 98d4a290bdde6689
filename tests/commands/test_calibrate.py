from pathlib import Path

import numpy as np
import pytest
from polars import col
from pytest import approx
from toys import Fixed, give_constants, write_suite

import crlbench
from crlbench.commands.calibrate import measure


def test_the_constants_are_what_the_raw_runs_give():
    path = write_suite(steps=200, noise=0.3, bins=10, sequences=[["a", "b"], ["b", "a"]])
    constants = crlbench.calibrate(path, visits=4).tasks["a"]
    runs = crlbench.load_results("results/.calibration")
    assert set(runs.runs["seed"]) == {1001, 1002}
    random, reset = (runs.where(col("agent") == name) for name in ("random", "reset"))
    played, curves = reset.evaluations.filter(task="a"), reset.curves.filter(task="a")
    matrix = played.filter(stage="after")["score"].to_numpy().reshape(-1, 3).mean(1)
    assert constants.model_dump(exclude={"undefined"}) == approx(
        {
            "floor": random.evaluations.filter(task="a", stage="after")["score"].mean(),
            "training_floor": random.curves.filter(task="a")["score"].mean(),
            "reference": played.filter(stage="before")["score"].mean(),
            "spread": np.std(matrix, ddof=1),
            "auc_reset": curves["score"].mean(),
            "ceiling": curves.filter(col("bin") >= 8)["score"].mean(),
            "visits": 4,
        }
    )
    crlbench.evaluate(Fixed, path)
    board = crlbench.leaderboard(path)
    assert [row.label for row in board.rows] == ["Fixed"]
    assert "calibrate" not in board.render()


def test_where_a_task_comes_back_experts_give_the_reference_and_the_ceiling():
    path = write_suite(steps=60, noise=0.3, sequences=[["a", "b", "a"], ["b", "a", "a"]])
    constants = crlbench.calibrate(path, visits=4)
    runs = crlbench.load_results("results/.calibration")
    assert constants.specialist == "experts" and len(runs.runs.filter(agent="experts")) == 4
    experts, reset = (runs.where(col("agent") == name) for name in ("experts", "reset"))
    found = constants.tasks["a"]
    assert [found.reference, found.ceiling, found.auc_reset] == approx(
        [
            experts.evaluations.filter(task="a", position=2, stage="after")["score"].mean(),
            experts.curves.filter(task="a", position=2, bin=4)["score"].mean(),
            reset.curves.filter(task="a")["score"].mean(),
        ]
    )
    # The constants can be measured again from the runs that are there.
    stamps = {file: Path(file).stat().st_mtime_ns for file in runs.runs["file"]}
    Path("levers.constants.json").unlink()
    assert crlbench.calibrate(path, visits=4) == constants
    assert stamps == {file: Path(file).stat().st_mtime_ns for file in stamps}


class Switching(Fixed):
    """Pulls lever 1, which pays what random play does, until it finds lever 2."""

    def __init__(self, spec, after=0):
        self.lever, self.steps, self.after = 1, 0, after

    def observe(self, step):
        self.steps += 1
        self.lever += self.steps == self.after


@pytest.mark.parametrize(
    ("after", "undefined"),
    [
        (0, ["performance", "forgetting", "transfer"]),
        (4, ["forgetting", "transfer"]),  # under a tenth of the way is left to gain
        (40, ["forgetting"]),
    ],
)
def test_a_denominator_too_small_to_trust_is_undefined(after, undefined):
    path = write_suite(steps=100, sequences=[["a"]], seeds=range(10))
    learner = crlbench.evaluate(Switching, path, full=True, settings={"after": after})
    random = crlbench.evaluate("random", path, full=True)
    assert (
        measure(["a"], crlbench.load_suite(path), random, learner, learner).undefined == undefined
    )


def test_constants_are_frozen_until_the_suite_changes():
    path = give_constants(write_suite())
    with pytest.raises(crlbench.UsageError, match="already calibrated"):
        crlbench.calibrate(path)
    assert crlbench.leaderboard(path).constants
    assert not crlbench.leaderboard(write_suite(steps=41)).constants
