"""The emphasis M_t of each method: how much a visit to s_t counts in the update.

The step sizes for the corridors and grids, one for each size of suite, are those of the code
released with Anand and Precup (2021). The settings for random-walk are from `crlbench tune`.
"""

from typing import Any

from crlbench import Spec

from ..settings import Positive
from .learner import Learner
from .presets import by_size


class PTD(Learner):
    """Preferential TD: M_t = β_t, so a state is updated as much as it is bootstrapped from."""

    version = 1
    presets = {
        "random-walk/*": {"preference": 0.4, "learning_rate": 1.3},
        **by_size("y-chain", 0.1, 0.1, 0.1, 0.1, 0.1),
        **by_size("elevator", 0.1, 0.1, 0.1, 0.08, 0.08),
        **by_size("hidden-grid-centre", 0.01, 0.01, 0.01),
        **by_size("hidden-grid-random", 0.01, 0.01, 0.01),
    }

    def emphasis(self, beta: float) -> float:
        return beta


class TDLambda(Learner):
    """TD(λ) with λ_t = 1 − β_t: M_t = 1."""

    version = 1
    presets = {
        "random-walk/*": {"preference": 0.4, "learning_rate": 0.5},
        **by_size("y-chain", 0.05, 0.03, 0.01, 0.01, 0.01),
        **by_size("elevator", 0.05, 0.01, 0.01, 0.004, 0.004),
        "elevator*": {"min_preference": 0.01},  # the released code has λ = 0.99 in corridors
        **by_size("hidden-grid-centre", 0.005, 0.001, 0.001),
        **by_size("hidden-grid-random", 0.01, 0.001, 0.001),
    }

    def emphasis(self, beta: float) -> float:
        return 1.0


class ETD(Learner):
    """Emphatic TD (Sutton, Mahmood and White, 2016), on-policy, with a fixed interest i_t.

    F_t = γ·F_{t−1} + i_t, and M_t = (1 − β_t)·i_t + β_t·F_t.
    """

    version = 1
    presets = {
        "*": {"learning_rate": 0.3},
        "random-walk/*": {"preference": 0.1, "learning_rate": 1.3},
        **by_size("y-chain", 3, 2, 1.8, 1.8, 1.2),
        **by_size("elevator", 0.8, 0.8, 0.8, 0.8, 0.8),
        **by_size("hidden-grid-centre", 0.05, 0.01, 0.01),
        **by_size("hidden-grid-random", 0.01, 0.01, 0.01),
    }

    def __init__(self, spec: Spec, *, interest: Positive = 0.01, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.interest = interest

    def begin_episode(self) -> None:
        super().begin_episode()
        self.follow_on = 0.0

    def interest_in(self, beta: float) -> float:
        return self.interest

    def emphasis(self, beta: float) -> float:
        interest = self.interest_in(beta)
        self.follow_on = self.discount * self.follow_on + interest
        return (1 - beta) * interest + beta * self.follow_on


class ETDVariable(ETD):
    """Emphatic TD whose interest follows the preference: i_t = interest·β_t."""

    version = 1
    presets = {
        "*": {"interest": 0.5, "learning_rate": 0.01},
        "random-walk/*": {"preference": 0.1, "learning_rate": 0.26},  # the same updates as ETD
        **by_size("y-chain", 0.3, 0.3, 0.3, 0.3, 0.3),
        **by_size("elevator", 0.1, 0.1, 0.1, 0.08, 0.08),
        **by_size("hidden-grid-centre", 0.001, 0.001, 0.001),
        **by_size("hidden-grid-random", 0.001, 0.0005, 0.0005),
    }

    def interest_in(self, beta: float) -> float:
        return self.interest * beta
