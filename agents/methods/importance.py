"""What L2, EWC and MAS share: a pull towards the last task's weights, by their importance."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .finetune import Finetune


class Regularised(Finetune):
    """L = L_learner + λ·Σ Ω·(θ − θ*)². At each boundary, θ* ← θ and Ω ← Ω + ω."""

    def __init__(self, learner: Any, strength: float, free_head: bool) -> None:
        super().__init__(learner)
        self.strength, self.free_head = strength, free_head
        self.importance = [torch.zeros_like(w) for w in learner.network.parameters()]  # Ω

    def measure(self) -> list[Tensor]:
        """ω, for each parameter."""
        raise NotImplementedError

    def accumulate(self, measured: list[Tensor]) -> None:
        for total, new in zip(self.importance, measured, strict=True):
            total.add_(new)

    def end_task(self) -> None:
        if self.strength:
            self.accumulate(self.measure())
            pairs = zip(self.importance, self.learner.in_head, strict=True)
            stiffness = [0 if head and self.free_head else self.strength * x for x, head in pairs]
            self.learner.pull(self, list(self.learner.network.parameters()), stiffness)

    def mean_over_samples(
        self, size: Callable[[Tensor], Tensor], quantities: Iterable[Any], *columns: Tensor
    ) -> list[Tensor]:
        """mean over samples of Σ over quantities of size(∂quantity/∂θ)."""
        totals = [torch.zeros_like(x) for x in self.importance]
        for quantity in quantities:
            for gradients in self.learner.sample_gradients(quantity, *columns):
                for total, gradient in zip(totals, gradients, strict=True):
                    total.add_(size(gradient))
        return [total / len(columns[0]) for total in totals]
