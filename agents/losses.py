"""Losses, each given as its gradient at the network's outputs, [sample, action].

Every loss is a mean over the samples. Arrays are NumPy's, or PyTorch's inside a CUDA graph.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from crlbench import Array


def largest(values: Any) -> Array:
    """max_a Q(s, a)."""
    return values.max(-1) if isinstance(values, np.ndarray) else values.amax(-1)


def softmax(logits: Any) -> Array:
    if not isinstance(logits, np.ndarray):
        return logits.softmax(-1)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def one_hot(actions: Any, count: int) -> Array:
    if isinstance(actions, np.ndarray):
        return actions[..., None] == np.arange(count)
    import torch

    return (actions[..., None] == torch.arange(count, device=actions.device)).float()


def taken(values: Any, actions: Any) -> Any:
    """Q(s, a) for each sample's own action."""
    if isinstance(values, np.ndarray):
        return values[np.arange(len(values)), actions]
    if values.is_cpu:
        return values.gather(-1, actions[..., None])[..., 0]
    # The gradient of `gather` is a scatter, whose deterministic form can break a CUDA graph.
    return values.where(one_hot(actions, values.shape[-1]) > 0, 0).sum(-1)


def joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import torch

    return torch.cat(list(parts))


def mean_square(values: Array, targets: Array) -> Array:
    """L = mean (Q(s, a) − y(a))², over the actions too."""
    return (values - targets) * (2 / (len(values) * values.shape[-1]))


def squared_error(values: Array, actions: Array, targets: Array) -> Array:
    """L = mean (Q(s, a) − y)²."""
    errors = values - targets[..., None]
    return errors * one_hot(actions, values.shape[-1]) * (2 / len(values))


def cross_entropy(logits: Array, probabilities: Array) -> Array:
    """L = mean −Σ_a p(a) log softmax(logits)(a), which is KL(p ‖ softmax) up to a constant."""
    return (softmax(logits) - probabilities) / len(logits)
