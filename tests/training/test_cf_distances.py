from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from toys import Averager, Fixed, Table, write_suite

import crlbench
from crlbench.results import store
from crlbench.training.distances import Outputs, cf_distances


def test_the_worked_example():
    old, new = Outputs.of_values([[1, 0], [0, 2]]), Outputs.of_values([[0, 1], [0, 1]])
    found = cf_distances(old, new, np.array([0, 1]), np.array([0.75, 0.25]))
    assert found == approx({"cf_q": 1.0, "cf_kl": 0.363371, "cf_tv": 0.384022}, abs=1e-6)


def test_gaussians_match_pytorch():
    mean, sigma, new_mean, new_sigma = np.random.default_rng(0).uniform(0.1, 2, (4, 5, 3))
    old, new = Outputs(gaussian=(mean, sigma)), Outputs(gaussian=(new_mean, new_sigma))
    p, q = (torch.distributions.Normal(*map(torch.tensor, one.gaussian)) for one in (old, new))
    assert cf_distances(old, new, mean) == approx(
        {
            "cf_kl": torch.distributions.kl_divergence(p, q).sum(1).mean().item(),
            "cf_w2": ((mean - new_mean) ** 2 + (sigma - new_sigma) ** 2).sum() / 5,
        }
    )


def test_logits_are_not_action_values():
    class Logits:
        def action_distribution(self, observations):
            return np.array([[1.0, 0.0]])

    old, new = Outputs.of(Logits(), np.zeros(1)), Outputs.of_values([[0, 0]])
    assert cf_distances(old, new, np.array([0])) == approx({"cf_kl": np.log(2), "cf_tv": 0.5})


def test_a_run_records_the_drift_on_the_previous_task():
    results = crlbench.evaluate(Averager, write_suite())
    values = results.diagnostics.filter(name="values", bin=4)["value"].to_numpy().reshape(3, 3)
    drift = results.distances.filter(kind="cf_q")
    assert drift["position"].to_list() == [1, 2]
    expected = [(values[k] - values[k + 1])[values[k].argmax()] ** 2 for k in (0, 1)]
    assert drift["value"].to_list() == approx(expected)


def test_a_policy_without_values_has_no_distances():
    assert crlbench.evaluate(Fixed, write_suite()).distances.is_empty()


@pytest.mark.filterwarnings("error")
def test_a_masked_action_counts_as_if_it_were_not_there():
    old, new = [[1, 0, -np.inf], [0, 2, -np.inf]], [[0, 1, -np.inf], [0, 1, -np.inf]]
    old, new = Outputs.of_values(old), Outputs.of_values(new)
    found = cf_distances(old, new, np.array([0, 1]), np.array([0.75, 0.25]))
    assert found == approx({"cf_q": 1.0, "cf_kl": 0.363371, "cf_tv": 0.384022}, abs=1e-6)


def test_exact_distances_ignore_a_terminal_state_whose_actions_are_all_masked():
    mdp = crlbench.MDP(np.eye(2)[[[1, 1], [1, 1]]], 0, np.array([False, True]), np.eye(2)[0], 1)
    old, new = [[1, -np.inf], [-np.inf] * 2], [[3, -np.inf], [-np.inf] * 2]
    assert mdp.cf_distances(old, new) == {"cf_q": 4, "cf_kl": 0, "cf_tv": 0}


def test_a_gaussian_of_no_width_is_at_no_distance_from_itself():
    point, other = (Outputs(gaussian=(np.full((1, 1), x), np.zeros((1, 1)))) for x in (1.0, 3.0))
    assert cf_distances(point, point, np.zeros(1)) == {"cf_kl": 0, "cf_w2": 0}
    assert cf_distances(point, other, np.zeros(1)) == {"cf_kl": np.inf, "cf_w2": 4}


class Diverged(Fixed):
    def policy(self, task):
        return Table(np.array([np.nan, 0, 1]))


def test_a_nan_value_leaves_the_distances_undefined_and_the_board_whole():
    suite = write_suite()
    distances = crlbench.evaluate([Diverged, Averager], suite).distances
    assert distances["value"].is_null().to_list() == [True] * 6 + [False] * 6
    shown = crlbench.leaderboard(suite).render()
    assert shown.count(" undefined") == 4 and "A CF distance is undefined for Diverged" in shown

    (path,) = Path("results").rglob("*iverged*/*.parquet")
    (run,) = store.read(path).to_pylist()
    for row in run["distances"]:  # as 0.2.0 stored them
        row["value"] = 0.0 if row["kind"] == "cf_kl" else np.nan
    store.write(store.as_table([run]), path)
    assert crlbench.leaderboard(suite).render() == shown
