import json

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import OneHotPartialObsWrapper

from crlbench import list_suites, load_suite
from crlbench.suites.pt import continuous
from crlbench.training.building import make_env

SUITES = [suite.name for suite in list_suites() if suite.path.parent.name == "pt"]


def env_of(suite, task):
    return make_env(load_suite(suite), task).unwrapped


def sampled_return(env, discount, episodes, place=lambda: None):
    """The mean discounted return of the suite's own policy, and its standard error."""
    env.reset(seed=0)
    returns = []
    for _ in range(episodes):
        env.reset()
        place()
        total, weight, ended = 0.0, 1.0, False
        while not ended:
            _, reward, ended, _, _ = env.step(env.behaviour())
            total, weight = total + weight * reward, weight * discount
        returns.append(total)
    return np.mean(returns), np.std(returns) / episodes**0.5


@pytest.mark.parametrize("name", SUITES)
def test_the_environment_is_sound_and_has_the_suites_discount(name):
    suite = load_suite(name)
    env = env_of(name, suite.sequences[0][0])
    check_env(env, skip_render_check=True)
    if hasattr(env, "mdp"):
        assert env.mdp.discount == suite.discount


@pytest.mark.parametrize(
    ("task", "paying"), [("top", 1), ("bottom", 23), ("left", 15), ("right", 9)]
)
def test_the_corner_grid_is_worth_most_beside_the_paying_corners(task, paying):
    truth = env_of("grid-prediction", task).truth()
    values = dict(zip(truth.observations, truth.values, strict=True))
    assert len(values) == 21
    assert values[12] == pytest.approx(0.1614, abs=1e-4)
    assert values[paying] == pytest.approx(max(values.values()))


def test_the_corner_grids_truth_matches_its_returns():
    mean, error = sampled_return(env_of("grid-prediction-fourier", "left"), 0.9, 3000)
    assert abs(mean - 0.1614) < 3 * error


def test_every_view_has_the_same_truth():
    plain = env_of("grid-prediction", "top").truth()
    for view, scale in ("linear", 1), ("fourier", 1), ("image", 10):
        truth = env_of(f"grid-prediction-{view}", "top").truth()
        np.testing.assert_allclose(truth.values, scale * plain.values)
        np.testing.assert_allclose(truth.weights, 1 / 21 if view == "image" else plain.weights)
        assert len(np.unique(truth.observations, axis=0)) == 21


def test_the_views_of_a_cell():
    linear, fourier, image = (
        env_of(f"grid-prediction-{view}", "top").features[5 * 2 + 4]
        for view in ("linear", "fourier", "image")
    )
    assert np.flatnonzero(linear).tolist() == [2, 9]
    np.testing.assert_allclose(fourier[:4], [1, -1, 0, 0], atol=1e-12)  # c = 00, 01, 10, 11
    red, green = ((image == colour).all(-1) for colour in ((255, 0, 0), (0, 255, 0)))
    assert red.sum() == red[21:27, 35:41].sum() == 36
    assert green.sum() == 4 * 36
    assert (image[:7] == 128).all() and (image[-7:] == 128).all()


def test_continuous_features_are_binarised_gaussians_that_sum_to_one():
    centres = np.array(list(np.ndindex(26, 26))) / 25
    for point in [*np.random.default_rng(0).random((200, 2)), (0, 1), (1, 0.5), (1, 1)]:
        active = np.exp(-((centres - point) ** 2).sum(1) / (2 * 0.03**2)) >= 0.5
        np.testing.assert_allclose(continuous.features(*point), active / active.sum(), rtol=1e-6)


@pytest.mark.parametrize(("task", "point"), [("top", (3, 9)), ("right", (12, 1))])
def test_the_continuous_truth_matches_its_returns(task, point):
    env, position = env_of("grid-prediction-continuous", task), continuous.LATTICE[point].tolist()
    truth = env.truth()
    [row] = np.flatnonzero((truth.observations == continuous.features(*position)).all(1))
    mean, error = sampled_return(env, 0.99, 600, lambda: setattr(env, "position", position))
    assert len(truth.values) == 213
    assert abs(mean - truth.values[row]) < 3 * error


def test_the_stored_continuous_values_are_what_rollouts_give():
    stored = np.array(json.loads(continuous.VALUES.read_text()))
    assert np.sqrt(np.mean((continuous.corner_values(20, seed=1) - stored) ** 2)) < 0.025


def test_the_control_grid_slips_and_blocks():
    mdp = env_of("grid-control", "corner").mdp
    right = mdp.transitions[6 * 1 + 1, 1]  # from (1, 1), towards the block at (1, 2)
    assert {s: right[s] for s in np.flatnonzero(right)} == {1: 0.05, 7: 0.9, 13: 0.05}
    assert np.flatnonzero(~mdp.reachable()).tolist() == [8, 9, 15]
    assert mdp.rewards[mdp.terminal].tolist() == [-1, 1]
    assert 0.5 < mdp.optimal_action_values()[0].max() < 0.95**9


@pytest.mark.parametrize(("task", "action"), [("left", 0), ("right", 1)])
def test_the_chain_pays_at_the_named_end_and_its_light_stays_put(task, action):
    env = env_of("chain", task)
    assert env.mdp.optimal_action_values()[3].argmax() == action
    assert env.features[[0, 3, 6]].tolist() == [[1, 0, 0, 1], [0.5, 1, 0.5, 0.875], [0, 0, 1, 0.75]]


@pytest.mark.parametrize(
    ("task", "centre"), [("left", -0.2152), ("right", -0.1073), ("up", 0.4314), ("down", 0.3235)]
)
def test_the_drift_grids_values(task, centre):
    values = env_of("successor", task).truth().values.reshape(15, 15)
    assert values[7, 7] == pytest.approx(centre, abs=1e-4)
    assert values[[0, 7, 14, 7], [7, 0, 7, 14]] == pytest.approx([2, -1, 1.5, -0.5])


LEFT, RIGHT, FORWARD = range(3)
TO_A = [FORWARD] * 8 + [RIGHT] + [FORWARD] * 6
TO_B = [FORWARD] * 6 + [RIGHT] + [FORWARD] * 8


@pytest.mark.parametrize(
    ("task", "route", "paid"), [("near", TO_A, 5), ("near", TO_B, 0), ("far", TO_B, 5)]
)
def test_the_rooms_goals_end_the_episode_and_pay(task, route, paid):
    env = env_of("minigrid-room", task)
    env.reset(seed=0)
    env.world.agent_pos, env.world.agent_dir = (1, 9), 3
    outcomes = [env.step(action)[1:3] for action in route]
    assert outcomes == [(0, False)] * 14 + [(paid, True)]


def test_the_room_stacks_minigrids_own_one_hot_views_and_stops_at_100_steps():
    env, rng = env_of("minigrid-room", "near"), np.random.default_rng(0)

    def view():
        seen = MiniGridEnv.gen_obs(env.world)
        return OneHotPartialObsWrapper(env.world).observation(seen)["image"]

    observation, views = env.reset(seed=0)[0], [view()] * 4
    for count in range(1, 101):
        assert np.array_equal(observation, np.concatenate(views[-4:], axis=-1))
        observation, _, terminated, truncated, _ = env.step(rng.integers(3))
        views.append(view())
        assert (terminated, truncated) == (False, count == 100)


def test_the_room_starts_anywhere_along_its_bottom_row():
    env, starts = env_of("minigrid-room", "near"), set()
    for seed in range(100):
        env.reset(seed=seed)
        starts.add((*env.world.agent_pos, env.world.agent_dir))
    assert starts == {(x, 9, heading) for x in range(1, 5) for heading in range(4)}
