"""The environments of the PTD suites, and their true values."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from crlbench import UsageError, load_suite
from crlbench.suites.ptd.chains import Elevator, RandomWalk, YChain
from crlbench.suites.ptd.grids import HiddenGrid
from crlbench.training.building import describe, make_env

CORRIDORS = ["y-chain", "y-chain-25", "elevator", "elevator-25"]
PREDICTION = ["random-walk", *CORRIDORS, "hidden-grid-centre", "hidden-grid-random"]


def env_of(name):
    suite = load_suite(name)
    return make_env(suite, suite.sequences[0][0])


def walk(env, choose, seed=None):
    """An episode's observations, rewards and preferences, each of the state that a step left."""
    (observation, _), rows, ended = env.reset(seed=seed), [], False
    while not ended:
        after, reward, terminated, truncated, info = env.step(choose(observation))
        rows.append((observation, reward, info.get("preference")))
        observation, ended = after, terminated or truncated
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*PREDICTION, "cartpole"])
def test_gymnasium_accepts_it(name):
    check_env(env_of(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("name", PREDICTION)
def test_the_truth_has_the_suites_discount_and_even_weights(name):
    env = env_of(name).unwrapped
    weights = env.truth().weights
    assert env.mdp.discount == load_suite(name).discount
    assert weights == pytest.approx(np.full(len(weights), 1 / len(weights)))


def test_the_random_walk():
    env = RandomWalk()
    assert env.truth().observations.tolist() == list(range(1, 20))
    assert env.truth().values == pytest.approx(np.arange(-9, 10) / 10)
    states, rewards, _ = walk(env, lambda _: 0, seed=0)
    assert states.tolist() == list(range(10, 0, -1))
    assert rewards.tolist() == [0] * 9 + [-1]


@pytest.mark.parametrize("length", [1, 5, 25])
@pytest.mark.parametrize(("action", "reward"), [(0, 2), (1, -1)])
def test_the_y_chain(length, action, reward):
    env = YChain(length)
    seen, rewards, betas = walk(env, lambda _: action, seed=0)
    assert betas.tolist() == [1, *[0] * (length - 1), 1]
    assert rewards.tolist() == [*[0] * length, reward]
    assert np.array_equal(seen[betas == 1], np.eye(3)[[0, 1 + action]])
    assert np.array_equal(env.truth().observations, np.eye(3))
    assert env.truth().values == pytest.approx([0.5, 2, -1])


@pytest.mark.parametrize(
    ("first", "second", "goal", "mean"), [(0, 0, 3, 3), (0, 1, 4, 2), (1, 0, 4, 2), (1, 1, 5, 1)]
)
def test_the_elevator(first, second, goal, mean):
    env, paid = Elevator(3), []
    for seed in range(200):
        seen, rewards, betas = walk(env, lambda x: first if x[0] == 1 else second, seed)
        assert betas.tolist() == [1, 0, 0, 0, 1, 0, 0, 0, 1]
        assert np.array_equal(seen[betas == 1], np.eye(6)[[0, 1 + first, goal]])
        assert not rewards[:-1].any()
        paid.append(rewards[-1])
    assert (np.mean(paid), np.std(paid)) == pytest.approx((mean, 0.2), abs=0.04)
    assert env.truth().values == pytest.approx([2, 2.5, 1.5, 3, 2, 1])


@pytest.mark.parametrize(("name", "mean"), [("elevator-25", 0.5), ("hidden-grid-centre", 0)])
def test_hidden_states_show_fresh_noise(name, mean):
    env = env_of(name).unwrapped
    episodes = [walk(env, lambda _: env.behaviour(), seed) for seed in range(20)]
    noise = np.concatenate([seen[betas == 0] for seen, _, betas in episodes])
    assert (noise.mean(), noise.std()) == pytest.approx((mean, 1), abs=0.04)
    assert len(np.unique(noise)) == noise.size


@pytest.mark.parametrize("size", [8, 12, 16])
def test_which_cells_are_hidden(size):
    corners = np.ones((size, size), bool)
    corners[size // 4 : 3 * size // 4] = corners[:, size // 4 : 3 * size // 4] = False
    assert np.array_equal(HiddenGrid("centre", size).hidden, ~corners.ravel())
    one, same, other = (HiddenGrid("random", size, layout).hidden for layout in (0, 0, 1))
    assert one.sum() == other.sum() == size**2 // 2
    assert not one[-1] and not other[-1]
    assert np.array_equal(one, same) and not np.array_equal(one, other)


@pytest.mark.parametrize(("hide", "measured"), [("centre", 15), ("random", 31)])
def test_a_grids_truth_matches_sweeps_of_the_bellman_equation(hide, measured):
    onward = np.zeros((8, 8))  # what entering each cell is worth
    for _ in range(3000):
        onward[-1, -1] = 5
        edged = np.pad(onward, 1, "edge")
        values = (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]) / 4
        onward = 0.99 * values
    env = HiddenGrid(hide)
    truth = env.truth()
    cells = truth.observations.argmax(-1)
    assert len(cells) == measured and not env.hidden[cells].any()
    assert truth.values == pytest.approx(values.ravel()[cells], abs=1e-9)


def test_a_grid_is_walked_from_its_top_left_quadrant_to_its_far_corner():
    env, starts = HiddenGrid(), set()
    for seed in range(200):
        env.reset(seed=seed)
        starts.add(divmod(env.state, 8))
    assert starts == set(np.ndindex(4, 4))
    seen, rewards, betas = walk(env, lambda _: env.behaviour(), seed=0)
    assert (env.state, rewards[-1], rewards.sum()) == (63, 5, 5)
    assert np.array_equal(betas == 1, np.count_nonzero(seen, axis=1) == 1)


def balance(x):
    return int(x[2] + x[3] > 0)


def test_cartpole_is_gymnasiums_with_scaled_observations_and_200_steps():
    seen, rewards, _ = walk(env_of("cartpole"), balance, seed=3)
    actions = iter([balance(x) for x in seen])
    real, *_ = walk(gym.make("CartPole-v1", max_episode_steps=200), lambda _: next(actions), 3)
    assert rewards.tolist() == [1] * 200
    assert seen * [2.4, 2, 0.21, 2] == pytest.approx(real, abs=1e-6)


def test_cartpole_prefers_states_far_from_the_last_preferred_one():
    env, rng, later = env_of("cartpole"), np.random.default_rng(0), 0
    for seed in range(30):
        seen, _, betas = walk(env, lambda _: int(rng.integers(2)), seed)
        states = seen[:, :3] * [2.4, 2, 0.21]
        assert betas[0] == 1
        for t in range(1, len(states)):
            last = states[np.flatnonzero(betas[:t])[-1]]
            assert betas[t] == (np.abs(states[t] - last) >= [1, 1, 0.1]).any()
        later += betas[1:].sum()
    assert later >= 30


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("y-chain", "length = 5", "length = 0", "length must be a whole number from 1 to 200"),
        ("elevator", "length = 5", "length = 2.5", "not 2.5"),
        ("random-walk", "length = 19", "length = 201", "not 201"),
        ("hidden-grid-centre", "size = 8", "size = 1000", "size must be .* from 4 to 32"),
        ("hidden-grid-centre", '"centre"', '"center"', 'hide must be "centre" or "random"'),
    ],
)
def test_a_bad_keyword_is_refused(tmp_path, name, old, new, message):
    (tmp_path / "copy.toml").write_bytes(
        load_suite(name).path.read_bytes().replace(old.encode(), new.encode())
    )
    with pytest.raises(UsageError, match=message):
        describe(load_suite(tmp_path / "copy.toml"))
