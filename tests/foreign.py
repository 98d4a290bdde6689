"""An environment as someone else might write it, and a suite around it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import write_suite

BOTH = pytest.mark.parametrize("vectorised", [False, True], ids=["plain", "vector"])


class Toy(gym.Env):
    """Pays 1 a step for five steps. Each test changes one thing."""

    observation_space = spaces.Box(0, 1000, (2,), np.float32)
    action_space = spaces.Discrete(2)
    length = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.see(), {}

    def step(self, action):
        self.t += 1
        return self.see(), self.pay(action), self.t == self.length, False, self.tell()

    def see(self):
        return np.array([self.t, 0], np.float32)

    def pay(self, action):
        return 1.0

    def tell(self):
        return {}


def toy(**changes):
    return type("Toy", (Toy,), changes)


def suite_of(make, vectorised=False, registration=None, **changes):
    def vector(num_envs):
        mode = gym.vector.AutoresetMode.SAME_STEP
        return gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)

    gym.registry.pop("Hers-v0", None)
    gym.register("Hers-v0", lambda: make(), vector_entry_point=vector, **registration or {})
    declared = {
        "tasks": {"a": {"env": "Hers-v0"}},
        "sequences": [["a"]],
        "vectorised": vectorised,
        "budgets": {"quick": {"steps_per_task": 20, "num_envs": 1 + vectorised}},
        "bins": 1,
    }
    return write_suite(**declared | changes)


def scores(life):
    tables = life.recorder.tables
    return {row["score"] for row in tables["curves"] + tables["evaluations"]}
