"""Tabular and linear control: Q-learning, its reset form, and PT-Q-learning."""

from typing import Any

import numpy as np

from crlbench import Array, Policy, Spec

from ..settings import Fraction, Presets
from ..shared.policies import ValuePolicy
from ..shared.spaces import count_actions
from .methods import Continuing, PermanentTransient, Resetting


def best_of_each(values: Array, rng: np.random.Generator) -> Array:
    return np.array([best(row, rng) for row in values.tolist()])


def best(values: list[float], rng: np.random.Generator) -> int:
    """Ties break at random, which is how values that start at zero explore."""
    top = max(values)
    tied = [action for action, value in enumerate(values) if not value < top]
    return tied[int(rng.random() * len(tied))]


class QLearning(Continuing):
    presets: Presets = {
        "grid-control/*": {"learning_rate": 0.5},
        "chain/*": {"learning_rate": 0.3},
    }

    def __init__(self, spec: Spec, *, epsilon: Fraction = 0.1, **settings: Any) -> None:
        self.epsilon, self.outputs = epsilon, count_actions(spec, "Q-learning")
        super().__init__(spec, **settings)

    def act(self, observations: Array) -> Array:
        if self.rng.random() < self.epsilon:
            return self.rng.integers(self.outputs, size=1)
        return np.array([best(self.learner.values(observations)[0].tolist(), self.rng)])

    def policy(self, task: int | None) -> Policy:
        return ValuePolicy(self.learner.frozen(), best_of_each)


class QLearningReset(Resetting, QLearning):
    presets: Presets = {"grid-control/*": {"learning_rate": 0.1}}


class PTQ(PermanentTransient, QLearning):
    presets: Presets = {
        "grid-control/*": {"permanent_rate": 0.01},
        "chain/*": {"permanent_rate": 0.03},
    }
