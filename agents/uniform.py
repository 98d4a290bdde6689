"""Uniform random play: the floor of every control suite."""

from typing import Any

import numpy as np
from gymnasium import spaces

from crlbench import Array, Policy, Spec, Step


class Random:
    version = 1

    def __init__(self, spec: Spec) -> None:
        self.space: Any = spec.action_space
        bounded = isinstance(self.space, spaces.Box) and self.space.is_bounded()
        self.interval = bounded and np.dtype(self.space.dtype).kind == "f"
        self.rng = np.random.default_rng(spec.seed)

    def draw(self, observations: Array, rng: np.random.Generator) -> Array:
        if isinstance(self.space, spaces.Discrete):
            return rng.integers(self.space.n, size=len(observations))
        if self.interval:
            shape = len(observations), *self.space.shape
            return rng.uniform(self.space.low, self.space.high, shape)
        # Gymnasium's own draw is uniform too, but for an unbounded side of a Box.
        self.space.seed(int(rng.integers(2**31)))
        return np.array([self.space.sample() for _ in observations])

    def act(self, observations: Array) -> Array:
        return self.draw(observations, self.rng)

    def observe(self, step: Step) -> None:
        pass

    def policy(self, task: int | None) -> Policy:
        return self.draw
