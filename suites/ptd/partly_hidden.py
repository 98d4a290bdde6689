"""A finite MDP in which some states show only noise."""

from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import MDP, Array, Truth

from ..finite import FiniteEnv

LARGEST = float(np.finfo(np.float32).max)  # Gymnasium's checker warns of infinite bounds


class PartlyHidden(FiniteEnv):
    """A hidden state has β = 0, and shows fresh N(noise_mean, 1) noise in every feature.

    Any other has β = 1, and shows its row of `features`. Error is measured at those alone.
    """

    def __init__(self, mdp: MDP, features: Array, hidden: Array, noise_mean: float) -> None:
        super().__init__(mdp, features)
        self.rows, self.hidden, self.noise_mean = features, hidden, noise_mean
        self.observation_space = gym.spaces.Box(-LARGEST, LARGEST, features.shape[1:], np.float64)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        info = {"preference": 0.0 if self.hidden[self.state] else 1.0}
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, info

    def observation(self) -> Any:
        if self.hidden[self.state]:
            return self.np_random.normal(self.noise_mean, 1, self.rows.shape[1])
        return super().observation()

    def truth(self) -> Truth:
        return even_truth(self, ~self.hidden)


def even_truth(env: FiniteEnv, among: Array | bool = True) -> Truth:
    """v_π at the non-terminal states that `among` selects, all weighted alike."""
    states = np.flatnonzero(among & ~env.mdp.terminal)
    observations = states if env.features is None else env.features[states]
    values = env.mdp.values(env.policy)[states]
    return Truth(observations, values, np.full(len(states), 1 / len(states)))


def require_between(name: str, value: int, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
