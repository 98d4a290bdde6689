"""Continual backprop (Dohare et al., 2024): keep replacing the least useful hidden units."""

from typing import Any

import torch
from torch import Tensor

from ..settings import Count, CountOrZero, Fraction
from .method import Method


class Units:
    """What is known of one hidden layer's units."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.owed = layer, 0.0  # replacements, with their fraction
        zeros = layer.incoming.weight.new_zeros
        self.age, self.utility, self.mean = (zeros(layer.size) for _ in range(3))

    def outgoing_size(self) -> Tensor:
        """The mean |w| of each unit's outgoing weights."""
        total, count = torch.zeros_like(self.age), 0
        for reader in self.layer.outgoing:
            sizes = reader.weight.abs().transpose(0, 1).flatten(1).sum(1)
            total.index_add_(0, self.layer.readers(reader), sizes)
            count += reader.weight.numel() // self.layer.size
        return total / max(count, 1)


class ContinualBackprop(Method):
    def __init__(
        self,
        learner: Any,
        *,
        replacement_rate: Fraction = 1e-4,  # ρ
        maturity: CountOrZero = 1000,  # m, in updates
        decay: Fraction = 0.99,  # η
        period: Count = 10,  # updates between two measurements, each of which counts for them all
        samples: Count = 64,
    ) -> None:
        super().__init__(learner)
        self.rate, self.maturity, self.decay = replacement_rate, maturity, decay
        self.period, self.samples, self.updates, self.replaced = period, samples, 0, 0
        self.units = [list(map(Units, learner.hidden_layers(one))) for one in learner.networks]

    def after_update(self) -> None:
        self.updates += 1
        if not self.rate or self.updates % self.period:
            return
        for network, layers in zip(self.learner.networks, self.units, strict=True):
            states = self.learner.recent_states(self.samples, network)
            for units, h in zip(layers, self.learner.activations(states, network), strict=True):
                self.measure(units, h.flatten(0, -2))
            # The deepest goes first, or its new weights would read the units replaced below it.
            for units in reversed(layers):
                self.replace(units)

    def measure(self, units: Units, h: Tensor) -> None:
        """u ← η·u + (1 − η)·mean|h|·mean|outgoing weights|."""
        share = 1 - self.decay**self.period
        units.age += self.period
        units.utility.lerp_(h.abs().mean(0) * units.outgoing_size(), share)
        units.mean.lerp_(h.mean(0), share)

    def replace(self, units: Units) -> None:
        """Of the units older than m, a share ρ at each update, by the least u / (1 − η^age)."""
        eligible = units.age > self.maturity
        units.owed += self.rate * self.period * int(eligible.sum())
        if not (count := min(int(units.owed), int(eligible.sum()))):
            return
        correction = (1 - self.decay**units.age).clamp(min=1e-12)
        chosen = (
            (units.utility / correction).where(eligible, torch.inf).topk(count, largest=False)[1]
        )
        # The next layer's biases take over what these units gave on average.
        given = torch.zeros_like(units.mean).index_copy_(
            0, chosen, (units.mean / correction)[chosen]
        )
        for reader in (one for one in units.layer.outgoing if one.bias is not None):
            weights = reader.weight.reshape(*reader.weight.shape[:2], -1).sum(2)
            reader.bias += weights @ given[units.layer.readers(reader)]
        self.learner.redraw(units.layer, chosen)
        units.age[chosen] = units.utility[chosen] = units.mean[chosen] = 0
        units.owed -= count
        self.replaced += count

    def diagnostics(self) -> dict[str, int]:
        return {"replaced": self.replaced}
