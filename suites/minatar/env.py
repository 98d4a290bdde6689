"""MinAtar's games behind one observation space."""

from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import Array
from crlbench.core.pictures import draw_grid

from .package import Environment

CHANNELS = 7  # enough for every game but Seaquest


class MinAtar(gym.Env[Array, Any]):
    """All six actions, sticky actions 0.1, no difficulty ramp, and channels padded with zeros."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}

    def __init__(
        self, game: str, channels: int | None = None, render_mode: str | None = None
    ) -> None:
        self.render_mode = render_mode
        self.game = Environment(game, sticky_action_prob=0.1, difficulty_ramping=False)
        self.shape = (10, 10, channels or max(CHANNELS, self.game.n_channels))
        if self.shape[2] < self.game.n_channels:
            raise ValueError(f"{game} needs channels = {self.game.n_channels} or more")
        self.observation_space = gym.spaces.Box(0, 1, self.shape, np.bool_)
        self.action_space = gym.spaces.Discrete(6)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.game.seed(seed)
            self.game.last_action = 0  # the package keeps it, even when reseeded
        self.game.reset()
        return self._observation(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, terminated = self.game.act(action)
        return self._observation(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        """What the agent sees, with a colour for each channel."""
        return draw_grid(self._observation())

    def _observation(self) -> Array:
        padded = np.zeros(self.shape, bool)
        padded[..., : self.game.n_channels] = self.game.state()
        return padded


gym.register("crlbench/MinAtar-v0", f"{__name__}:MinAtar", order_enforce=False)
