"""Successor features: TD learns ψ = ψ_P + ψ_T in place of values, and V(s) = ψ(s)·ω.

The features φ are one-hot, and the suite gives ω, for which r(s) = φ(s)·ω.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from crlbench import Step, UsageError

from .approximators import Output, Table
from .learner import Learner
from .methods import Prediction
from .online import OnlineLearner
from .prediction import PTTD, TD, TDReset


class SuccessorLearner(OnlineLearner):
    """Its outputs are the entries of ψ, which all learn at every step."""

    def target(self, step: Step) -> Any:
        """φ(s) + γ·ψ(s′)."""
        onward = 0.0 if step.terminated[0] else self.discount
        target = onward * self.values(step.next_observations[0])
        target[step.observations[0]] += 1
        return target

    def output(self, action: Any) -> Output:
        return slice(None)

    def size(self, error: Any) -> float:
        return error.dot(error) ** 0.5


class TDSF(TD):
    def new_learner(self) -> Learner:
        space = self.spec.observation_space
        if not (isinstance(space, spaces.Discrete) and "reward_weights" in self.spec.info):
            raise UsageError("Successor features need Discrete observations and reward_weights.")
        self.refuse_chosen_features("Successor features are tabular")
        size = int(space.n)
        permanent = Table(size, size) if self.has_permanent else None
        return SuccessorLearner(
            Table(size, size), permanent, self.spec.discount, self.learning_rate
        )

    def policy(self, task: int | None) -> Prediction:
        weights = self.spec.info["reward_weights"]
        values = self.learner.values(np.arange(len(weights))) @ weights
        return Prediction(values[:, None].__getitem__)


class TDSFReset(TDReset, TDSF):
    pass


class PTSF(PTTD, TDSF):
    pass
