import json
import shlex

import numpy as np
import pytest
from toys import Fixed, give_constants, write_suite

import crlbench


class Dial(Fixed):
    """Pulls the best lever with a chance that peaks at x = 0.1."""

    needs = "task-id"

    def __init__(self, spec, x=1.0):
        self.chance = np.exp(-(np.log10(x / 0.1) ** 2))

    def act(self, observations):
        return np.zeros(1, int)

    def policy(self, task):
        best, worst = [(2, 0), (0, 2)][task]
        return lambda seen, rng: np.where(rng.random(len(seen)) < self.chance, best, worst)


def test_a_grid_ranks_settings_on_seeds_of_its_own(cli):
    suite = give_constants(write_suite())
    out = cli("tune", "--agent", "toys:Fixed", "--suite", suite, "--grid", "lever=0,1,2,7")
    rows = [line.split()[:2] for line in out.splitlines() if line.startswith("lever=")]
    assert rows == [
        ["lever=1", "0.250"], ["lever=2", "0.250"], ["lever=0", "0.000"], ["lever=7", "failed"],
    ]  # fmt: skip
    assert set(crlbench.load_results("results/.tuning").runs["seed"]) == {2001, 2002, 2003}
    assert not crlbench.leaderboard(suite).rows

    cli(*shlex.split(out.splitlines()[-1])[1:])
    (entry,) = json.loads(cli("leaderboard", "--suite", suite, "--format", "json"))
    assert (entry["runs"], entry["settings"]) == (6, {"lever": 1})
    assert entry["tuning"] == {"trials": 4, "runs": 12, "steps": 9 * 120}


def test_only_the_first_part_of_a_life():
    found = crlbench.tune(Fixed, write_suite(), grid={"lever": [0, 1, 2]}, first=1 / 3, repeats=1)
    assert found.best == {"lever": 2}  # the best for task a alone
    assert set(crlbench.load_results("results/.tuning").runs["steps"]) == {40}


def test_optuna_finds_the_peak_and_a_repeat_makes_no_new_runs():
    suite = write_suite(steps=5, evaluation={"episodes": 20, "max_steps": 4})
    for _ in range(2):
        found = crlbench.tune(Dial, suite, search={"x": (1e-4, 10.0, True)}, trials=15, repeats=1)
        assert 0.03 < found.best["x"] < 0.3
        assert len(crlbench.load_results("results/.tuning").runs) == len(found.trials) <= 15


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "Say what to try"),
        ("--grid epsilon=0.1,7", "epsilon cannot be '7'"),
        ("--grid epsilom=0.1", "Did you mean 'epsilon'"),
        ("--search epsilon=0:2", "epsilon cannot be 2"),
        ("--search epsilon=0:1:log", "start above 0"),
        ("--search epsilon=0.1", "LOW:HIGH"),
        ("--grid epsilon=0.1 --set epsilon=0.2", "only one of"),
        ("--grid epsilon=0.1 --first 30", "fraction"),
    ],
)
def test_a_bad_search_is_refused_before_any_training(words, said, cli, tmp_path):
    assert said in cli(
        "tune", "--agent", "reset", "--suite", write_suite(), *words.split(), status=2
    )
    assert not (tmp_path / "results").exists()
