"""Three ways to meet a change of task: keep learning, start again, or consolidate.

PT splits the value into V = P + T. The transient part T learns by TD whatever the permanent part
P lacks. From time to time, P absorbs some of T, and T decays.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from crlbench import Array, Spec, Step, UsageError

from ..settings import Count, Fraction, NonNegative, Positive
from ..shared.replay import Replay
from ..shared.spaces import require_one_environment
from .approximators import approximator
from .learner import Learner, Values
from .online import OnlineLearner


@dataclass(frozen=True)
class Prediction:
    """The policy of a prediction agent."""

    outputs: Values

    def values(self, observations: Array) -> Array:
        return self.outputs(observations)[:, 0]


class Continuing:
    """One value function, which keeps learning when the task changes."""

    version = 1
    needs = "nothing"
    has_permanent = False
    outputs = 1
    permanent_features: list[int] | None = None
    transient_features: list[int] | None = None

    def __init__(self, spec: Spec, *, learning_rate: Positive | None = None) -> None:
        require_one_environment(spec, "The PT family")
        self.spec, self.learning_rate = spec, learning_rate
        self.rng = np.random.default_rng(spec.seed)
        self.learner = self.new_learner()

    def new_learner(self) -> Learner:
        space, permanent = self.spec.observation_space, None
        transient = approximator(space, self.outputs, self.transient_features)
        if self.has_permanent:
            permanent = approximator(space, self.outputs, self.permanent_features)
        return OnlineLearner(transient, permanent, self.spec.discount, self.learning_rate)

    def refuse_chosen_features(self, reason: str) -> None:
        if self.permanent_features is not None or self.transient_features is not None:
            raise UsageError(f"{reason}, so P and T cannot choose features.")

    def observe(self, step: Step) -> None:
        self.learner.learn(step)

    def policy(self, task: int | None) -> Any:
        return Prediction(self.learner.frozen())

    @property
    def updates(self) -> int:
        return self.learner.updates

    @property
    def parameter_count(self) -> int:
        return self.learner.parameter_count


class Resetting(Continuing):
    """Learns each task from scratch."""

    needs = "boundaries"

    def begin_task(self, task: int | None) -> None:
        updates, self.learner = self.updates, self.new_learner()
        self.learner.updates = updates


class PermanentTransient(Continuing):
    """Consolidates when a task ends. With a `period`, it does so by the clock instead."""

    has_permanent = True

    def __init__(
        self,
        spec: Spec,
        *,
        permanent_rate: NonNegative | None = None,  # ᾱ; by default α / 30
        period: Count | None = None,  # k
        period_unit: Literal["steps", "episodes"] = "steps",
        decay: Fraction | None = None,  # λ; by default 0 at a boundary, and 0.75 with a period
        buffer_size: Count = 100_000,  # a consolidation uses at most this many latest visits
        permanent_features: list[int] | None = None,  # indices into the observation; by default all
        transient_features: list[int] | None = None,
        **settings: Any,
    ) -> None:
        self.permanent_rate, self.period, self.period_unit = permanent_rate, period, period_unit
        self.decay = (0.75 if period else 0.0) if decay is None else decay
        self.permanent_features, self.transient_features = permanent_features, transient_features
        self.visits, self.clock = Replay(buffer_size), 0
        super().__init__(spec, **settings)

    @staticmethod
    def needs_for(settings: Mapping[str, Any]) -> str:
        return "nothing" if settings["period"] else "boundaries"

    def observe(self, step: Step) -> None:
        super().observe(step)
        self.visits.add(step.observations, step.actions)
        if self.period and (self.period_unit == "steps" or step.terminated[0] or step.truncated[0]):
            self.clock += 1
            if self.clock % self.period == 0:
                self.consolidate()

    def end_task(self) -> None:
        self.consolidate()

    def consolidate(self) -> None:
        """P moves towards P_old + T at the visits since the last time; then w ← λ·w."""
        rate = self.permanent_rate
        if rate is None:
            rate = self.learner.learning_rate / 30
        if rate and len(self.visits):
            observations, actions = self.visits.in_order()
            self.learner.fit_permanent(observations, actions, rate)
        self.learner.decay(self.decay)
        self.visits.clear()
