"""Suites in which a good agent's episodes outlast a bin, or a whole task."""

import gymnasium as gym
import numpy as np
import pytest
from toys import Fixed, write_suite

import crlbench
from crlbench.commands.calibrate import measure
from crlbench.scoring.metrics import LONG_GAP


class Balance(gym.Env):
    """Pays 1 a step, until action 0 drops the pole."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, action == 0, False, {}


gym.register("Balance-v0", Balance)


class Lasting(Fixed):
    """Drops the pole every so many steps, but no more after step `masters`."""

    def __init__(self, spec, every=1000, masters=1000):
        self.every, self.masters, self.steps = every, masters, 0

    def act(self, observations):
        drops = (self.steps + 1) % self.every == 0 and self.steps < self.masters
        return np.full(len(observations), int(not drops))

    def observe(self, step):
        self.steps += 1


def balance(kind="lifetime"):
    tasks = {"a": {"env": f"{__name__}:Balance-v0"}}
    rules = {"episodes": int(kind == "retention"), "max_steps": 10}
    options = {"sequences": [["a"]], "tasks": tasks, "evaluation": rules, "bins": 10}
    return write_suite("balance", 100, seeds=[1, 2], kind=kind, **options)


def test_the_longer_an_agent_lasts_the_higher_it_ranks():
    suite = balance()
    crlbench.calibrate(suite, visits=2)
    for every in 5, 20, 60, 95:
        crlbench.evaluate(Lasting, suite, full=True, name=str(every), settings={"every": every})
    board = crlbench.leaderboard(suite)
    assert [row.label for row in board.rows] == ["95", "60", "20", "5"]
    assert [row.mean("lifetime_score") for row in board.rows[:2]] == [95, 60]


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("masters", [0, 30])
def test_an_agent_that_stops_failing_has_no_score_and_is_told_why(masters, calibrated):
    suite = balance()
    if calibrated:
        crlbench.calibrate(suite, visits=2)
    settings = {"every": 2, "masters": masters}
    crlbench.evaluate(Lasting, suite, full=True, settings=settings, name="master")
    crlbench.evaluate("random", suite, full=True)
    board = crlbench.leaderboard(suite)
    assert [(row.label, row.rank) for row in board.rows] == [("random", None), ("master", None)]
    assert board.find("master").estimate("lifetime_score") is None
    said = f"Lifetime score is undefined for master: in some run, {LONG_GAP}."
    assert board.notes == [said] == [crlbench.compare(board, "random", "master").verdict]
    assert "has no score" in crlbench.plot(board)


def test_tune_does_not_rank_a_setting_that_never_fails():
    tuned = crlbench.tune(Lasting, balance(), grid={"every": [2, 5, 1000]}, repeats=1)
    assert [trial.undefined for trial in tuned.trials] == [None, None, LONG_GAP]
    assert "could be the best" in " ".join(repr(tuned).split())
    with pytest.raises(crlbench.RunError, match=LONG_GAP):
        crlbench.tune(Lasting, balance(), grid={"every": [1000]}, repeats=1)


def test_calibration_leaves_transfer_undefined_if_resets_own_curve_has_a_long_gap():
    suite = balance("retention")
    random = crlbench.evaluate("random", suite, full=True)
    steady = crlbench.evaluate(Lasting, suite, full=True)
    for score in "success", "return":
        scored = crlbench.load_suite(suite).model_copy(update={"score": score})
        found = measure(["a"], scored, random, steady, steady)
        assert found.auc_reset is None and "transfer" in found.undefined
