import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import crlbench
from crlbench.scoring.contrasts import pairs_needed


def test_one_entry_against_all_agrees_with_holms_procedure(cli):
    words = "q-learning-reset", "--suite", "grid-control", "--plot", "forest.svg"
    found = json.loads(cli("compare", *words, "--format", "json"))["others"]
    board = crlbench.leaderboard("grid-control")
    ours, p = board.find("q-learning-reset").scores["lifetime_score"], {}
    for one in found:
        theirs = board.find(one["b"]).scores["lifetime_score"]
        assert one["difference"]["value"] == pytest.approx((ours - theirs).mean())
        p[one["b"]] = stats.ttest_rel(ours, theirs).pvalue
    assert len(p) == len(board.rows) - 1
    told = set()
    for i, name in enumerate(sorted(p, key=p.get)):
        if p[name] > 0.05 / (len(p) - i):
            break
        told.add(name)
    assert {one["b"] for one in found if one["better"]} == told and 0 < len(told) < len(p)
    for one in found:
        assert one["better"] in (None, "a" if one["difference"]["value"] > 0 else "b")
        assert not (one["better"] and one["more_runs"])
    assert all(name in Path("forest.svg").read_text() for name in p)
    text = repr(crlbench.compare(board, "q-learning-reset"))
    assert "cannot tell" in text and max(map(len, text.splitlines())) <= 80


def test_a_lower_error_is_better():
    board = crlbench.leaderboard("grid-prediction")
    worst = crlbench.compare(board, board.rows[0].label).contrasts.others[-1]
    assert worst.row is board.rows[-1] and worst.outcome == 1 and worst.difference.value < 0


@pytest.mark.parametrize(("effect", "level"), [(0.3, 0.05), (0.5, 0.005)])
def test_the_estimated_runs_give_the_promised_power(effect, level):
    seen = np.random.default_rng(0).normal(size=8)
    n = pairs_needed(effect + (seen - seen.mean()) / seen.std(ddof=1), level)
    samples = np.random.default_rng(1).normal(effect, 1, (5000, n))
    assert (stats.ttest_1samp(samples, 0, axis=1).pvalue < level).mean() == pytest.approx(0.8, 0.03)


def test_no_number_of_runs_tells_equals_apart_and_a_few_ties_need_a_few_more():
    assert pairs_needed(np.zeros(5), 0.05) == pairs_needed(np.array([-1.0, 1]), 0.05) == math.inf
    assert pairs_needed(np.ones(3), 0.05) == 6  # the first n with 2 × 0.5ⁿ under 0.05


def test_a_forest_plot_names_the_entries_that_it_leaves_out():
    crlbench.evaluate("ptq", "grid-control", seeds=[999], name="elsewhere")
    board = crlbench.leaderboard("grid-control")
    figure = crlbench.figure(board, "forest", highlight=["q-learning"])
    assert figure.caption.endswith("a shared run with a score: elsewhere.")
