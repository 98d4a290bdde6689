"""PT-DQN (Anand and Precup, 2023, arXiv 2312.11669), in its fully continual form.

Q = P + T. The transient network T learns by DQN what the permanent network P lacks. Every k
steps, P absorbs some of T, and T decays. It is never told of a switch.
"""

from typing import Annotated, Any, Literal

import numpy as np

from crlbench import Array, Policy, Spec, Step

from ..losses import largest, squared_error, taken
from ..settings import Added, Count, Fraction, NonNegative, Presets
from ..shared.policies import ValuePolicy
from ..shared.replay import Replay, Transitions
from .largebuffer import Reinitialisable


class PTDQN(Reinitialisable):
    version = 2
    presets: Presets = {
        # Two networks of half the width.
        "minatar/*": {"filters": 16, "units": 128},
        "minatar/smoke": {"period": 128},
        "minatar/paper": {"learning_rate": 1e-4, "permanent_rate": 1e-8, "period": 50_000},
        "minatar@2/[sq]*": {"units": 64, "blank_permanent": True},
        "minatar-long/*": {"units": 64, "blank_permanent": True},
        "minatar-long/smoke": {"period": 128},
        "forage/*": {"permanent_rate": 1e-3, "period": 10_000},
        "forage/paper": {
            "learning_rate": 1e-3,
            "permanent_rate": 1e-7,
            "filters": 16,
            "units": 256,
        },
    }

    def __init__(
        self,
        spec: Spec,
        *,
        permanent_rate: NonNegative = 1e-4,  # ᾱ; `learning_rate` is α
        period: Count = 5000,  # k
        decay: Fraction = 0.75,  # λ, applied to T's parameters
        evaluate_on: Literal["sum", "permanent"] = "sum",  # FAME's release evaluates P alone
        blank_permanent: Annotated[bool, Added(False)] = False,  # P starts at 0, not at random
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.permanent_rate, self.period, self.decay = permanent_rate, period, decay
        self.evaluate_on = evaluate_on
        weights = self.new_weights()
        if blank_permanent:  # Otherwise T must cancel noise that dwarfs the gaps between actions.
            weights[self.online.mask(*self.online.head)] = 0
        self.permanent = self.online.copy(weights)  # self.online is T
        self.permanent.adam = False
        self.recent = Replay(period)
        self.parameter_count *= 2

    def begin_task(self, task: int | None) -> None:
        self.consolidate_if_due()
        super().begin_task(task)

    def action_values(self, states: Array) -> Array:
        return self.permanent(states) + self.online(states)

    def next_values(self, batch: Transitions) -> Array:
        """V(s′) = max_a P(s′, a) + T_target(s′, a)."""
        return largest(self.permanent(batch.next_states) + self.target(batch.next_states))

    def loss_gradient(self, values: Array, targets: Array, batch: Transitions) -> Array:
        """L = mean (P(s, a) + T(s, a) − y)², of which only T learns."""
        return super().loss_gradient(self.permanent(batch.states) + values, targets, batch)

    def act(self, observations: Array) -> Array:
        self.consolidate_if_due()
        return super().act(observations)

    def observe(self, step: Step) -> None:
        self.consolidate_if_due()  # in case a subclass acts in its own way
        super().observe(step)
        self.recent.add(self.encode(step.observations), step.actions)
        if self.evaluate_on == "permanent":  # which is at its best once it has absorbed T
            self.consolidate_if_due()

    def consolidate_if_due(self) -> None:
        """As step k + 1 starts, and not as step k ends. Training is the same either way, but a
        task's last step is often a k-th, and its evaluation would find T freshly decayed."""
        if len(self.recent) == self.period:
            self.consolidate()
            self.recent.clear()

    def consolidate(self) -> None:
        """One ordered pass of P towards the frozen targets P_old + T; then T decays."""
        states, actions = self.recent.in_order()
        batches = [slice(i, i + self.batch_size) for i in range(0, self.period, self.batch_size)]
        targets = [taken(self.action_values(states[b]), actions[b]) for b in batches]
        for b, frozen in zip(batches, targets, strict=True):
            values = self.permanent.forward(states[b])
            self.permanent.descend(squared_error(values, actions[b], frozen), self.permanent_rate)
        if not np.isfinite(self.permanent.weights()).all():
            raise FloatingPointError(f"P diverged; lower permanent_rate={self.permanent_rate}.")
        self.updates += len(batches)
        self.online.load(self.decay * self.online.weights())
        self.target.load(self.online.weights())

    def policy(self, task: int | None) -> Policy:
        parts = [self.permanent, self.online] if self.evaluate_on == "sum" else [self.permanent]
        frozen = [part.copy(part.averaged()) for part in parts]
        return ValuePolicy(lambda seen: np.sum([part(self.encode(seen)) for part in frozen], 0))
