"""The PT family with networks."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from crlbench import Spec, Step, UsageError, load_suite
from crlbench.agents.pt.deep import DeepPTQ, DeepPTTD, DeepQLearning, DeepTD, DeepTDReset
from crlbench.jobs.execution import one_thread
from crlbench.jobs.planning import make_entry

# A corridor of four cells, drawn along the top row of a 4×4 image. Action 1 goes right.
IMAGES = np.eye(16, dtype=bool)[:4].reshape(4, 4, 4, 1)
SPEC = Spec(spaces.Box(0, 1, (4, 4, 1), bool), spaces.Discrete(2), discount=0.5)
SMALL = {"filters": (8,), "units": (16,), "batch_size": 16, "learning_rate": 0.01}


@pytest.fixture(autouse=True)
def single_thread():
    with one_thread():
        yield


def walk(agent, steps, choose=None):
    """From the left end to the right one, which pays 1."""
    cell = 0
    for _ in range(steps):
        action = agent.act(IMAGES[[cell]])[0] if choose is None else choose
        after = cell + 1 if action else max(cell - 1, 0)
        ended = np.array([after == 3])
        seen, actions = (IMAGES[[cell]], IMAGES[[after]]), np.array([action])
        agent.observe(Step(seen[0], actions, 1.0 * ended, seen[1], ended, ended & False))
        cell = after % 3


def flat(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.parametrize("cls", [DeepTD, DeepPTTD])
def test_prediction_learns_the_true_values(cls):
    agent = cls(SPEC, target_every=None, **SMALL)
    walk(agent, 300, choose=1)
    assert agent.policy(None).values(IMAGES[:3]) == pytest.approx([0.25, 0.5, 1], abs=0.03)


@pytest.mark.parametrize("cls", [DeepQLearning, DeepPTQ])
def test_control_learns_the_optimal_action_values(cls):
    agent = cls(SPEC, target_every=20, epsilon=0.8, **SMALL)
    walk(agent, 500)
    found = agent.policy(None).action_values(IMAGES[:3])
    np.testing.assert_allclose(found, [[0.125, 0.25], [0.125, 0.5], [0.25, 1]], atol=0.05)


@pytest.mark.parametrize("target_every", [None, 1000])
def test_computing_repeats_once_gives_the_plain_gradient(target_every):
    settings = SMALL | {"learning_rate": 0.5, "optimiser": "sgd", "target_every": target_every}
    agent = DeepPTQ(SPEC, epsilon=1, **settings)
    walk(agent, 60)
    learner = agent.learner
    batch = learner.replay.sample(16, np.random.default_rng(0))
    pairs, _, actions, rewards, terminated = batch
    plain = copy.deepcopy(learner.network)
    onward = (learner.target or plain).values(pairs[:, 1]).max(1)
    targets = torch.tensor(rewards + 0.5 * ~terminated * onward).float()
    torch.nn.functional.mse_loss(plain(pairs[:, 0])[range(16), actions], targets).backward()
    torch.optim.SGD(plain.parameters(), 0.5).step()
    before = flat(learner.network)
    learner._update(*batch)
    assert (flat(plain) - before).abs().max() > 1e-3
    torch.testing.assert_close(flat(learner.network), flat(plain))


def test_consolidation_moves_the_values_into_p_alone():
    agent = DeepPTTD(SPEC, target_every=None, permanent_rate=0.01, **SMALL)
    network = agent.learner.network
    untrained = flat(network.permanent)
    walk(agent, 150, choose=1)
    assert torch.equal(flat(network.permanent), untrained)
    learned, trunk = agent.policy(None), flat(network.trunk)
    agent.end_task()
    assert torch.equal(flat(network.trunk), trunk)
    assert network.transient(network.embed(IMAGES)).abs().max() < 0.01
    values = agent.policy(None).values(IMAGES[:3])
    assert values == pytest.approx(learned.values(IMAGES[:3]), abs=0.03) and values[2] > 0.9


def test_with_a_period_the_transient_head_is_scaled():
    agent = DeepPTQ(SPEC, period=5, decay=0.5, **SMALL)
    before = flat(agent.learner.network.transient)
    walk(agent, 5)
    assert torch.equal(flat(agent.learner.network.transient), before / 2)
    assert torch.equal(flat(agent.learner.target), flat(agent.learner.network))


@pytest.mark.parametrize(("cls", "keeps"), [(DeepTD, True), (DeepTDReset, False)])
def test_a_switch_empties_the_replay_and_only_reset_forgets(cls, keeps):
    agent = cls(SPEC, target_every=None, **SMALL)
    walk(agent, 100, choose=1)
    agent.begin_task(None)
    assert not len(agent.learner.replay) and agent.updates == 85
    assert (agent.policy(None).values(IMAGES[[2]])[0] > 0.5) == keeps


@pytest.mark.parametrize("setting", ["learning_rate", "permanent_rate"])
def test_divergence_names_the_step_size(setting):
    agent = DeepPTTD(SPEC, optimiser="sgd", **SMALL | {setting: 1000})
    with pytest.raises(FloatingPointError, match=f"lower {setting}=1000\\."):
        walk(agent, 100, choose=1)
        agent.end_task()


def test_the_presets_build_the_papers_networks():
    def count(agent, suite):
        entry = make_entry(agent, load_suite(suite), "paper")
        return entry.code.load()(entry.public, **entry.settings).parameter_count

    assert count("pt-td", "grid-prediction-image") == 104 + 264 + 2 * (3873 * 64 + 65)
    trunk, head = 321 * 16 + 65 * 32 + 129 * 64, 257 * 128 + 129 * 64 + 65 * 3
    assert count("q-learning", "minigrid-room") == trunk + head


def test_it_refuses_what_is_not_a_large_enough_image():
    with pytest.raises(UsageError, match="need images"):
        DeepTD(Spec(spaces.Discrete(3), spaces.Discrete(2)))
    with pytest.raises(UsageError, match="too small"):
        DeepTD(SPEC, filters=(4, 4, 4, 4))
