"""TD learning in which a state's preference, β(s) in [0, 1], says how far to bootstrap from it.

Preferential TD (Anand and Precup, 2021), TD(λ) and Emphatic TD all use this learner. They differ
only in the emphasis M_t, which methods.py defines for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np

from crlbench import Array, Spec, Step

from ..settings import CountOrZero, Fraction, Positive, Presets
from ..shared.spaces import require_one_environment
from .values import ValueFunction, value_function

USUAL_PREFERENCE = 0.5  # β, on a suite that gives no preferences
MAX_NORM = 1e12  # beyond any real weights, yet their squared errors are still finite


class Learner(ABC):
    version = 1
    needs = "nothing"
    presets: Presets = {"hidden-grid-*": {"view": "forward", "units": 16}}

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 0.1,
        view: Literal["backward", "forward"] = "backward",
        preference: Fraction | None = None,  # one β for every state, in place of the suite's
        min_preference: Fraction = 0.0,  # a floor under β
        units: CountOrZero = 0,  # of a hidden layer; without one, V is tabular or linear
    ) -> None:
        require_one_environment(spec, "The PTD family")
        self.discount, self.learning_rate, self.view = spec.discount, learning_rate, view
        self.preference, self.min_preference = preference, min_preference
        self.value = value_function(spec.observation_space, units, spec.seed)
        self.updates, self.parameter_count = 0, len(self.value.weights)
        self.begin_episode()

    @abstractmethod
    def emphasis(self, beta: float) -> float:
        """Return M_t. This is called once for each step, in order."""

    def begin_episode(self) -> None:
        self.trace = np.zeros_like(self.value.weights)
        self.episode: list[Step] = []

    def observe(self, step: Step) -> None:
        if self.view == "backward":
            self.backward_view(step)
        else:
            self.episode.append(step)
        if step.terminated[0] or step.truncated[0]:
            if self.view == "forward":
                self.forward_view(self.episode)
            self.begin_episode()

    def backward_view(self, step: Step) -> None:
        """e_t = γ(1 − β_t)·e_{t−1} + M_t·∇V(s_t), and w ← w + α·δ_t·e_t."""
        beta = self.beta(step)
        self.trace *= self.discount * (1 - beta)
        if emphasis := self.emphasis(beta):
            self.trace += self.value.gradient(step.observations, np.array([emphasis]))
        error = step.rewards[0] + self.discount * self.next_value(step)
        error -= self.value.values(step.observations)[0]
        self.move(error * self.trace)

    def forward_view(self, episode: Sequence[Step]) -> Array:
        """w ← w + α·Σ_t M_t·(G_t − V(s_t))·∇V(s_t). Gives the errors G_t − V(s_t).

        G_t = r_{t+1} + γ·[β_{t+1}·V(s_{t+1}) + (1 − β_{t+1})·G_{t+1}]
        """
        states = np.concatenate([step.observations for step in episode])
        betas = [self.beta(step) for step in episode]
        emphases = np.array([self.emphasis(beta) for beta in betas])
        values = self.value.values(states)
        errors, onward = np.empty(len(episode)), self.next_value(episode[-1])
        for t in reversed(range(len(episode))):
            target = episode[t].rewards[0] + self.discount * onward
            errors[t] = target - values[t]
            onward = betas[t] * values[t] + (1 - betas[t]) * target
        self.move(self.value.gradient(states, emphases * errors))
        return errors

    def beta(self, step: Step) -> float:
        """β_t, the preference of the state that the step leaves."""
        if self.preference is not None:
            beta = self.preference
        elif "preference" not in step.info:
            beta = USUAL_PREFERENCE
        elif not 0 <= (beta := float(step.info["preference"][0])) <= 1:
            raise ValueError(f"The suite gave a preference of {beta}; it must be from 0 to 1.")
        return max(beta, self.min_preference)

    def next_value(self, step: Step) -> float:
        """V(s_{t+1}), which is 0 after a termination, but not after a truncation."""
        return 0.0 if step.terminated[0] else self.value.values(step.next_observations)[0]

    def move(self, direction: Array) -> None:
        self.value.weights += self.learning_rate * direction
        require_bounded(self.value.weights, "learning_rate", self.learning_rate)
        self.updates += 1

    def policy(self, task: int | None) -> ValueFunction:
        return self.value.frozen()


def require_bounded(weights: Array, setting: str, step_size: float) -> None:
    if not weights @ weights < MAX_NORM**2:  # NaN fails too
        raise FloatingPointError(f"The weights diverged; lower {setting}={step_size}.")
