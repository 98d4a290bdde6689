"""Memory aware synapses (Aljundi et al., 2018): a weight matters if the outputs depend on it."""

from typing import Any

import torch
from torch import Tensor

from ..settings import Count, NonNegative, Presets
from .importance import Regularised


class MAS(Regularised):
    presets: Presets = {"*/smoke": {"samples": 16}}

    def __init__(
        self,
        learner: Any,
        *,
        strength: NonNegative = 0.1,  # λ
        samples: Count = 2560,  # recent states, over which ω is a mean
        free_head: bool = False,  # for use with multihead
    ) -> None:
        super().__init__(learner, strength, free_head)
        self.samples = samples

    def measure(self) -> list[Tensor]:
        """ω = |∂‖f(s)‖²|."""
        states = self.learner.recent_states(self.samples)
        return self.mean_over_samples(torch.abs, [lambda s: self.outputs(s).square().sum()], states)

    def outputs(self, state: Tensor) -> Tensor:
        """f is Q(s, ·) on DQN, (μ, log σ) on SAC, and the logits on PPO."""
        if self.learner.name == "sac":
            pi = self.learner.distribution(state)
            return torch.cat([pi.mean, pi.stddev.log()])
        outputs = self.learner.network(state)
        return outputs[:, :-1] if self.learner.name == "ppo" else outputs
