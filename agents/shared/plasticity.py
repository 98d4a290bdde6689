"""Five signs of a network's ability to learn, which every learner reports as diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from crlbench import Array

from ..networks import Network

STATES = 1024  # recent ones, which must outnumber a layer's units for its rank to show
DORMANT = 0.1  # τ


def measure(network: Network, states: Any, batch: Any, gradient: Any) -> dict[str, float]:
    """Of a copy, which this changes. `gradient` is the task loss's, at its outputs on `batch`."""
    layers, before = network.hidden(states), network.weights()
    network.adam = False  # so that a step of size 1 is the gradient itself
    network.forward(batch)
    network.descend(gradient, 1.0)
    return (of_activations(layers) if layers else {}) | {
        "weight_norm": float(np.linalg.norm(before)),
        "gradient_norm": float(np.linalg.norm(before - network.weights())),
    }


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
