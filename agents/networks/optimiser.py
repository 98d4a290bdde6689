"""Adam's constants, and the compiled network's bookkeeping."""

from dataclasses import dataclass

import numpy as np

from crlbench import Array

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


@dataclass
class Optimiser:
    """Adam, or plain gradient descent, with one step count for each run.

    Adam:  m ← β₁m + (1 − β₁)g,  v ← β₂v + (1 − β₂)g²,  w ← w − rate·m / (correction·√v + ε)
    SGD:   w ← w − rate·g
    """

    adam: bool
    steps: Array

    def advance(self, learning_rate: float) -> list[tuple[float, float]]:
        """Count a step; give each run's rate and correction, which undo the moments' bias."""
        self.steps += 1
        if not self.adam:
            return [(learning_rate, 1.0)] * len(self.steps)
        return [
            (learning_rate / (1 - BETA_1**t), (1 - BETA_2**t) ** -0.5) for t in self.steps.tolist()
        ]

    @classmethod
    def new(cls, name: str, runs: int) -> "Optimiser":
        return cls(name == "adam", np.zeros(runs, np.int64))
