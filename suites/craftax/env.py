"""Craftax-Classic's symbolic game, as a Gymnasium vector environment."""

import importlib.util
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from crlbench import Array

# These are in the order of the craftax package's array of achievements.
ACHIEVEMENTS = (
    "collect_wood",
    "place_table",
    "eat_cow",
    "collect_sapling",
    "collect_drink",
    "make_wood_pickaxe",
    "make_wood_sword",
    "place_plant",
    "defeat_zombie",
    "collect_stone",
    "place_stone",
    "eat_plant",
    "defeat_skeleton",
    "make_stone_pickaxe",
    "make_stone_sword",
    "wake_up",
    "place_furnace",
    "collect_coal",
    "collect_iron",
    "collect_diamond",
    "make_iron_pickaxe",
    "make_iron_sword",
)


class Craftax(VectorEnv[Array, Array, Array]):
    """Death terminates an episode, and the step limit truncates it. Each gets a new world."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, num_envs: int = 1, max_steps: int = 10_000) -> None:
        if importlib.util.find_spec("craftax") is None:  # importing it takes seconds
            raise ModuleNotFoundError("No module named 'craftax'", name="craftax")
        self.num_envs, self.max_steps = num_envs, max_steps
        self.single_observation_space = gym.spaces.Box(0, 1, (1345,), np.float32)
        self.single_action_space = gym.spaces.Discrete(17)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        from .game import Worlds

        super().reset(seed=seed)
        self.worlds = Worlds()
        return self.worlds.start(self._keys(self.num_envs)), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        observations, rewards, dead, lengths = self.worlds.step(np.asarray(actions))
        truncated = ~dead & (lengths >= self.max_steps)
        ended = dead | truncated
        info: dict[str, Any] = {}
        if ended.any():
            last = np.full(self.num_envs, None)
            unlocked = dict(zip(ACHIEVEMENTS, self.worlds.achievements().T & ended, strict=True))
            unlocked |= {f"_{name}": ended for name in ACHIEVEMENTS}  # Gymnasium's masks
            info = {"final_obs": last, "_final_obs": ended}
            info |= {"final_info": unlocked, "_final_info": ended}
            for row, key in zip(np.flatnonzero(ended), self._keys(ended.sum()), strict=True):
                last[row] = observations[row].copy()
                observations[row] = self.worlds.restart(int(row), key)
        return observations, rewards, dead, truncated, info

    def _keys(self, count: int) -> Array:
        return self.np_random.integers(2**32, size=(count, 2), dtype=np.uint32)


gym.register("crlbench/Craftax-v0", vector_entry_point=f"{__name__}:Craftax")
