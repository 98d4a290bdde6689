"""The hooks of a user's method, written once, on each of the three learners."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from learners import assert_same_weights, born, everywhere, feed, parameters, visit
from own_methods import Anchor, Own
from torch import nn
from torch.distributions import kl_divergence
from torch.testing import assert_close

from crlbench.agents.methods import Finetune, Method, PackNet, Reset

pytestmark = pytest.mark.usefixtures("on_one_thread")


class Idle(Method):
    """Every hook, and none of them changes anything."""

    def build(self, network):
        return network

    def loss(self, batch):
        return 0 * self.learner.network(batch.states).sum()

    def after_update(self):
        assert not torch.is_grad_enabled()

    def observe(self, step):
        super().observe(step)

    def act(self, observations):
        return super().act(observations)


@everywhere
def test_a_method_that_does_nothing_equals_its_learner(world):
    plain = feed(born(world))
    assert (
        plain.updates and np.abs(plain.online.weights() - born(world).online.weights()).max() > 1e-3
    )
    assert_same_weights(feed(born(world, Method)), plain, atol=0)
    assert_same_weights(feed(born(world, Idle)), plain)


@everywhere
def test_the_network_is_the_one_that_acts_and_learns(world):
    agent = feed(born(world, Method))
    observations = np.array([agent.spec.observation_space.sample() for _ in range(4)])
    states = agent.encode.inputs(torch.tensor(agent.encode(observations)))
    assert states.shape[1:] == agent.state_shape == agent.recent_states(3).shape[1:]
    for _ in range(2):
        pi, policy = agent.distribution(states), agent.policy(None)
        if world == "sac":
            ours, theirs = (pi.mean, pi.stddev), policy.action_distribution(observations)
        elif "ppo" in world:
            ours, theirs = [pi.probs], [policy.action_distribution(observations)]
        else:
            ours, theirs = [agent.network(states)], [policy.action_values(observations)]
        np.testing.assert_allclose(torch.stack(ours).detach(), theirs, atol=1e-5)
        feed(agent, 8)


@everywhere
def test_a_loss_joins_the_learners_gradient(world):
    class Pushing(Method):
        def loss(self, batch):
            terms = self.learner.network(batch.states).sin().mean() + sum(
                w.cos().sum() for w in self.learner.network.parameters()
            )
            wanted.extend(
                torch.autograd.grad(terms, self.learner.network.parameters(), retain_graph=True)
            )
            return terms

    wanted, once = [], {"epochs": 1, "minibatches": 1, "max_gradient_norm": 1e9}
    agents = [born(world, one, **once if "ppo" in world else {}) for one in (Method, Pushing)]
    for agent in agents:
        agent.online.adam = False  # so that a step is the gradient times the rate
        feed(agent, 4 if "ppo" in world else 8)
        assert agent.updates == 1
    pairs = zip(*(parameters(agent.network) for agent in agents), strict=True)
    assert_close([(a - b) / 1e-3 for a, b in pairs], wanted, atol=2e-3, rtol=1e-3)


@everywhere
def test_the_ready_made_terms_equal_the_same_losses_by_autograd(world):
    from crlbench.agents.shared.torch_view import Batch

    class ReadyMade(Finetune):
        def end_task(self):
            learner = self.learner
            self.old = parameters(learner.network)
            self.stiffness = [w.abs() for w in self.old]
            self.kept = learner.record(learner.recent_samples(5))
            for name in "outputs", "values":
                self.kept[name] = self.kept[name][::-1].copy()
            self.teacher = learner.online.copy(learner.new_weights())
            self.add_terms(learner)

        def add_terms(self, learner):
            learner.pull(self, self.old, 3.0)
            learner.pull(self, self.old, self.stiffness)  # in place of the first
            learner.pull("another", [0 * w for w in self.old], 0.1)
            learner.rehearse(self, lambda: self.kept, policy=0.7, value=0.2)
            learner.clone(self.teacher, 0.4, steps=1000)

    class ByAutograd(ReadyMade):
        old = None

        def add_terms(self, learner):
            pass

        def loss(self, batch):
            if self.old is None:
                return None
            learner, weights = self.learner, list(self.learner.network.parameters())
            terms = zip(weights, self.old, self.stiffness, strict=True)
            loss = sum((k * (w - old) ** 2 + 0.1 * w**2).sum() for w, old, k in terms)
            taught = self.teacher.modules()[0](batch.states).detach()
            further = Batch(learner, self.kept)
            values = learner.network(further.states)
            if learner.name != "dqn":
                values = learner.values_of(further, values)
            loss = loss + 0.2 * (values - further.values).square().mean()
            for weight, states, kept in (
                (0.7, further.states, further.outputs),
                (0.4, batch.states, taught),
            ):
                pair = learner.distribution_of(kept), learner.distribution(states)
                loss = loss + weight * kl_divergence(*pair).mean()
            return loss

    ready, autograd, plain = (
        visit(born(world, one), 0, 1) for one in (ReadyMade, ByAutograd, Finetune)
    )
    error, effect = (
        np.linalg.norm(ready.online.weights() - x.online.weights()) for x in (autograd, plain)
    )
    assert error < 0.01 * effect


@everywhere
def test_weights_may_be_changed_in_place_or_by_assignment_or_frozen(world):
    class InPlace(Method):
        def after_update(self):
            for weight in self.learner.network.parameters():
                weight.mul_(0.9)

    class Assigning(Method):
        def after_update(self):
            for weight in self.learner.network.parameters():
                weight.data = (weight.data * 0.9).contiguous()

    shrunk = feed(born(world, InPlace))
    assert_same_weights(feed(born(world, Assigning)), shrunk, atol=0)
    assert np.linalg.norm(shrunk.online.weights()) < 0.3 * np.linalg.norm(
        born(world).online.weights()
    )

    agent = feed(born(world, Method))
    next(agent.network.parameters()).requires_grad_(False)
    before = parameters(agent.network)
    same = list(map(torch.equal, before, parameters(feed(agent).network)))
    assert same[0] and not any(same[1:])


@everywhere
def test_gradients_that_a_method_takes_for_itself_do_not_reach_the_optimiser(world):
    class Measuring(Anchor):
        def end_task(self):
            super().end_task()
            self.learner.network.zero_grad()
            self.learner.network(self.learner.recent_states(4)).sum().backward()

    assert_same_weights(*(visit(born(world, one), 0, 1) for one in (Measuring, Anchor)), atol=0)


@everywhere
@pytest.mark.parametrize("methods", [(Anchor,), (Own, Anchor), (Own, PackNet)], ids=str)
def test_a_pickle_goes_on_exactly(world, methods):
    agent = visit(born(world, *methods), 0)
    agent.begin_task(1)
    twin = pickle.loads(cloudpickle.dumps(feed(agent, 13)))
    assert_same_weights(feed(agent), feed(twin), atol=0)
    assert_close(parameters(agent.network), parameters(twin.network), atol=0, rtol=0)


@everywhere
def test_a_built_network_is_drawn_anew_and_its_method_keeps_hold_of_it(world):
    agent = visit(born(world, Reset, Own), 0)
    before = parameters(agent.network)
    agent.begin_task(1)
    after = parameters(agent.network)
    assert not any(map(torch.equal, before, after)) and (after[2] == 1).all()  # LayerNorm's gains
    assert agent.methods[1].body is agent.network[0]
    critics = agent.critics.count if world == "sac" else 0
    assert agent.parameter_count == sum(w.numel() for w in after) + critics


@everywhere
def test_packnet_keeps_a_task_on_a_built_network(world):
    agent = visit(born(world, PackNet, Own), 0)
    seen = np.array([agent.spec.observation_space.sample() for _ in range(4)])
    name = "action_values" if "dqn" in world else "action_distribution"
    kept = getattr(agent.policy(0), name)(seen)
    np.testing.assert_array_equal(getattr(visit(agent, 1).policy(0), name)(seen), kept)


@everywhere
def test_redrawing_silent_units_changes_no_output_and_clears_their_moments(world):
    agent = feed(born(world, Method))
    for network in agent.networks:
        states, layers = agent.recent_states(16, network), agent.hidden_layers(network)
        sizes = [x.shape[-1] for x in agent.activations(states, network)]
        assert sizes == [layer.size for layer in layers] and len(layers) == (
            4 if world == "ppo" else 2
        )
        for layer in layers:
            layer.incoming.weight.data[[1, 2]] = layer.incoming.bias.data[[1, 2]] = 0
            before = network(states)
            agent.redraw(layer, [1, 2])
            assert_close(network(states), before)
            assert layer.incoming.weight[[1, 2]].all()
    owner = agent.trained()[-1]
    moments = owner.bindings[-1].views(owner.square)
    assert not moments[0][[1, 2]].any() and moments[0][[0, 3]].any()


def test_redrawing_follows_her_own_convolution_into_a_dense_layer():
    class Planes(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Conv2d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(48, 3)
            )

        def forward(self, states):
            return self.layers(states.permute(0, 3, 1, 2))

    class Hers(Method):
        def build(self, network):
            return Planes()

    agent = feed(born("compiled dqn", Hers))
    agent.redraw(*agent.hidden_layers(), torch.tensor([False, True, False, False]))
    assert (agent.network.layers[3].weight == 0).all(0).nonzero().ravel().tolist() == [
        *range(12, 24)
    ]
    assert agent.activations(agent.recent_states(2))[0].shape == (2, 3, 4, 4)


@everywhere
def test_sample_gradients_are_each_samples_own(world):
    agent = feed(born(world, Method))
    states, twin = agent.recent_states(3), copy.deepcopy(agent.network)
    found = agent.sample_gradients(lambda x: agent.network(x).square().sum(), states)
    for state, gradients in zip(states, found, strict=True):
        wanted = torch.autograd.grad(twin(state[None]).square().sum(), twin.parameters())
        assert_close(gradients, wanted)
    next(agent.network.parameters()).requires_grad_(False)
    ((frozen, *others),) = agent.sample_gradients(
        lambda x: agent.network(x).square().sum(), states[2:]
    )
    assert not frozen.any()
    assert_close(others, list(wanted[1:]))


def test_each_method_and_the_learner_see_each_step_once_and_a_method_may_change_it():
    class Silent(Method):
        def observe(self, step):
            seen.append(("silent", self.learner.steps))

    class Doubling(Method):
        def observe(self, step):
            step.rewards = step.rewards * 0 + 2
            super().observe(step)
            seen.append(("doubling", self.learner.steps))

    seen = []
    agent = feed(born("dqn", Silent, Doubling), 2)
    assert seen == [("silent", 0), ("doubling", 1), ("silent", 1), ("doubling", 2)]
    assert agent.replay.in_order()[2].tolist() == [2, 2]
