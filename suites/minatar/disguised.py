"""A MinAtar game in disguise: as hard as before, but new to a network that has learned it."""

from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import Array

from .env import MinAtar


class Disguised(MinAtar):
    """The screen is turned by `turns` quarter turns, and then mirrored or not.

    The agent's channel i is the game's `channel_order[i]`, and likewise for its actions.
    """

    def __init__(
        self,
        game: str,
        turns: int,
        mirrored: bool,
        channel_order: list[int],
        action_order: list[int],
        render_mode: str | None = None,
    ) -> None:
        super().__init__(game, len(channel_order), render_mode)
        for name, order, size in (
            ("channel_order", channel_order, len(channel_order)),
            ("action_order", action_order, 6),
        ):
            if sorted(order) != list(range(size)):
                raise ValueError(f"{name} must hold each number from 0 to {size - 1} once")
        places = np.rot90(np.arange(np.prod(self.shape)).reshape(self.shape), turns)
        self.places = np.ascontiguousarray(places[:, :: -1 if mirrored else 1, channel_order])
        self.action_order = action_order

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        return super().step(self.action_order[action])

    def _observation(self) -> Array:
        return super()._observation().take(self.places)


gym.register("crlbench/DisguisedMinAtar-v0", f"{__name__}:Disguised", order_enforce=False)
