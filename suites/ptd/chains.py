"""The random walk, and the two corridor tasks. Each has two actions, taken at random."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from crlbench import MDP, Truth

from ..finite import FiniteEnv
from .partly_hidden import PartlyHidden, even_truth, require_between

MAX_LENGTH = 200


class RandomWalk(FiniteEnv):
    """States 1 to `length` in a row, starting in the middle. The exits pay −1 and +1."""

    def __init__(self, length: int = 19, discount: float = 1.0) -> None:
        require_between("length", length, 1, MAX_LENGTH)
        states = np.arange(length + 2)
        following = np.clip(np.stack([states - 1, states + 1], -1), 0, length + 1)
        rewards = np.zeros(len(states))
        rewards[[0, -1]] = -1, 1
        one_hot = np.eye(len(states))
        start = one_hot[(length + 1) // 2]
        super().__init__(MDP(one_hot[following], rewards, rewards != 0, start, discount))

    def truth(self) -> Truth:
        return even_truth(self)


class Corridors(PartlyHidden):
    """Observable states, numbered from the start, joined by corridors of `between` hidden ones.

    Each of a junction's two actions leads towards an observable state. Leaving a goal pays its
    reward and ends the episode.
    """

    def __init__(
        self,
        junctions: Mapping[int, tuple[int, int]],
        goals: Mapping[int, float],
        between: int,
        discount: float,
    ) -> None:
        end = len(junctions) + len(goals)  # the terminal state; the hidden ones follow it
        following = [[end, end] for _ in range(end + 1)]
        for junction, destinations in junctions.items():
            for action, state in enumerate(destinations):
                for _ in range(between):  # lay the corridor from its far end
                    following.append([state, state])
                    state = len(following) - 1
                following[junction][action] = state
        states, one_hot = np.arange(len(following)), np.eye(len(following))
        rewards = np.array([goals.get(state, 0.0) for state in states.tolist()])[:, None, None]
        mdp = MDP(one_hot[np.array(following)], rewards, states == end, one_hot[0], discount)
        super().__init__(mdp, one_hot[:, :end], hidden=states > end, noise_mean=0.5)


class YChain(Corridors):
    """Two arms of `length` states, of which only the last is observable. They pay +2 and −1."""

    def __init__(self, length: int = 5, discount: float = 1.0) -> None:
        require_between("length", length, 1, MAX_LENGTH)
        super().__init__({0: (1, 2)}, {1: 2.0, 2: -1.0}, length - 1, discount)


class Elevator(Corridors):
    """Up or down, twice, with `length` hidden states after each. Goals pay N(3, 2 or 1, 0.2²)."""

    def __init__(self, length: int = 5, discount: float = 1.0) -> None:
        require_between("length", length, 1, MAX_LENGTH)
        junctions = {0: (1, 2), 1: (3, 4), 2: (4, 5)}
        super().__init__(junctions, {3: 3.0, 4: 2.0, 5: 1.0}, length, discount)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated:
            reward = self.np_random.normal(reward, 0.2)
        return observation, reward, terminated, truncated, info


gym.register("crlbench/RandomWalk-v0", f"{__name__}:RandomWalk", order_enforce=False)
gym.register("crlbench/YChain-v0", f"{__name__}:YChain", order_enforce=False)
gym.register("crlbench/Elevator-v0", f"{__name__}:Elevator", order_enforce=False)
