import gymnasium as gym
import numpy as np
import pytest
import torch
from learners import assert_same_weights, born, everywhere, feed, parameters
from pytest import approx

from crlbench import Spec
from crlbench.agents import pqn
from crlbench.agents.methods import L2Init, Method
from crlbench.agents.pt.deep import DeepPTQ
from crlbench.agents.shared import plasticity

pytestmark = pytest.mark.usefixtures("on_one_thread")


def test_the_shares_and_the_rank_by_hand():
    found = plasticity.of_activations([np.array([[0, 0.05, 0.95, 3]] * 2)])
    assert found == approx(
        {"dormant_share": 0.5, "dead_share": 0.25, "effective_rank": 1}, abs=1e-5
    )
    assert plasticity.effective_rank(np.diag([3.0, 1])) == approx(1.755, abs=1e-3)
    assert plasticity.effective_rank(np.zeros((3, 2))) == 0


@everywhere
def test_measuring_changes_nothing_and_is_reported_once(world):
    plain, measured = born(world, Method), born(world, Method)
    measured.gauge.every = 20
    assert_same_weights(feed(plain), feed(measured), atol=0)
    assert len(measured.diagnostics()) == 5 and measured.diagnostics() == plain.diagnostics() == {}


@everywhere
def test_it_measures_the_network_and_the_tasks_own_gradient(world, monkeypatch):
    once = {"epochs": 1, "minibatches": 1, "max_gradient_norm": 1e9} if "ppo" in world else {}
    plain, pulled = born(world, Method, **once), born(world, L2Init, strength=9.0, **once)
    pulled.pull("away", [w + 1 for w in parameters(pulled.network)], 1.0)
    start, pulled.gauge.every, plain.online.adam = plain.online.weights(), 1, False
    for agent in plain, pulled:
        feed(agent, 4 if "ppo" in world else 8)
    found = pulled.diagnostics()
    assert found["weight_norm"] == approx(np.linalg.norm(start))
    step = np.linalg.norm(plain.online.weights() - start)
    assert found["gradient_norm"] == approx(step / 1e-3, rel=0.01)

    states = plain.draw_recent(70, np.random.default_rng(0))["states"]
    layers = plain.activations(plain.encode.inputs(torch.tensor(states)))
    ours = plain.online.hidden(plain.as_network_takes(states))
    theirs = [layer.detach().flatten(0, -2).numpy() for layer in layers]
    assert plasticity.of_activations(ours) == approx(plasticity.of_activations(theirs), rel=1e-3)


@pytest.mark.parametrize("kind", [pqn.PQN, pqn.EWC, pqn.NEC, pqn.PTQMinHash, DeepPTQ])
def test_agents_with_networks_of_their_own_report_the_same_five(kind):
    def lived(every):
        spec = Spec(gym.spaces.Box(0, 1, (4, 4, 2)), gym.spaces.Discrete(3))
        small = {"batch_size": 8, "filters": (4,), "units": (8,)}
        agent = kind(spec, **small if kind is DeepPTQ else {"period": 8, "units": 16})
        holder = getattr(agent, "learner", agent)
        holder.gauge.every, agent.steps = every, 0
        network = feed(agent, 32) and holder.network
        weights = network.parameters() if kind is DeepPTQ else [network.weights.flat]
        return agent.diagnostics(), torch.cat([x.detach().ravel() for x in weights])

    (found, measured), (none, plain) = lived(16), lived(10**6)
    assert torch.equal(measured, plain) and none == {} and len(found) == 5
    assert found["weight_norm"] == approx(plain.norm().item(), rel=0.05)
    assert found["gradient_norm"] > 0 and 1 <= found["effective_rank"] <= 16
    assert 0 <= found["dead_share"] <= found["dormant_share"] < 1
