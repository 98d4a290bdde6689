"""ReDo (Sokar et al., 2023): recycle the hidden units that have gone dormant."""

from typing import Any

from torch import Tensor

from ..settings import Count, CountOrZero, NonNegative
from .method import Method


def scores(activations: Tensor) -> Tensor:
    """Each unit's mean |h|, over its layer's mean of that. A filter's positions are pooled."""
    means = activations.abs().flatten(0, -2).mean(0)
    return means / means.mean().clamp(min=1e-30)


class ReDo(Method):
    def __init__(
        self,
        learner: Any,
        *,
        threshold: NonNegative = 0.1,  # τ
        period: CountOrZero = 1000,  # F, in updates; with 0, never
        samples: Count = 64,
    ) -> None:
        super().__init__(learner)
        self.threshold, self.period, self.samples = threshold, period, samples
        self.updates = self.recycled = 0

    def after_update(self) -> None:
        self.updates += 1
        if self.period and self.updates % self.period == 0:
            for network in self.learner.networks:
                self.recycle(network, self.learner.recent_states(self.samples, network))

    def recycle(self, network: Any, states: Tensor) -> None:
        learner = self.learner
        layers = zip(
            learner.hidden_layers(network), learner.activations(states, network), strict=True
        )
        # The deepest goes first, or its new weights would read the units recycled below it.
        for layer, activations in reversed(list(layers)):
            if (dormant := scores(activations) <= self.threshold).any():
                learner.redraw(layer, dormant)
                self.recycled += int(dormant.sum())

    def diagnostics(self) -> dict[str, int]:
        return {"recycled": self.recycled}
