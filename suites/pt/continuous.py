"""A random walk on the unit square, from near its centre to a corner.

Its true values come from rollouts, and are kept in continuous.values.json. To make them again:
python -m crlbench.suites.pt.continuous
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import Array, Truth

DISCOUNT = 0.99
MOVES = [(0.0, -0.1), (0.0, 0.1), (-0.1, 0.0), (0.1, 0.0)]
NOISE = 0.01
GOAL_RADIUS = 0.1  # in L1 distance
CENTRES, WIDTH = 26, 0.03  # the lattice of Gaussians, and their σ
REACH = WIDTH * math.sqrt(2 * math.log(2))  # where a Gaussian falls to one half
LATTICE = np.stack(np.meshgrid(*[np.linspace(0, 1, 15)] * 2, indexing="ij"), axis=-1)
VALUES = Path(__file__).with_suffix(".values.json")


class ContinuousGrid(gym.Env[Array, Any]):
    """`rewards` are those of the corners (0, 0), (0, 1), (1, 0) and (1, 1)."""

    discount = DISCOUNT

    def __init__(self, rewards: Sequence[float]) -> None:
        self.rewards = np.reshape(rewards, (2, 2)).astype(float)
        self.observation_space = gym.spaces.Box(0, 1, (CENTRES**2,), np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = tuple(self.np_random.uniform(0.45, 0.55, 2).tolist())
        return features(*self.position), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        (x, y), (dx, dy), draw = self.position, MOVES[action], self.np_random.random
        x = min(max(x + dx + NOISE * (2 * draw() - 1), 0.0), 1.0)
        y = min(max(y + dy + NOISE * (2 * draw() - 1), 0.0), 1.0)
        self.position = x, y
        ended = min(x, 1 - x) + min(y, 1 - y) < GOAL_RADIUS
        reward = float(self.rewards[round(x), round(y)]) if ended else 0.0
        return features(x, y), reward, ended, False, {}

    def behaviour(self) -> int:
        return int(self.np_random.random() * len(MOVES))

    def truth(self) -> Truth:
        """The values at the points of a 15×15 lattice outside the goals, all weighted alike."""
        values = np.tensordot(self.rewards, _mirrored(json.loads(VALUES.read_text())))
        live = ~_in_goal(LATTICE)
        observations = np.array([features(*point) for point in LATTICE[live]])
        return Truth(observations, values[live], np.full(live.sum(), 1 / live.sum()))


def features(x: float, y: float) -> Array:
    """A feature is active if its Gaussian is at least ½ here, and the active ones sum to 1.

    `REACH` is less than the Gaussians' spacing, so only the four around the point can be active.
    """
    gaps = CENTRES - 1
    row, column = int(x * gaps), int(y * gaps)
    active = [
        i * CENTRES + j
        for i in (row, row + 1)
        for j in (column, column + 1)
        if math.hypot(i / gaps - x, j / gaps - y) <= REACH
    ]
    vector = np.zeros(CENTRES**2, np.float32)
    for index in active:
        vector[index] = 1 / len(active)
    return vector


def _in_goal(points: Array) -> Array:
    return np.minimum(points, 1 - points).sum(-1) < GOAL_RADIUS


def _mirrored(table: Any) -> Array:
    """A lattice of values for the corner (0, 0), reflected for each corner: [2, 2, 15, 15]."""
    values = np.array(table)
    return np.array([[values, values[:, ::-1]], [values[::-1], values[::-1, ::-1]]])


def corner_values(rollouts: int = 5000, seed: int = 0) -> Array:
    """The lattice's values when the corner (0, 0) pays 1, and the others 0."""
    rng, side = np.random.default_rng(seed), len(LATTICE)
    reached = np.zeros((2, 2, side, side))  # the discounted chance of ending in each corner
    for i, j in np.argwhere(~_in_goal(LATTICE)):
        points, weight = np.tile(LATTICE[i, j], (rollouts, 1)), 1 / rollouts
        while len(points):
            moves = rng.choice(MOVES, len(points)) + rng.uniform(-NOISE, NOISE, points.shape)
            points = np.clip(points + moves, 0, 1)
            ended = _in_goal(points)
            np.add.at(reached[:, :, i, j], tuple(points[ended].round().astype(int).T), weight)
            points, weight = points[~ended], weight * DISCOUNT
    # The square has eight symmetries, and each gives another estimate.
    values = np.mean([_mirrored(reached[corner])[corner] for corner in np.ndindex(2, 2)], axis=0)
    return (values + values.T) / 2


if __name__ == "__main__":
    rows = ",\n".join(json.dumps(row) for row in corner_values().round(4).tolist())
    VALUES.write_text(f"[\n{rows}\n]\n")
else:
    gym.register("crlbench/ContinuousGrid-v0", f"{__name__}:ContinuousGrid", order_enforce=False)
