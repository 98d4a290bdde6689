"""The standard baselines: worked values, switching off, and that each does its job."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from learners import SMALL, assert_same_weights, born, everywhere, feed, parameters, visit
from pytest import approx
from torch import nn
from torch.distributions import kl_divergence
from torch.testing import assert_close

from crlbench import Spec
from crlbench.agents.dqn import DQN
from crlbench.agents.methods import (
    EWC,
    L2,
    MAS,
    ContinualBackprop,
    Finetune,
    L2Init,
    LayerNorm,
    Method,
    MultiHead,
    ReDo,
    ShrinkPerturb,
)
from crlbench.agents.methods.composition import on_learner
from crlbench.agents.methods.redo import scores
from crlbench.agents.ppo import PPO
from crlbench.agents.sac import SAC

pytestmark = pytest.mark.usefixtures("on_one_thread")
FEW = {"samples": 8}


def on_a_line(learner, method, weight, bias, xs, **settings):
    """The method, on a network whose outputs are weight·x + bias, with these recent states."""

    class Line(Method):
        def build(self, network):
            line = nn.Linear(1, len(weight))
            line.load_state_dict(
                {"weight": torch.tensor(weight)[:, None], "bias": torch.tensor(bias)}
            )
            return line

    actions = gym.spaces.Box(-1, 1, (1,)) if learner is SAC else gym.spaces.Discrete(2)
    spec = Spec(gym.spaces.Box(-9, 9, (1,)), actions)
    agent = on_learner(learner, method, Line)(spec, **SMALL[learner] | settings)
    batch = SimpleNamespace(states=torch.tensor(xs)[:, None], actions=torch.zeros(len(xs)).long())
    agent.recent_batch = lambda count: batch
    return agent.methods[0]


def test_ewc_squares_each_samples_own_gradient():
    weights, _ = on_a_line(DQN, EWC, [2.0, 0], [0.0, 0], [1.0, -1]).measure()
    assert weights.ravel().tolist() == [1, 0]  # the batch's gradient, squared, would give 0


def test_ewc_on_a_gaussian_and_on_a_categorical():
    z = np.arctanh((np.log(0.5) + 1.5) / 3.5)  # σ = 0.5
    _, biases = on_a_line(SAC, EWC, [0.0, 0], [0.3, float(z)], [1.0]).measure()
    assert biases.tolist() == approx([4, 2 * (3.5 * (1 - np.tanh(z) ** 2)) ** 2], rel=1e-5)
    _, biases = on_a_line(PPO, EWC, [0.0, 0, 0], [0.0, float(np.log(3)), 0], [1.0]).measure()
    assert biases.tolist() == approx([3 / 16, 3 / 16, 0])  # π·(1 − π)


def test_mas_by_hand():
    weights, _ = on_a_line(DQN, MAS, [2.0, 0], [0.0, 0], [1.0, -3]).measure()
    assert weights.ravel().tolist() == [20, 0]


def test_online_ewc_normalises_each_task_and_then_decays_the_old():
    ewc = on_a_line(DQN, EWC, [0.0, 0], [0.0, 0], [1.0], online=True, decay=0.5, strength=3.0)
    for fisher in [7.0, 0], [0, 0.1]:
        ewc.accumulate([torch.zeros(2, 1), torch.tensor(fisher)])
    assert ewc.importance[1].tolist() == [0.5, 1] and ewc.strength == 1.5


def test_l2_counts_past_tasks_and_can_leave_the_heads_free():
    agent = visit(born("dqn", L2, MultiHead, strength=3.0, free_head=True), 0, 1)
    stiffness = agent.online.named(agent.online.stiffness)
    assert [x.unique().item() for x in stiffness.values()] == [2 * 3 * 2] * 4 + [0, 0]


@everywhere
@pytest.mark.parametrize(
    ("method", "base", "off"),
    [
        (L2, Finetune, {"strength": 0}),
        (EWC, Finetune, {"strength": 0}),
        (MAS, Finetune, {"strength": 0}),
        (ShrinkPerturb, Finetune, {"shrink": 0, "perturb": 0}),
        (L2Init, Method, {"strength": 0}),
        (ReDo, Method, {"period": 0}),
        (ContinualBackprop, Method, {"maturity": 10**6}),
        (LayerNorm, Method, {"dense": False}),
    ],
)
def test_switched_off_it_equals_its_base(world, method, base, off):
    ours, theirs = visit(born(world, method, **off), 0, 1), visit(born(world, base), 0, 1)
    assert_same_weights(ours, theirs, atol=1e-4 if method is LayerNorm else 0)  # autograd rounds


@pytest.mark.parametrize("world", ["compiled dqn", "sac", "ppo"])
@pytest.mark.parametrize(("method", "settings"), [(L2, {}), (EWC, FEW), (MAS, FEW)])
def test_a_penalty_keeps_the_first_tasks_policy(world, method, settings):
    def drift(agent):
        states = visit(agent, 0).recent_states(32)
        before = agent.distribution(states)
        return kl_divergence(before, visit(agent, 1).distribution(states)).mean().item()

    rate = {"learning_rate": 3e-3}
    held = born(world, method, strength=1e4, **settings | rate)
    assert drift(held) < 0.2 * drift(born(world, Finetune, **rate))


@everywhere
def test_l2_init_shrinks_the_distance_from_birth_by_the_step_times_lambda(world):
    agent = born(world, L2Init, strength=0.5)
    for network in agent.trained():
        start = network.weights()
        network.load(start + network.mask(*network.parts))
        network.adam = False
        if world == "compiled dqn":
            network.descend(0 * network.forward(agent.encode(np.zeros((1, 4, 5, 3), bool))), 0.1)
        else:
            network.step(0.1)
        assert network.weights() - start == approx(0.95 * network.mask(*network.parts), abs=1e-6)


def test_l2_init_leaves_layer_norm_alone():
    agent = born("dqn", L2Init, LayerNorm, strength=2.0)
    pulled = [x.unique().item() for x in agent.online.named(agent.online.stiffness).values()]
    assert pulled == [2, 2, 0, 0, 2, 2, 0, 0, 2, 2]


def test_shrink_and_perturb_by_hand():
    method = on_a_line(DQN, ShrinkPerturb, [2.0, 2], [2.0, 2], [1.0], shrink=0.5, perturb=0.1)
    method.learner.new_parameters = lambda network: [torch.ones(2, 1), torch.ones(2)]
    method.shrink_and_perturb()
    assert method.learner.network.bias.tolist() == approx([1.1, 1.1])


@everywhere
def test_shrinking_wholly_is_a_reset_with_a_new_draw_each_time(world):
    agent = visit(born(world, ShrinkPerturb, shrink=1, perturb=1), 0)
    seen = [[parameters(one)[0] for one in agent.networks]]
    for _ in range(2):
        agent.begin_task(None)
        seen.append([parameters(one)[0] for one in agent.networks])
    for draws in zip(*seen, strict=True):
        assert np.abs(np.corrcoef([x.ravel() for x in draws]) - np.eye(3)).max() < 0.5
    assert not any(network.mean.any() for network in agent.trained())


def test_redos_scores():
    found = scores(torch.tensor([[0, 0.05, 0.95, 3], [0, -0.05, 0.95, 3]]))
    assert found.tolist() == approx([0, 0.05, 0.95, 3]) and (found <= 0.1).sum() == 2


def killed(agent):
    """Half of each layer's units can no longer fire."""
    for network in agent.networks:
        for layer in agent.hidden_layers(network):
            layer.incoming.weight.data[::2] = layer.incoming.bias.data[::2] = 0
    return agent


def silent_share(agent):
    found = [agent.activations(agent.recent_states(64, one), one) for one in agent.networks]
    return np.mean([(scores(h) == 0).float().mean().item() for layers in found for h in layers])


@everywhere
def test_recycling_only_silent_units_changes_no_output(world):
    agent = killed(feed(born(world, ReDo, threshold=0)))
    for network in agent.networks:
        states = agent.recent_states(16, network)
        before = network(states)
        with torch.no_grad():
            agent.methods[0].recycle(network, states)
        assert_close(network(states), before)
    assert agent.diagnostics()["recycled"] >= 10


@pytest.mark.parametrize("world", ["compiled dqn", "sac", "ppo on frames"])
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (ReDo, {"period": 5}),
        (ContinualBackprop, {"period": 2, "maturity": 3, "replacement_rate": 0.06}),
        (ShrinkPerturb, {"period": 5, "shrink": 0.1, "perturb": 0.1}),
        (L2Init, {"strength": 1.0}),
    ],
)
def test_it_revives_dead_units_that_the_learner_alone_does_not(world, method, settings):
    assert silent_share(feed(killed(born(world, Method)))) >= 0.5
    assert silent_share(feed(killed(born(world, method, **settings)))) < 0.25


def test_continual_backprop_replaces_a_fraction_of_a_unit_at_a_time():
    settings = {"maturity": 0, "period": 1, "replacement_rate": 1 / 256, "units": 64}
    agent = feed(born("dqn", ContinualBackprop, **settings), 7)
    counts = [feed(agent, 1).diagnostics()["replaced"] for _ in range(8)]
    assert counts == [0, 0, 0, 2, 2, 2, 2, 4]  # one in each of two layers, at every fourth update


def test_continual_backprop_takes_the_least_useful_unit_and_keeps_its_mean_in_the_biases():
    settings = {"maturity": 0, "period": 1, "replacement_rate": 1 / 16}
    agent = feed(born("compiled dqn", ContinualBackprop, **settings), 7)
    (method,), states = agent.methods, agent.recent_states(4)
    units = method.units[0][0]  # the convolution's
    with torch.no_grad():
        units.layer.incoming.weight[:], units.layer.incoming.bias[:] = 0, 1
        units.layer.incoming.bias[5] = 0.5  # so each filter is a constant, and this one the least
        before = agent.network(states)
        method.measure(units, agent.activations(states)[0].flatten(0, -2))
        method.replace(units)
    assert units.age.eq(0).nonzero().ravel().tolist() == [5]
    assert_close(agent.network(states), before, atol=1e-5, rtol=1e-4)


@everywhere
def test_layer_norm_makes_the_scale_of_a_hidden_layer_irrelevant(world):
    agent = feed(born(world, LayerNorm, convolutions=True))
    states, layers = agent.recent_states(4), agent.hidden_layers()
    norms = [one for one in agent.network.modules() if isinstance(one, nn.LayerNorm)]
    assert [one.normalized_shape for one in norms] == [(layer.size,) for layer in layers]
    before = agent.network(states)
    for weight in (weight for layer in layers for weight in layer.incoming.parameters()):
        weight.data *= 10
    assert_close(agent.network(states), before, atol=5e-3, rtol=1e-2)
