"""Policies that are evaluated. Each holds a function that no longer changes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crlbench import Array

from ..losses import softmax

Choose = Callable[[Array, np.random.Generator], Array]


def greedy(outputs: Array, rng: np.random.Generator) -> Array:
    return outputs.argmax(-1)


@dataclass(frozen=True)
class ValuePolicy:
    action_values: Callable[[Array], Array]
    choose: Choose = greedy

    def __call__(self, observations: Array, rng: np.random.Generator) -> Array:
        return self.choose(self.action_values(observations), rng)


@dataclass(frozen=True)
class LogitPolicy:
    logits: Callable[[Array], Array]
    choose: Choose = greedy

    def __call__(self, observations: Array, rng: np.random.Generator) -> Array:
        return self.choose(self.logits(observations), rng)

    def action_distribution(self, observations: Array) -> Array:
        return softmax(self.logits(observations).astype(np.float64))
