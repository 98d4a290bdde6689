"""TD and PT-TD as models of dopamine, whose signal is the TD error δ.

V(s) = M_s·(θ + w), where the successor representation M starts as the identity, and may learn.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from crlbench import Array, Spec, Step, UsageError

from ..settings import Fraction
from .approximators import Linear
from .learner import Learner
from .methods import Continuing
from .online import OnlineLearner
from .prediction import PTTD, TD


class OnSuccessors(Linear):
    """A linear function whose features x(s) are row s of the successor representation M."""

    def __init__(self, successors: Array) -> None:
        super().__init__([len(successors)], outputs=1)
        self.successors = successors

    def features(self, observations: Array) -> Array:
        return self.successors[observations]


class Dopamine(Continuing):
    """Reports δ at each state. M learns last in a trial, after any consolidation and decay."""

    learner: OnlineLearner

    def __init__(self, spec: Spec, *, successor_rate: Fraction = 0.0, **settings: Any) -> None:
        if not isinstance(spec.observation_space, spaces.Discrete):
            raise UsageError(
                f"This model needs Discrete observations, not {spec.observation_space}."
            )
        self.successor_rate = successor_rate
        self.identity = np.eye(spec.observation_space.n)
        self.successors = self.identity.copy()
        self.pending = np.zeros_like(self.identity)  # this trial's changes to M
        self.errors: dict[int, float] = {}
        super().__init__(spec, **settings)

    def new_learner(self) -> Learner:
        self.refuse_chosen_features("This model has one M")
        permanent = OnSuccessors(self.successors) if self.has_permanent else None
        transient = OnSuccessors(self.successors)
        return OnlineLearner(transient, permanent, self.spec.discount, self.learning_rate)

    def observe(self, step: Step) -> None:
        super().observe(step)
        state = step.observations.item()
        self.errors[state] = self.learner.error
        if not self.successor_rate:
            return
        # M_s ← M_s + η·(e_s + γ·M_s′ − M_s), for all of the trial's states at once.
        m, onward = self.successors, 0.0 if step.terminated[0] else self.spec.discount
        self.pending[state] = (
            self.identity[state] + onward * m[step.next_observations[0]] - m[state]
        )
        if step.terminated[0] or step.truncated[0]:
            m += self.successor_rate * self.pending
            self.pending[:] = 0

    def diagnostics(self) -> dict[str, Any]:
        return {"TD_error": [self.errors[state] for state in sorted(self.errors)]}


class DopamineTD(Dopamine, TD):
    pass


class DopaminePT(Dopamine, PTTD):
    pass
