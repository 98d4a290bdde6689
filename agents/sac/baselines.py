"""The baselines of FAME's Meta-World table: Finetune, Reset and Average."""

import copy
from typing import Any

import torch
from torch import Tensor

from crlbench import Spec

from .learner import SAC, SoftValue


class Finetune(SAC):
    """Keeps its networks, α and optimisers, and empties its replay."""

    needs = "boundaries"

    def begin_task(self, task: int | None) -> None:
        self.warm_up_again()


class Reset(Finetune):
    """Learns every task from scratch."""

    def begin_task(self, task: int | None) -> None:
        if self.task_steps:  # at the first task it is new already
            self.restart(self.actor.flatten(self.new_actor()))
        self.warm_up_again()


class Average(Reset):
    """Reset, whose critics' target is y = r + γ·(1/k)·Σ_j V_j(s′), over the k agents so far."""

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.earlier: list[SoftValue] = []

    def begin_task(self, task: int | None) -> None:
        if self.task_steps:
            self.earlier.append(copy.deepcopy(self.value))
            self.parameter_count += self.actor.count + self.target.count
            self.graphed.forget()
        super().begin_task(task)

    def draws(self) -> int:
        return 2 + len(self.earlier)

    def next_values(self, next_states: Tensor, noise: Tensor) -> Tensor:
        pairs = zip([self.value, *self.earlier], noise, strict=True)
        return torch.stack([value(next_states, draw) for value, draw in pairs]).mean(0)
