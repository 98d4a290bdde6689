"""Holding UP on Atari's Freeway, which passes several modes' thresholds without learning."""

import numpy as np

from crlbench import Array, Policy, Spec, Step

UP = 1  # of NOOP, UP and DOWN


class AlwaysUp:
    version = 1

    def __init__(self, spec: Spec) -> None:
        pass

    def act(self, observations: Array) -> Array:
        return np.full(len(observations), UP)

    def observe(self, step: Step) -> None:
        pass

    def policy(self, task: int | None) -> Policy:
        return lambda observations, rng: self.act(observations)
