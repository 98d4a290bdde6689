"""The foraging world."""

import pickle

import numpy as np
import pytest

import crlbench
from crlbench.jobs.planning import make_entry
from crlbench.suites.forage.env import MOVES, Forage
from crlbench.training.environments import Environments

SUITE = crlbench.load_suite("forage")


def wander(count):
    """Long straight runs, which cross patches in every direction."""
    return np.repeat(np.random.default_rng(0).integers(4, size=count // 50), 50).tolist()


def test_the_view_moves_with_the_agent_which_eats_what_it_steps_on():
    env, rewards, seen = Forage([2, -1, 0.1]), np.array([2, -1, 0.1]), set()
    view, _ = env.reset(seed=0)
    for number, action in enumerate(wander(10_000)):
        if number == 5000:
            env.switch(rewards := np.array([-1, 2, 0.1]))
        dy, dx = MOVES[action]
        after, reward, terminated, truncated, _ = env.step(action)
        assert reward == view[5 + dy, 5 + dx] @ rewards and not (terminated or truncated)
        view[5 + dy, 5 + dx] = False
        assert np.array_equal(view[1 + dy : 10 + dy, 1 + dx : 10 + dx], after[1:10, 1:10])
        view = after
        seen.add(reward)
    assert seen == {0, 2, -1, 0.1}


def test_items_have_jellybeanworlds_densities_and_cluster_by_colour():
    env, views = Forage([0, 0, 0]), []
    env.reset(seed=0)
    for _ in range(20_000):
        views.append(env.step(1)[0][:5, -2:])  # fresh land, off the agent's own row
    views = np.array(views)
    np.testing.assert_allclose(views.mean((0, 1, 2)), np.exp([-3.5, -3.5, -6]), rtol=0.3)
    beside_blue = views[:, :, 1][views[:, :, 0, 0]].mean(0)
    assert beside_blue[0] > 0.3 and beside_blue[1] < 0.01 and views.sum(-1).max() == 1


def test_a_pickle_is_small_and_goes_on_exactly():
    envs = Environments(SUITE, ["blue"], [1])
    actions = wander(2000)
    for action in actions[:1000]:
        envs.step([action])
    saved = pickle.dumps(envs)
    again = pickle.loads(saved)
    assert len(saved) < 40_000
    for action in actions[1000:]:
        assert envs.step([action])[1] == again.step([action])[1]
    assert np.array_equal(envs.observations, again.observations)


@pytest.mark.parametrize("budget", ["quick", "paper"])
def test_pt_dqn_consolidates_every_10000_steps(budget):
    assert make_entry("pt-dqn", SUITE, budget).settings["period"] == 10_000
