"""PyTorch weights in one flat vector, so Adam is one fused kernel and methods see one array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from crlbench import Array

from .architecture import ALIGNMENT
from .optimiser import BETA_1, BETA_2, EPSILON


class FlatWeights:
    """Named tensors, their gradients and their optimiser.

    `self[name]` and `self.gradients[name]` are views, and everything changes in place, as a CUDA
    graph needs. With `autograd`, the views are leaves, whose `backward` adds to the gradients.
    Whole vectors go in and out as [1, index], since methods are written with a run axis.
    """

    def __init__(
        self,
        initial: Mapping[str, Array],
        device: str = "cpu",
        epsilon: float = EPSILON,
        autograd: bool = False,
    ) -> None:
        self.shapes = {name: array.shape for name, array in initial.items()}
        self.epsilon, self.autograd = epsilon, autograd
        self.parts: dict[str, slice] = {}
        size = 0
        for name, array in initial.items():
            self.parts[name] = slice(size, size + array.size)
            size += array.size + -array.size % ALIGNMENT
        self.count = sum(array.size for array in initial.values())
        self.flat = torch.zeros(size, device=device)
        self.mean, self.square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self.steps = torch.zeros((), device=device)
        self.frozen: torch.Tensor | None = None
        self._make_views()
        self.load(self.flatten(initial))

    def _make_views(self) -> None:
        self.gradient = torch.zeros_like(self.flat)
        self.views, self.gradients = (
            {name: vector[part].view(self.shapes[name]) for name, part in self.parts.items()}
            for vector in (self.flat, self.gradient)
        )
        for name in self.parts if self.autograd else ():
            self.views[name] = self.views[name].detach().requires_grad_()
            self.views[name].grad = self.gradients[name]

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.views[name]

    def flatten(self, named: Mapping[str, Array]) -> Array:
        flat = np.zeros((1, len(self.flat)), np.float32)
        for name, part in self.parts.items():
            flat[0, part] = named[name].ravel()
        return flat

    def named(self, weights: Array | None = None) -> dict[str, Array]:
        """A copy of its weights, or these others, by name."""
        flat = self.weights() if weights is None else weights
        return {name: flat[0, part].reshape(self.shapes[name]) for name, part in self.parts.items()}

    def mask(self, *names: str) -> Array:
        mask = np.zeros(len(self.flat), bool)
        for name in names:
            mask[self.parts[name]] = True
        return mask

    def weights(self) -> Array:
        return self.flat.cpu().numpy()[None].copy()

    def load(self, weights: Array) -> None:
        self.flat.copy_(torch.tensor(weights[0]))

    def restart_optimiser(self) -> None:
        for tensor in (self.mean, self.square, self.steps):
            tensor.zero_()

    def restrict(self, trainable: Array) -> None:
        """Let `descend` change only these. With no momentum left, the rest stay bit-identical.

        The first call adds work to `descend`, so it must come before any CUDA graph of it.
        """
        if self.frozen is None:
            self.frozen = torch.zeros_like(self.flat, dtype=torch.bool)
        self.frozen.copy_(torch.tensor(~trainable[0]))
        self.mean.masked_fill_(self.frozen, 0)

    def descend(self, rate: float | torch.Tensor, max_norm: float | None = None) -> None:
        """One Adam step on the gradients. A rate that changes inside a graph must be a tensor."""
        if self.frozen is not None:
            self.gradient.masked_fill_(self.frozen, 0)
        if max_norm is not None:
            self.gradient.mul_((max_norm / (self.gradient.norm() + 1e-6)).clamp_(max=1))
        self.steps.add_(1)
        state = self.flat, self.gradient, self.mean, self.square, self.steps
        adam_step([state], rate, self.epsilon)
        if self.autograd:
            self.gradient.zero_()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("views", "gradient", "gradients")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_views()


def adam_step(
    vectors: Sequence[tuple[torch.Tensor, ...]],
    rate: float | torch.Tensor,
    epsilon: float = EPSILON,
) -> None:
    """One kernel for all the vectors, each as its weights, gradient, two moments and step count."""
    weights, gradients, means, squares, steps = map(list, zip(*vectors, strict=True))
    settings = {"beta1": BETA_1, "beta2": BETA_2, "eps": epsilon, "weight_decay": 0.0}
    adam: Any = torch._fused_adam_  # what Adam(fused=True) calls, without its cost for each step
    adam(
        weights,
        gradients,
        means,
        squares,
        [],
        steps,
        lr=rate,
        **settings,
        amsgrad=False,
        maximize=False,
    )


def orthogonal(rng: np.random.Generator, shape: tuple[int, ...], gain: float = 1.0) -> Array:
    """Weights [out, ...] with orthonormal rows, or columns if those are fewer (Saxe et al.)."""
    rows, columns = shape[0], int(np.prod(shape[1:]))
    q, r = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return (gain * (q if rows >= columns else q.T)).reshape(shape).astype(np.float32)
