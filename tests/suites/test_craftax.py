"""The Craftax adapter, on the real package. Every batch has one size, so it compiles once."""

import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import crlbench
from crlbench import UsageError
from crlbench.agents import minhash
from crlbench.suites.craftax.env import ACHIEVEMENTS, Craftax
from crlbench.training.building import describe
from crlbench.training.environments import Environments

SUITE = crlbench.load_suite("craftax")
ROWS = SUITE.budget("smoke").num_envs
NOOP = np.zeros(ROWS, int)


def edit(env, **changes):
    key, state = env.worlds.worlds
    env.worlds.worlds = key, state.replace(**changes)


def test_the_step_limit_truncates_and_a_new_world_follows():
    env = Craftax(ROWS, max_steps=3)
    first, _ = env.reset(seed=1)
    outcomes = [env.step(NOOP) for _ in range(6)]
    assert [one[3].tolist() for one in outcomes] == [[x] * ROWS for x in [False, False, True] * 2]
    assert not np.any([one[2] for one in outcomes])

    def blocks(seen):
        return [one[:1323].reshape(63, 21)[:, :17].argmax(1).tobytes() for one in seen]

    assert blocks(outcomes[2][4]["final_obs"]) == blocks(first)
    assert len({*blocks(first), *blocks(outcomes[2][0]), *blocks(outcomes[5][0])}) > 2 * ROWS


def test_lava_is_a_death_even_at_the_step_limit():
    from crlbench.suites.craftax.game import jax

    env = Craftax(ROWS, max_steps=1)
    env.reset(seed=1)
    maps = np.array(env.worlds.worlds[1].map)
    maps[0] = 14
    edit(env, map=jax.numpy.array(maps))
    _, rewards, terminated, truncated, _ = env.step(NOOP)
    assert terminated.tolist() == (~truncated).tolist() == [True] + [False] * (ROWS - 1)
    assert rewards[0] == pytest.approx(-0.9)


def test_random_play_is_scored_as_the_package_defines_it():
    envs, rng = Environments(SUITE, ["classic"] * ROWS, [1] * ROWS), np.random.default_rng(0)
    steps, episodes = zip(
        *(envs.step(rng.integers(17, size=ROWS)) for _ in range(500)), strict=True
    )
    episodes = [episode for ended in episodes for episode in ended]
    # 1 for each achievement, and 0.1 for each of the 9 points of health that a death has lost.
    unlocked = [sum(episode.measures.values()) for episode in episodes]
    assert len(episodes) >= 8 and max(unlocked) >= 2
    np.testing.assert_allclose([one.score for one in episodes], np.add(unlocked, -0.9), atol=1e-4)

    seen = np.concatenate([step.next_observations for step in steps])
    dead = np.concatenate([step.terminated for step in steps])
    assert np.array_equal(seen[:, 1335] == 0, dead) and dead.sum() == len(episodes)
    assert all(one in describe(SUITE).observation_space for one in seen[::50])

    # The layout that the tokeniser takes for granted.
    assert (seen[:, :1323].reshape(-1, 63, 21)[..., :17].sum(-1) == 1).all()
    assert (seen[:, 1339:1343].sum(1) == 1).all() and set(seen[:, 1344]) == {0, 1}
    counts = np.count_nonzero(minhash.Craftax()(seen), axis=1)
    assert counts.min() == 52 and counts.mean() < 54


def test_it_has_the_packages_achievements_and_limit_and_writes_no_textures():
    from crlbench.suites.craftax import game

    constants = sys.modules["craftax.craftax_classic.constants"]
    names = [one.name.lower() for one in sorted(constants.Achievement, key=lambda one: one.value)]
    assert names == list(ACHIEVEMENTS) == SUITE.achievements
    assert Craftax().max_steps == game.RULES.max_timesteps
    assert constants.load_all_textures.cache_info().misses == 0


RESUME = """
import pickle, sys, numpy, crlbench
from crlbench.training.building import describe
describe(crlbench.load_suite("craftax"))
assert "jax" not in sys.modules
envs = pickle.load(open("envs.pickle", "rb"))
assert sys.modules["jax"].config.jax_platforms == "cpu"
numpy.save("seen.npy", [envs.step([a] * len(envs.returns))[0].observations for a in range(17)])
"""


def test_a_new_process_loads_jax_late_and_resumes_exactly(monkeypatch):
    envs = Environments(SUITE, ["classic"] * ROWS, [2] * ROWS)
    envs.batch.envs[0].max_steps = 10
    for _ in range(5):
        envs.step(NOOP + 1)
    Path("envs.pickle").write_bytes(saved := cloudpickle.dumps(envs))
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    subprocess.run([sys.executable, "-c", RESUME], check=True)
    seen = [envs.step(NOOP + action)[0].observations for action in range(17)]
    assert np.array_equal(np.load("seen.npy"), seen) and len(saved) < 60_000 * ROWS


def test_without_the_package_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "craftax", None)
    with pytest.raises(UsageError, match=r"\[craftax\]"):
        crlbench.evaluate("random", "craftax")
