"""Average, a baseline of FAME's Meta-World table."""

import copy
from typing import Any

import torch
from torch import Tensor

from crlbench import Spec

from .learner import SAC, SoftValue


class Average(SAC):
    """Starts a new agent for each task, whose critics' target averages all k agents so far.

    y = r + γ·(1/k)·Σ_j V_j(s′)
    """

    needs = "boundaries"

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.earlier: list[SoftValue] = []

    def begin_task(self, task: int | None) -> None:
        if self.steps:
            self.earlier.append(copy.deepcopy(self.value))
            self.parameter_count += self.online.count + self.target.count
            self.forget_graphs()
        self.start_over()

    def draws(self) -> int:
        return 2 + len(self.earlier)

    def next_values(self, next_states: Tensor, noise: Tensor) -> Tensor:
        pairs = zip([self.value, *self.earlier], noise, strict=True)
        return torch.stack([value(next_states, draw) for value, draw in pairs]).mean(0)
