"""The PT family through the real loop: it learns, refuses, and says when it diverges."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from crlbench import Spec, Step, UsageError, load_suite
from crlbench.agents.pt.prediction import TD
from crlbench.core.run import Run
from crlbench.jobs.planning import make_entry
from crlbench.training.loop import Life


def live(agent, suite, tasks=None, budget="quick", **settings):
    suite = load_suite(suite)
    suite = suite.model_copy(update={"sequences": [suite.sequences[0][:tasks]]})
    entry = make_entry(agent, suite, budget, settings)
    life = Life(Run(entry, 0, 1), entry.code.load())
    while not life.finished:
        life.advance(60)
    return life


def curves(life):
    """[position, bin]."""
    scores = [row["score"] for row in life.recorder.tables["curves"]]
    return np.array(scores, float).reshape(life.position, -1)


@pytest.mark.parametrize("view", ["", "-linear", "-fourier"])
@pytest.mark.parametrize("agent", ["td", "td-reset", "pt-td"])
def test_prediction_agents_learn_each_task(agent, view):
    errors = curves(live(agent, f"grid-prediction{view}", 2))
    assert (errors[:, 0] > 0.15).all() and errors[:, -10:].mean() < errors[:, 0].mean() / 2


def test_td_learns_the_continuous_grid():
    errors = curves(live("td", "grid-prediction-continuous", 1, "paper"))
    assert errors[0, -1] < 0.75 * errors[0, 0]


def test_successor_features_learn():
    errors = curves(live("td-sf", "successor", 1, "paper"))
    assert errors[0, -1] < 0.75 * errors[0, 0]


def test_the_permanent_part_lowers_the_error_after_a_switch():
    full, ablated = (
        curves(live("pt-td", "grid-prediction", permanent_rate=rate)) for rate in (0.01, 0)
    )
    assert full[4:, 0].mean() < 0.75 * ablated[4:, 0].mean()


@pytest.mark.parametrize(
    ("split", "reset", "suite"),
    [
        ("pt-td", "td-reset", "grid-prediction-linear"),
        ("ptq", "q-learning-reset", "chain"),
        ("pt-sf", "td-sf-reset", "successor"),
    ],
)
def test_without_its_permanent_part_pt_is_the_reset_baseline(split, reset, suite):
    ablated = live(split, suite, 3, "smoke", learning_rate=0.2, permanent_rate=0)
    assert np.array_equal(
        curves(ablated), curves(live(reset, suite, 3, "smoke", learning_rate=0.2))
    )


@pytest.mark.parametrize(("suite", "good"), [("grid-control", 0.4), ("chain", 0.8)])
@pytest.mark.parametrize(
    ("agent", "settings"),
    [("q-learning", {}), ("ptq", {}), ("ptq", {"period": 10, "period_unit": "episodes"})],
)
def test_control_agents_follow_the_reward(agent, settings, suite, good):
    assert curves(live(agent, suite, **settings))[1:, -3:].mean() > good


def test_a_period_means_that_it_is_told_nothing():
    suite = load_suite("grid-control")
    assert make_entry("ptq", suite, "quick").needs == "boundaries"
    assert make_entry("ptq", suite, "quick", {"period": 500}).needs == "nothing"
    life = live("ptq", suite, 2, period=10**9)
    assert not life.agent.learner.permanent.weights.any()


def test_separate_features_give_each_part_its_own():
    life = live("ptq", "chain", 2, permanent_features=[0, 1, 2], transient_features=[3])
    policy = life.agent.policy(None)  # after consolidation, so P alone
    lit, dark = policy.action_values(np.array([[0.5, 1, 0.5, 1], [0.5, 1, 0.5, 0]]))
    assert life.agent.parameter_count == 8
    assert lit.tolist() == dark.tolist() and lit.max() > 0.5


@pytest.mark.parametrize("agent", ["q-learning", "ptq"])
def test_it_solves_a_users_frozen_lake(agent, tmp_path):
    path = tmp_path / "lake.toml"
    path.write_text(
        'name = "lake"\nversion = 1\nsequences = [["dry"]]\nevaluation = { episodes = 2 }\n'
        'tasks.dry = { env = "FrozenLake-v1", kwargs = { is_slippery = false } }\n'
        "budgets.quick = { steps_per_task = 5000 }\n"
    )
    rows = live(agent, path).recorder.tables["evaluations"]
    assert [row["score"] for row in rows if row["stage"] == "before"] == [1, 1]


@pytest.mark.parametrize("shape", [(), (3,), (2, 2, 2)])
def test_the_default_step_size_suits_large_features(shape):
    agent = TD(Spec(spaces.Box(0, 100, shape), spaces.Discrete(1)))
    seen, yes = np.full((1, *shape), 100, np.float32), np.array([True])
    for _ in range(100):
        agent.observe(Step(seen, np.array([0]), np.array([1e9]), seen, yes, ~yes))
    assert agent.policy(None).values(seen) == pytest.approx([1e9], rel=1e-3)


@pytest.mark.parametrize(
    ("agent", "suite", "setting", "value"),
    [
        ("td", "grid-prediction-linear", "learning_rate", 3),
        ("q-learning", "chain", "learning_rate", 50),
        ("td-sf", "successor", "learning_rate", 9),
        ("pt-td", "grid-prediction", "permanent_rate", 7),
        ("pt-td", "grid-prediction-fourier", "permanent_rate", 40),
        ("pt-td", "dopamine", "permanent_rate", 30),
    ],
)
def test_divergence_names_the_step_size(agent, suite, setting, value):
    with pytest.raises(FloatingPointError, match=f"lower {setting}={value}\\."):
        live(agent, suite, **{setting: value})


@pytest.mark.parametrize(
    ("agent", "suite", "settings", "message"),
    [
        ("td", "chain", {}, "Agents that fit: .*ptq"),
        ("ptq", "grid-prediction", {}, "Agents that fit: .*pt-td"),
        ("pt-sf", "grid-prediction", {}, "runs on successor"),
        ("ptq", "chain", {"permanent_features": [4]}, "indices from 0 to 3"),
        ("ptq", "chain", {"transient_features": []}, "indices from 0 to 3"),
        ("ptq", "grid-control", {"permanent_features": [0]}, "need observations that are vectors"),
        ("pt-sf", "successor", {"transient_features": [0]}, "cannot choose features"),
        ("ptq", "chain", {"period_unit": "tasks"}, "'steps' or 'episodes'"),
    ],
)
def test_refusals(agent, suite, settings, message):
    with pytest.raises(UsageError, match=message):
        make_entry(agent, load_suite(suite), "quick", settings)


def test_tabular_and_linear_runs_import_nothing_heavy(tmp_path):
    script = """
import sys, crlbench
for pair in "pt-td dopamine", "ptq chain", "pt-sf successor", "td grid-prediction-continuous":
    crlbench.evaluate(*pair.split(), budget="smoke", quiet=True)
assert not {"torch", "numba", "minigrid"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
