import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from crlbench import Results
from crlbench.scoring.constants import TaskConstants
from crlbench.scoring.metrics import LONG_GAP, filled_curves, score_runs

CONSTANTS = {
    "A": TaskConstants(floor=1, reference=11, spread=4, auc_reset=5, ceiling=9, training_floor=0.5),
    "B": TaskConstants(
        floor=2, reference=22, spread=10, auc_reset=16, ceiling=24, training_floor=3
    ),
}


def one_run(tasks, own, matrix, curves):
    """`matrix[k][g]` is S[k, g]. Each evaluation is two episodes, one either side of its mean."""
    scored = [(k, "before", tasks[k], score) for k, score in enumerate(own)]
    scored += [(k, "after", g, score) for k, row in enumerate(matrix) for g, score in row.items()]
    evaluations = [
        {"run_id": "r", "position": k, "task": g, "stage": stage, "score": float(score + side)}
        for k, stage, g, score in scored
        for side in (-1, 1)
    ]
    bins = [
        {"run_id": "r", "position": k, "task": tasks[k], "bin": b, "start": b, "end": b + 1}
        | {"score": None if score is None else float(score)}
        for k, curve in enumerate(curves)
        for b, score in enumerate(curve)
    ]
    runs = pl.DataFrame([{"run_id": "r", "sequence": 0, "seed": 1, "tasks": list(tasks)}])
    distances = pl.DataFrame(schema={"run_id": str, "position": int, "kind": str, "value": float})
    table = pl.DataFrame(bins, schema_overrides={"score": float})
    return Results(runs, table, pl.DataFrame(evaluations), distances, distances)


def scores(results, constants=CONSTANTS, kind="retention"):
    return score_runs(results, kind, constants).row(0, named=True)


WORKED = one_run(
    "ABA",
    own=(10, 30, 8),
    matrix=[{"A": 9, "B": 4}, {"A": 3, "B": 22}, {"A": 6, "B": 10}],
    curves=[(4, 6), (10, 14), (8, 8)],
)


def test_the_worked_example():
    found = scores(WORKED)
    assert found["average_performance"] == approx(0.45)
    assert found["forgetting"] == approx(1.16667, abs=1e-5)
    assert found["forward_transfer"] == approx(0.08333, abs=1e-5)
    assert (found["score:A"], found["score:B"]) == (6, 10)
    assert found["raw_forgetting"] == approx((4 + 20 + 2) / 3)


def test_the_further_scores():
    found = scores(WORKED)
    assert found["retention"] == approx((0.8 + (0.2 + 1.0) / 2 + 0.45) / 3)
    assert found["jumpstart"] == approx((0.1 + 0.2) / 2)
    assert found["consolidation_loss"] == approx((0.1 + 0.4 + 0.2) / 3)
    assert found["plasticity"] == approx((0.7 - 0.9) / 2)


@pytest.mark.parametrize(
    ("term", "key", "expected"),
    [
        ("performance", "average_performance", 0.5),
        ("forgetting", "forgetting", 0.75),
        ("transfer", "forward_transfer", 0.375),
    ],
)
def test_an_undefined_term_is_left_out(term, key, expected):
    constants = CONSTANTS | {"B": CONSTANTS["B"].model_copy(update={"undefined": [term]})}
    assert scores(WORKED, constants)[key] == approx(expected)


def test_without_constants_only_raw_scores_remain():
    found = scores(WORKED, {})
    assert found["average_performance"] is found["forward_transfer"] is found["forgetting"] is None
    assert found["score:B"] == 10


@pytest.mark.parametrize(
    ("curve", "filled"),
    [
        ("--7--9999-", [0.5, 0.5, 7, 7, 7, 9, 9, 9, 9, 9]),  # short gaps
        ("---7---9--", [7, 7, 7, 7, 9, 9, 9, 9, 9, 9]),  # long ones, which episodes end
        ("-----7----", [7] * 10),  # the last episode is cut, and is no longer than the first
        ("1234------", [1, 2, 3, 4, *[None] * 6]),
        ("----------", [None] * 10),
    ],
)
def test_how_gaps_are_filled(curve, filled):
    curve = [None if score == "-" else score for score in curve]
    run = one_run("AA", (0, 0), [], [curve, curve])
    assert filled_curves(run, CONSTANTS)["score"].to_list() == filled * 2


def test_a_long_gap_leaves_no_forward_transfer_unless_its_task_is_left_out():
    matrix = [{"A": 9, "B": 4}] * 2
    run = one_run("AB", (1, 1), matrix, [(6, 8), (None, 20)])
    found = scores(run)
    assert (found["forward_transfer"], found["unscored"]) == (None, LONG_GAP)
    assert found["average_performance"] == approx(0.45)
    without = CONSTANTS | {"B": CONSTANTS["B"].model_copy(update={"undefined": ["transfer"]})}
    assert scores(run, without)["forward_transfer"] == 0.5


def test_lifetime_scores():
    run = one_run("AB", (0, 0), [], [(1, 2, 3, 4, 5), (0, 2, 4, 6, 8)])
    found = scores(run, {}, "lifetime")
    assert (found["lifetime_score"], found["after_switch"], found["end_of_task"]) == (3.5, 0, 6.5)


def test_a_lifetime_score_is_absent_while_a_leading_bin_has_no_floor():
    run = one_run("AB", (0, 0), [], [(1, 2, 2, 2, 3), (None, 2, 2, 2, 1)])
    assert scores(run, {}, "lifetime")["lifetime_score"] is None
    assert scores(run, CONSTANTS, "lifetime")["lifetime_score"] == 2


@given(st.text("AB", min_size=2, max_size=8), st.integers(0, 1000))
def test_scores_match_the_formulas_written_as_loops(tasks, seed):
    rng, n, c = np.random.default_rng(seed), len(tasks), CONSTANTS
    own, curves = rng.normal(10, 5, n), rng.normal(10, 5, (n, 4))
    matrix = [{g: rng.normal(10, 5) for g in sorted(set(tasks))} for _ in tasks]
    found = scores(one_run(tasks, own, matrix, curves))

    def scaled(score, g):
        return (score - c[g].floor) / (c[g].reference - c[g].floor)

    over_time = [np.mean([scaled(matrix[k][g], g) for g in set(tasks[: k + 1])]) for k in range(n)]
    visits = list(enumerate(tasks))
    learned = [scaled(own[i], g) for i, g in visits]
    expected = {
        "average_performance": over_time[-1],
        "retention": over_time,
        "forgetting": [(own[i] - matrix[-1][g]) / c[g].spread for i, g in visits],
        "forward_transfer": [
            (curves[i].mean() - c[g].auc_reset) / (c[g].ceiling - c[g].auc_reset) for i, g in visits
        ],
        "jumpstart": [scaled(matrix[i - 1][g], g) for i, g in visits[1:]],
        "consolidation_loss": [learned[i] - scaled(matrix[i][g], g) for i, g in visits],
        "plasticity": np.polyfit(range(n), learned, 1)[0],
    }
    assert {key: found[key] for key in expected} == approx(
        {k: np.mean(v) for k, v in expected.items()}
    )
