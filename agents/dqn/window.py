"""Joining steps into the n-step transitions that DQN replays."""

from typing import Any

import numpy as np

from crlbench import Array, Step


class Window:
    """The last n steps of one environment's episode."""

    def __init__(self, length: int, discount: float) -> None:
        self.length, self.discount = length, discount
        self.clear()

    def clear(self) -> None:
        self.steps: list[tuple[Array, Array, float]] = []  # states, actions and reward

    def add(self, states: Array, step: Step, next_states: Array) -> list[tuple[Any, ...]]:
        """Gives the transitions that this step completes, in the order of `Transitions`.

        A termination completes all that are waiting. A truncation drops those that are still
        short of n steps, since their next state would need another discount.
        """
        if self.length == 1:
            return [(states, step.actions, step.rewards, next_states, step.terminated)]
        steps, terminated = self.steps, step.terminated[0]
        steps.append((states, step.actions.copy(), float(step.rewards[0])))
        completed = []
        while len(steps) == self.length or (terminated and steps):
            total = sum(self.discount**k * reward for k, (_, _, reward) in enumerate(steps))
            completed.append((*steps.pop(0)[:2], np.array([total]), next_states, step.terminated))
        if step.truncated[0]:
            self.clear()
        return completed
