"""CLEAR and ClonEx: worked values, switching off, and that each keeps an earlier task."""

import numpy as np
import pytest
import torch
from learners import assert_same_weights, born, everywhere, feed, visit
from pytest import approx
from torch.distributions import kl_divergence

from crlbench import Step
from crlbench.agents.methods import CLEAR, ClonEx, ClonExSAC, Finetune, Method
from crlbench.agents.networks.compiled import CompiledNetwork
from crlbench.agents.shared.rehearsal import Rehearsal
from crlbench.agents.shared.replay import Reservoir
from crlbench.agents.shared.torch_view import Batch

pytestmark = pytest.mark.usefixtures("on_one_thread")
FEW = {"kept_states": 32, "cloned_states": 16}


def test_every_record_is_as_likely_to_stay_in_a_reservoir():
    rng, stayed = np.random.default_rng(0), np.zeros(10)
    for _ in range(3000):
        reservoir = Reservoir(3)
        for item in range(10):
            if (slot := reservoir.offer(rng)) is not None:
                reservoir.put(slot, np.array([item]))
        stayed[reservoir.in_order()[0]] += 1
    assert stayed / 3000 == approx(0.3, abs=0.03) and stayed.sum() == 9000


def cloning_loss(agent, outputs, kept):
    """With a network that gives these outputs for every state."""
    *_, weight, bias = agent.network.parameters()
    weight.data[:], bias.data[:] = 0, torch.tensor(outputs)
    samples = agent.recent_samples(1) | {"outputs": np.array([kept])}
    return Rehearsal(None, 1, 0, False, samples).loss(agent, None).item()


def test_the_divergence_is_from_the_kept_policy_to_the_present_one():
    found = cloning_loss(feed(born("dqn")), [0, np.log(3), -50], [0, 0, -50.0])
    assert found == approx(0.1438, abs=1e-4)
    z1, z2 = np.arctanh((np.log([1, 2]) + 1.5) / 3.5)  # for σ = 1 and σ = 2
    found = cloning_loss(feed(born("sac")), [1, 0, z2, 0], [0, 0, z1, 0])
    assert found == approx(0.4431, abs=1e-4)  # the reverse is 1.3069


@everywhere
def test_switched_off_each_equals_its_base(world):
    off = born(world, CLEAR, replayed_share=0)
    assert_same_weights(feed(off), feed(born(world, Method)), atol=0)
    off = born(world, ClonEx, strength=0, reset_adam=False, **FEW)
    assert_same_weights(visit(off, 0, 1), visit(born(world, Finetune), 0, 1), atol=0)


@pytest.mark.parametrize("world", ["sac", "ppo on frames"])
def test_clears_cloning_is_zero_until_the_weights_move(world):
    agent = feed(born(world, CLEAR, policy_cloning=1, value_cloning=1), 3)
    (rehearsal,) = agent.rehearsals.values()
    agent.draw_rehearsed()
    assert agent.updates == 0 and rehearsal.loss(agent, None).item() == approx(0, abs=1e-6)
    feed(agent)
    assert rehearsal.loss(agent, None).item() > 1e-4


@pytest.mark.parametrize("world", ["compiled dqn", "sac"])
def test_half_of_clears_batch_outlasts_the_learners_own_replay(world):
    class Watching(Method):
        def loss(self, batch):
            self.rewards = batch.rewards

    agent = feed(born(world, CLEAR, Watching, replay_size=8, reservoir_size=1000), 100)
    recent = agent.replay.in_order()[2].astype(np.float32)
    from_replay = np.isin(agent.methods[1].rewards, recent)
    assert from_replay[4:].all() and from_replay[:4].sum() <= 1


@pytest.mark.parametrize(
    ("world", "method"),
    [("compiled dqn", ClonEx), ("ppo", ClonEx), ("sac", ClonEx), ("sac", ClonExSAC)],
)
def test_clonex_keeps_the_first_tasks_policy(world, method):
    def drift(strength):
        agent = visit(born(world, method, strength=strength, learning_rate=3e-3, **FEW), 0)
        kept = Batch(agent, agent.methods[0].kept[0])
        visit(agent, 1).begin_task(0)
        before = agent.distribution_of(kept.outputs)
        return kl_divergence(before, agent.distribution(kept.states)).mean().item()

    assert drift(100) < 0.2 * drift(0)


@pytest.mark.parametrize("world", ["compiled dqn", "ppo", "sac"])
def test_clear_keeps_the_outputs_that_it_recorded(world):
    def drift(weight):
        weights = {"policy_cloning": weight, "value_cloning": weight}
        agent = feed(born(world, CLEAR, learning_rate=3e-3, **weights), 8)
        kept = Batch(agent, agent.methods[0].draw())
        before = agent.distribution_of(kept.outputs)
        return kl_divergence(before, feed(agent, 48).distribution(kept.states)).mean().item()

    assert drift(100) < 0.2 * drift(0)


def test_cloning_stays_on_the_kernel_and_a_task_that_returns_is_not_cloned():
    agent = visit(born("compiled dqn", ClonEx, **FEW), 0, 1)
    agent.begin_task(0)
    assert list(agent.methods[0].kept) == [1]
    assert isinstance(agent.online, CompiledNetwork)
    assert not agent.loss_hooks and not agent.online.bindings


def test_each_old_head_explores_for_an_episode_and_then_the_best():
    agent = born("sac", ClonExSAC, **FEW)
    (method,) = agent.methods
    method.heads.waiting.append(method.heads.waiting[0])
    visit(agent, 0, 1).begin_task(2)
    seen, guides = np.zeros((1, 5), np.float32), []
    for step in range(9):
        guides.append(guide := method.guide())
        reward, ended = np.array([float(guide == 1)]), np.array([step % 2 == 1])
        agent.observe(Step(seen, agent.act(seen), reward, seen, ended, np.array([False])))
    assert guides == [0, 0, 1, 1, 1, 1, 1, 1, None]
