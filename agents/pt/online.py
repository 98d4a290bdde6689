"""The tabular and linear learner: one TD(0) or Q-learning update a step."""

import copy
import functools
from typing import Any

import numpy as np

from crlbench import Array, Step

from .approximators import Output, Table
from .learner import Guard, Values

AUTOMATIC_RATE = 0.1
BLOCK = 256  # targets are worked out this many at a time, to keep memory small


class OnlineLearner:
    """With a single output this is TD(0), and with an output for each action it is Q-learning.

    Without a `learning_rate`, α is 0.1 over the largest ‖x‖² so far, to suit any scale of features.
    """

    def __init__(
        self,
        transient: Table,
        permanent: Table | None,
        discount: float,
        learning_rate: float | None,
    ) -> None:
        self.transient, self.permanent, self.discount = transient, permanent, discount
        self.automatic, self.learning_rate = learning_rate is None, learning_rate or AUTOMATIC_RATE
        self.parameter_count = sum(part.weights.size for part in (transient, permanent) if part)
        self.predicting = transient.weights.shape[1] == 1
        self.guard, self.updates = Guard(), 0
        self.error: Any = 0.0  # the latest δ

    def values(self, observations: Array) -> Array:
        return _sum(self.permanent, self.transient, observations)

    def frozen(self) -> Values:
        return functools.partial(_sum, *copy.deepcopy((self.permanent, self.transient)))

    def learn(self, step: Step) -> None:
        """w ← w + α·δ·∇T(s, a)."""
        state, output = step.observations[0], self.output(step.actions[0])
        if self.automatic:
            largest = max(self.transient.squared_gradient(state), 1)
            self.learning_rate = min(self.learning_rate, AUTOMATIC_RATE / largest)
        self.error = self.target(step) - self.values(state)[output]
        self.guard.check(self.size(self.error), "learning_rate", self.learning_rate)
        self.transient.add(state, output, self.learning_rate * self.error)
        self.updates += 1

    def target(self, step: Step) -> Any:
        """r + γ·max_a V(s′, a), where V is 0 after a termination, but not after a truncation."""
        reward = step.rewards.item()
        self.guard.note(reward)
        if step.terminated[0]:
            return reward
        return reward + self.discount * max(self.values(step.next_observations[0]).tolist())

    def output(self, action: Any) -> Output:
        """The outputs that a step with this action updates."""
        return 0 if self.predicting else action

    def size(self, error: Any) -> float:
        return abs(error)

    def fit_permanent(self, observations: Array, actions: Array, rate: float) -> None:
        """θ ← θ + ᾱ·(y − P(s, a))·∇P(s, a) for each visit in order, with y = P_old + T."""
        old, permanent = self.frozen(), self.permanent
        assert permanent is not None
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(actions), BLOCK):
                states, taken = (array[start : start + BLOCK] for array in (observations, actions))
                for state, output, y in zip(
                    states, map(self.output, taken), old(states), strict=True
                ):
                    permanent.add(state, output, rate * (y[output] - permanent(state)[output]))
                self.guard.check(np.abs(permanent(states)).max(), "permanent_rate", rate)
        self.updates += len(actions)

    def decay(self, factor: float) -> None:
        self.transient.weights *= factor

    def start_task(self) -> None:
        """It keeps no experience."""


def _sum(permanent: Table | None, transient: Table, observations: Array) -> Array:
    if permanent is None:
        return transient(observations)
    return permanent(observations) + transient(observations)
