"""Shrink-and-perturb (Ash and Adams, 2020)."""

from collections.abc import Mapping
from typing import Any

import torch

from ..settings import CountOrZero, Fraction, NonNegative
from .finetune import Finetune


class ShrinkPerturb(Finetune):
    """θ ← (1 − s)·θ + p·φ on each network, where φ is a fresh draw from the initialiser."""

    def __init__(
        self,
        learner: Any,
        *,
        shrink: Fraction = 0.5,  # s
        perturb: NonNegative = 0.5,  # p
        period: CountOrZero = 0,  # updates between two such steps; with 0, one at each boundary
    ) -> None:
        super().__init__(learner)
        self.shrink, self.perturb, self.period, self.updates = shrink, perturb, period, 0

    @staticmethod
    def needs_for(settings: Mapping[str, Any]) -> str:
        return "nothing" if settings.get("period") else "boundaries"

    def begin_task(self, task: int | None) -> None:
        super().begin_task(task)
        if self.learner.steps and not self.period and (self.shrink or self.perturb):
            self.shrink_and_perturb()
            self.learner.restart_optimisers()

    def after_update(self) -> None:
        self.updates += 1
        if self.period and self.updates % self.period == 0:
            self.shrink_and_perturb()

    @torch.no_grad()
    def shrink_and_perturb(self) -> None:
        for network in self.learner.networks:
            fresh = self.learner.new_parameters(network)
            for weight, drawn in zip(network.parameters(), fresh, strict=True):
                weight.mul_(1 - self.shrink).add_(drawn, alpha=self.perturb)
