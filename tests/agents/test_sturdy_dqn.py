"""DQN's optional parts: LayerNorm, n-step targets, advantage learning and held exploration."""

import numpy as np
import pytest
import torch
from learners import assert_same_weights, born, feed, visit
from pytest import approx
from torch import nn

from crlbench import Step
from crlbench.agents.dqn import Batch
from crlbench.agents.dqn.window import Window
from crlbench.agents.methods import Finetune, LayerNorm, Method, PackNet
from crlbench.agents.networks import kernel
from crlbench.agents.networks.compiled import CompiledNetwork

pytestmark = pytest.mark.usefixtures("on_one_thread")


def through_window(*ends):
    """Step t goes from state t to t + 1 and pays 2^t. Gives (s, r, s′, terminated) for γ = ½."""
    window, found = Window(3, 0.5), []
    for t, end in enumerate(ends):
        before, after, flags = np.array([t]), np.array([t + 1]), np.array([[end == 1], [end == 2]])
        step = Step(before, before, np.array([2.0**t]), after, *flags)
        found += window.add(before, step, after)
    assert all(states == actions for states, actions, *_ in found)
    return [tuple(field.item() for field in (s, *rest)) for s, _, *rest in found]


def test_a_termination_completes_the_waiting_steps_and_a_truncation_drops_them():
    assert through_window(0, 0, 0, 1, 0) == [
        (0, 3, 3, False),
        (1, 6, 4, True),
        (2, 8, 4, True),
        (3, 8, 4, True),
    ]
    assert through_window(0, 0, 2, 0, 0, 0) == [(0, 3, 3, False), (3, 24, 6, False)]


def test_the_target_and_the_advantage_term_by_hand():
    agent = born("dqn", return_steps=3, advantage=0.5)
    agent.next_values = lambda batch: np.array([10.0, 10])
    batch = Batch(None, np.array([0, 2]), np.array([1.0, 1]), None, np.array([False, True]))
    assert agent.targets(batch) == approx([1 + 0.99**3 * 10, 1])
    gradient = agent.loss_gradient(np.array([[1.0, 5, 0], [1, 0, 4]]), np.array([3.0, 3]), batch)
    assert gradient.tolist() == [[0, 0, 0], [0, 0, 1]]  # the first target falls by ½·(5 − 1)


def test_a_random_action_is_held_for_a_zipf_time_and_not_past_an_episode():
    agent, lengths = born("dqn", epsilon=1.0, longest_hold=4), []
    for _ in range(3000):
        held = {agent.epsilon_greedy(np.array([0])).item()}
        lengths.append(agent.hold_left + 1)
        held |= {agent.epsilon_greedy(np.array([0])).item() for _ in range(agent.hold_left)}
        assert len(held) == 1
    shares = 6 / np.pi**2 / np.array([1, 4, 9])
    assert np.bincount(lengths)[1:] / 3000 == approx([*shares, 1 - shares.sum()], abs=0.025)
    seen, agent.hold_left = np.zeros((1, 5)), 3
    agent.observe(Step(seen, np.array([0]), np.zeros(1), seen, *np.array([[False], [True]])))
    assert agent.hold_left == 0


@pytest.mark.parametrize("adam", [False, True])
def test_layer_norm_on_the_kernel_follows_autograd(adam):
    network = born("compiled dqn", layer_norm=True).online
    rng = np.random.default_rng(0)
    network.load(network.weights() + 0.1 * rng.normal(size=network.size) * network.mask("1.gain"))
    (oracle,) = network.copy().modules()
    oracle = nn.Sequential(*oracle[0].layers, *oracle[1:])
    optimiser = (torch.optim.Adam if adam else torch.optim.SGD)(oracle.parameters(), 0.01)
    network.adam = adam
    for _ in range(5):
        grids, slopes = rng.random((9, 4, 5, 3)) < 0.3, rng.normal(size=(9, 3)).astype(np.float32)
        outputs = oracle(torch.tensor(grids).float())
        ours = network.forward(np.packbits(grids, axis=-1, bitorder="little"))
        assert ours == approx(outputs.detach().numpy(), abs=1e-4)
        optimiser.zero_grad()
        outputs.backward(torch.tensor(slopes))
        optimiser.step()
        network.descend(slopes, 0.01)
    for ours, theirs in zip(network.modules()[0].parameters(), oracle.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_the_method_layer_norm_is_the_setting_and_stays_on_the_kernel():
    setting = feed(born("compiled dqn", layer_norm=True))
    for has_one in False, True:
        agent = feed(born("compiled dqn", LayerNorm, layer_norm=has_one))
        assert isinstance(agent.online, CompiledNetwork)
        assert_same_weights(agent, setting, atol=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.insert(1, nn.LayerNorm(32, eps=0.5)),
        lambda network: network.insert(1, nn.LayerNorm(32, bias=False)),
        lambda network: network.insert(2, nn.LayerNorm(32)),
        lambda network: network[1].register_forward_hook(lambda *given: 2 * given[2]),
        lambda network: setattr(network[1], "forward", torch.tanh),
    ],
)
def test_any_other_built_network_leaves_the_kernel(change):
    class Changed(Method):
        def build(self, network):
            change(network)
            return network

    assert not isinstance(born("compiled dqn", Changed).online, CompiledNetwork)


def test_a_recycled_unit_gets_a_new_gain_and_shift():
    agent = feed(born("compiled dqn", layer_norm=True))
    layer = agent.hidden_layers()[1]
    layer.norm.weight.data[:], layer.norm.bias.data[:] = 0.5, -9
    agent.redraw(layer, [1])
    assert layer.norm.weight[:2].tolist() == [0.5, 1] and layer.norm.bias[:2].tolist() == [-9, 0]


def test_a_frozen_network_computes_each_state_once_until_it_changes(monkeypatch):
    agent = feed(born("compiled dqn"))
    network, states, sizes = agent.online.copy(), agent.replay.in_order()[0], []
    wanted = [network(states) for _ in range(9)][-1]
    forward = kernel.forward
    monkeypatch.setattr(kernel, "forward", lambda *x: sizes.append(len(x[4])) or forward(*x))
    assert np.array_equal(network(states[::-1]), wanted[::-1]) and not sizes
    for change in (
        lambda: network.load(2 * network.weights()),
        lambda: network.descend(network.forward(states), 0.1),
        lambda: network.modules()[0][-1].bias.data.add_(1),
    ):
        before = [network(states) for _ in range(10)][-1]
        change()
        assert not np.array_equal(network(states), before)
        assert np.array_equal(network(states), network.copy()(states))


def test_the_evaluated_weights_are_a_mean_and_then_a_moving_average_that_never_acts():
    agent, plain, seen = born("compiled dqn", average_steps=25), born("compiled dqn"), []
    for _ in range(3):
        seen.append(feed(agent, 10).online.weights())
        assert_same_weights(agent, feed(plain, 10), atol=0)
    wanted = 0.6 * (seen[0] + seen[1]) / 2 + 0.4 * seen[2]
    grids = np.random.default_rng(0).random((5, 4, 5, 3)) < 0.3
    values = agent.policy(None).action_values(grids)
    assert values == approx(plain.policy_of(wanted).action_values(grids), abs=1e-5)


def test_weights_that_a_method_changes_at_a_boundary_are_evaluated_as_they_are():
    class Zeroing(Finetune):
        def end_task(self):
            for weight in self.learner.network.parameters():
                weight.data.zero_()

    agent = visit(born("compiled dqn", Zeroing, average_steps=100), 0)
    assert not agent.policy(None).action_values(np.ones((1, 4, 5, 3), bool)).any()


def test_packnet_freezes_the_average_that_was_evaluated():
    agent = visit(
        born("compiled dqn", PackNet, average_steps=100, target_every=2, layer_norm=True), 0
    )
    grids = np.random.default_rng(0).random((5, 4, 5, 3)) < 0.3
    assert not np.array_equal(agent.online.averaged(), agent.online.weights())
    before = agent.policy(0).action_values(grids)
    assert np.array_equal(visit(agent, 1).policy(0).action_values(grids), before)
