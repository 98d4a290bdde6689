"""Five signs of a network's ability to learn, which every learner reports as diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from crlbench import Array

from ..networks import Network

STATES = 1024  # recent ones, which must outnumber a layer's units for its rank to show
EVERY = 32 * STATES  # samples learned from between two measurements, which keeps their cost near 1%
DORMANT = 0.1  # τ


class Gauge:
    """Says when to measure, and holds the latest signs until they are read."""

    def __init__(self, every: int = EVERY) -> None:
        self.every, self.samples = every, 0
        self.latest: dict[str, float] = {}

    def is_due(self, samples: int) -> bool:
        """Count an update that learns from this many samples."""
        self.samples += samples
        return self.samples % self.every < samples

    def is_due_within(self, samples: int) -> bool:
        return self.samples % self.every + samples >= self.every

    def read(self) -> dict[str, float]:
        latest, self.latest = self.latest, {}
        return latest


def measure(network: Network, states: Any, batch: Any, gradient: Any) -> dict[str, float]:
    """Of a copy, which this changes. `gradient` is the task loss's, at its outputs on `batch`."""
    layers, before = network.hidden(states), network.weights()
    network.adam = False  # so that a step of size 1 is the gradient itself
    network.forward(batch)
    network.descend(gradient, 1.0)
    return signs(layers, np.linalg.norm(before), np.linalg.norm(before - network.weights()))


def signs(layers: Sequence[Array], weight_norm: Any, gradient_norm: Any) -> dict[str, float]:
    norms = {"weight_norm": float(weight_norm), "gradient_norm": float(gradient_norm)}
    return (of_activations(layers) if layers else {}) | norms


def of_activations(layers: Sequence[Array]) -> dict[str, float]:
    """Each hidden layer is [sample, unit]. The shares are of all their units together."""
    means = [np.abs(layer).mean(0) for layer in layers]
    dormant = np.concatenate([mean <= DORMANT * mean.mean() for mean in means])
    return {
        "dormant_share": float(dormant.mean()),
        "dead_share": float((np.concatenate(means) == 0).mean()),
        "effective_rank": effective_rank(layers[-1]),
    }


def effective_rank(features: Array) -> float:
    """exp(−Σ p·log p), where p = σ/Σσ and σ are the singular values. Zeros have rank 0."""
    if not np.isfinite(features := features.astype(float)).all():
        return float("nan")
    squares = np.linalg.eigvalsh(features.T @ features)
    if not len(singular := np.sqrt(squares[squares > 0])):
        return 0.0
    shares = singular / singular.sum()
    return float(np.exp(-shares @ np.log(shares)))
