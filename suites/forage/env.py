"""An endless plain with clusters of blue and red items, and scattered green ones."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import Array

BLUE, RED, GREEN = range(3)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
SIGHT = 5  # cells in each direction
PATCH, PLOT, CLUSTER = 32, 8, 4  # sides in cells: a patch holds plots, and a plot a cluster
# A quarter of the plots have a blue cluster, and a quarter a red one. Half full, they give each
# colour 1/32 of the cells: JellyBeanWorld's intensities are e^−3.5 ≈ 1/33, and e^−6 for green.
CLUSTER_FILL, GREEN_DENSITY = 0.5, np.exp(-6)


class Forage(gym.Env[Array, Any]):
    """Stepping on an item eats it for its reward. There are no walls, and no episodes.

    Only the 3×3 patches around the agent exist. Land beyond them is forgotten, and grows anew.
    """

    def __init__(self, rewards: Sequence[float]) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (2 * SIGHT + 1, 2 * SIGHT + 1, 3), np.bool_)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.switch(rewards)

    def switch(self, rewards: Sequence[float]) -> None:
        if len(rewards) != 3:
            raise ValueError(f"rewards must be three, for blue, red and green, not {rewards}")
        self.rewards = [float(reward) for reward in rewards]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.land = self._grow(3 * PATCH, 3 * PATCH)
        self.y = self.x = 3 * PATCH // 2
        self.land[self.y, self.x] = False
        return self._view(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        dy, dx = MOVES[action]
        self.y, self.x = self.y + dy, self.x + dx
        # The land scrolls only once the agent is a quarter of a patch beyond the middle one, so
        # that pacing back and forth over a border does not grow new food.
        if max(abs(2 * self.y - 3 * PATCH), abs(2 * self.x - 3 * PATCH)) > 3 * PATCH // 2:
            self._scroll(dy, dx)
        cell = self.land[self.y, self.x]
        reward = sum(value for value, here in zip(self.rewards, cell.tolist(), strict=True) if here)
        cell[:] = False
        return self._view(), float(reward), False, False, {}

    def _view(self) -> Array:
        y, x = self.y, self.x
        return self.land[y - SIGHT : y + SIGHT + 1, x - SIGHT : x + SIGHT + 1].copy()

    def _scroll(self, dy: int, dx: int) -> None:
        """Drop the row or column of patches behind the agent, and grow one ahead."""
        self.land = np.roll(self.land, (-dy * PATCH, -dx * PATCH), (0, 1))
        edges = {-1: slice(PATCH), 0: slice(None), 1: slice(-PATCH, None)}
        ahead = self.land[edges[dy], edges[dx]]
        ahead[:] = self._grow(*ahead.shape[:2])
        self.y, self.x = self.y - dy * PATCH, self.x - dx * PATCH

    def _grow(self, height: int, width: int) -> Array:
        rng, land = self.np_random, np.zeros((height, width, 3), bool)
        for plot in np.ndindex(height // PLOT, width // PLOT):
            if (colour := rng.integers(4)) in (BLUE, RED):
                y, x = PLOT * np.array(plot) + rng.integers(PLOT - CLUSTER + 1, size=2)
                items = rng.random((CLUSTER, CLUSTER)) < CLUSTER_FILL
                land[y : y + CLUSTER, x : x + CLUSTER, colour] = items
        land[..., GREEN] = (rng.random((height, width)) < GREEN_DENSITY) & ~land.any(-1)
        return land


gym.register("crlbench/Forage-v0", f"{__name__}:Forage", order_enforce=False)
