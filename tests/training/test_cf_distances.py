import numpy as np
import torch
from pytest import approx
from toys import Averager, Fixed, write_suite

import crlbench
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
