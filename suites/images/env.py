"""Five states in a ring. Each shows a random image of its own class, and has one correct action."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import Array

from .pools import MAX_POOL, STATES, fingerprint, read, remembered

CORRECT, WRONG = (1.0, 0.8), (-0.3, 0.2)  # the mean reward, and the chance of moving on
NOISE = 0.01


class Images(gym.Env[Array, Any]):
    """The correct action is (state + phase) mod 5. There are no episodes."""

    def __init__(self, phase: int = 0, pool: int = 250, data: str | None = None) -> None:
        if pool not in range(1, MAX_POOL + 1):
            raise ValueError(f"pool must be 1 to {MAX_POOL:,} images a class, not {pool!r}")
        self.phase, self.pool, self.path = phase, pool, Path(data) if data else None
        self.pools = [images[:pool] for images in remembered(self.path)]
        self.observation_space = gym.spaces.Box(0, 255, self.pools[0].shape[1:], np.uint8)
        self.action_space = gym.spaces.Discrete(STATES)

    def switch(self, phase: int = 0, pool: int = 250) -> None:
        if pool != self.pool:
            raise ValueError("every task must have the same pool")
        self.phase = phase

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(STATES))
        return self._image(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, moves = CORRECT if action == (self.state + self.phase) % STATES else WRONG
        if self.np_random.random() < moves:
            self.state = (self.state + 1) % STATES
        return self._image(), self.np_random.normal(reward, NOISE), False, False, {}

    def _image(self) -> Array:
        images = self.pools[self.state]
        return images[self.np_random.integers(len(images))].copy()

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint holds the images' hash, and not the images."""
        return vars(self) | {"pools": fingerprint(self.pools)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        pools = [images[: state["pool"]] for images in read(state["path"])]
        if fingerprint(pools) != state["pools"]:
            raise ValueError(f"the images in {state['path'] or 'scikit-learn'} have changed")
        vars(self).update(state, pools=pools)


gym.register("crlbench/Images-v0", f"{__name__}:Images", order_enforce=False)
