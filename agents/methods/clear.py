"""CLEAR (Rolnick et al., 2019): replay the whole life, and clone the outputs recorded in it."""

from typing import Any

from crlbench import Step

from ..settings import Count, Fraction, NonNegative, Presets
from ..shared.rehearsal import Samples
from ..shared.replay import Reservoir
from .method import Method


class CLEAR(Method):
    """L = L_learner + c_π·KL(μ ‖ π) + c_V·(V − V̄)². The two cloning terms are on the samples from
    the reservoir, where μ and V̄ are the policy and the value that were recorded with them."""

    presets: Presets = {"ppo:atari-*": {"reservoir_size": 10_000}}  # which is 280 MB of frames

    def __init__(
        self,
        learner: Any,
        *,
        replayed_share: Fraction = 0.5,  # of a batch, that comes from the reservoir
        reservoir_size: Count = 100_000,
        policy_cloning: NonNegative = 0.01,  # c_π
        value_cloning: NonNegative = 0.005,  # c_V
    ) -> None:
        super().__init__(learner)
        self.count = round(replayed_share * learner.batch_size)
        self.weights = policy_cloning, value_cloning
        self.reservoir = Reservoir(max(reservoir_size // learner.spec.num_envs, 1))
        self.fields: list[str] = []

    def observe(self, step: Step) -> None:
        super().observe(step)
        learner = self.learner
        for samples in learner.latest_samples() if self.count else ():
            if (slot := self.reservoir.offer(learner.method_rng)) is not None:
                recorded = learner.record(samples)
                self.reservoir.put(slot, *recorded.values())
                if not self.fields:
                    self.fields = list(recorded)
                    learner.rehearse(self, self.draw, *self.weights, learn=True)

    def draw(self) -> Samples:
        columns = self.reservoir.sample(self.count, self.learner.method_rng)
        return dict(zip(self.fields, columns, strict=True))
