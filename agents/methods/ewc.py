"""Elastic weight consolidation (Kirkpatrick et al., 2017), and its online form (Schwarz et al.)."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ..settings import Count, Fraction, NonNegative, Presets
from .importance import Regularised

FLOOR = 1e-5  # of ω on SAC, as in Continual World


class EWC(Regularised):
    presets: Presets = {"*/smoke": {"samples": 16}}

    def __init__(
        self,
        learner: Any,
        *,
        strength: NonNegative = 1.0,  # λ
        samples: Count = 2560,  # recent states, over which ω is a mean
        online: bool = False,
        decay: Fraction = 0.99,  # γ, if online
        free_head: bool = False,  # for use with multihead
    ) -> None:
        super().__init__(learner, strength / 2 if online else strength, free_head)
        self.samples, self.online, self.decay = samples, online, decay

    def measure(self) -> list[Tensor]:
        """The diagonal of the Fisher information. Each sample's own gradient is squared."""
        learner, batch = self.learner, self.learner.recent_batch(self.samples)
        if learner.name == "dqn":
            return self.mean_over_samples(torch.square, [self.value], batch.states, batch.actions)
        count = learner.output_size - (learner.name == "ppo")
        term = self.gaussian if learner.name == "sac" else self.categorical
        terms = [functools.partial(term, i) for i in range(count)]
        fisher = self.mean_over_samples(torch.square, terms, batch.states)
        return [x.clamp(min=FLOOR) for x in fisher] if learner.name == "sac" else fisher

    def value(self, state: Tensor, action: Tensor) -> Tensor:
        """ω = (∂Q(s, a))²."""
        return self.learner.network(state)[0, action]

    def gaussian(self, i: int, state: Tensor) -> Tensor:
        """ω = Σ_j ((∂μ_j)² + 2·(∂σ_j)²) / σ_j²."""
        pi = self.learner.distribution(state)
        return (torch.cat([pi.mean, math.sqrt(2) * pi.stddev]) / pi.stddev.detach()).ravel()[i]

    def categorical(self, action: int, state: Tensor) -> Tensor:
        """ω = Σ_a π(a|s)·(∂ log π(a|s))²."""
        log_pi = self.learner.distribution(state).logits[0, action]
        return log_pi.detach().exp().sqrt() * log_pi

    def accumulate(self, measured: list[Tensor]) -> None:
        """Online, Ω ← γ·Ω + ω/‖ω‖, and the penalty has a factor of ½."""
        if self.online:
            norm = torch.stack([x.norm() for x in measured]).norm().clamp(min=1e-30)
            self.importance = [self.decay * x for x in self.importance]
            measured = [x / norm for x in measured]
        super().accumulate(measured)
