"""A network's vectors as PyTorch tensors, for which Adam is one fused kernel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from crlbench import Array

from .network import BETA_1, BETA_2, EPSILON, Network


class FlatWeights(Network):
    """`self[name]` and `self.gradients[name]` are views.

    With `autograd`, they are leaves, whose `backward` adds to the gradients.
    """

    def __init__(
        self,
        initial: Mapping[str, Array],
        device: str = "cpu",
        epsilon: float = EPSILON,
        autograd: bool = False,
    ) -> None:
        self.device, self.epsilon, self.autograd = device, epsilon, autograd
        super().__init__(initial)
        self.steps = torch.zeros((), device=device)
        self._make_views()

    def _make_views(self) -> None:
        self.gradient = self.zeros(self.size)
        self.views, self.gradients = self.named(self.flat), self.named(self.gradient)
        for name in self.parts if self.autograd else ():
            self.views[name] = self.views[name].detach().requires_grad_()
            self.views[name].grad = self.gradients[name]

    def __getitem__(self, name: str) -> Tensor:
        return self.views[name]

    def zeros(self, size: int) -> Tensor:
        return torch.zeros(size, device=self.device)

    def fill(self, vector: Tensor, values: Array | Tensor) -> None:
        vector.copy_(values if isinstance(values, Tensor) else as_tensor(values, "cpu"))

    def read(self, vector: Tensor) -> Array:
        return vector.cpu().numpy().copy()

    def restart_optimiser(self) -> None:
        for tensor in (self.mean, self.square, self.steps):
            tensor.zero_()

    def restrict(self, trainable: Array | bool) -> None:
        super().restrict(trainable)
        self.mean.mul_(self.trainable)  # or momentum would go on moving the others

    def step(self, rate: float | Tensor, max_norm: float | None = None) -> None:
        """Descend `gradient`. A rate that changes inside a CUDA graph must be a tensor."""
        if len(self.extra):
            self.gradient.add_(self.extra)
        if len(self.stiffness):
            self.gradient.addcmul_(self.stiffness, self.flat - self.anchor)
        if len(self.trainable):
            self.gradient.mul_(self.trainable)
        if max_norm is not None:
            self.gradient.mul_((max_norm / (self.gradient.norm() + 1e-6)).clamp_(max=1))
        rate = rate.float() if isinstance(rate, Tensor) and not rate.is_cpu else float(rate)
        if self.adam:
            # This is what Adam(fused=True) calls, without the optimiser's cost for each step.
            adam(
                [self.flat], [self.gradient], [self.mean], [self.square], [], [self.steps],
                lr=rate, beta1=BETA_1, beta2=BETA_2, eps=self.epsilon, weight_decay=0.0,
                amsgrad=False, maximize=False, fused=True,
            )  # fmt: skip
        else:
            self.flat.sub_(self.gradient.mul_(rate))
        if self.autograd:
            self.gradient.zero_()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("views", "gradient", "gradients")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._make_views()


def as_tensor(array: Array, device: str) -> Tensor:
    """A copy. It is quicker than torch.tensor."""
    return torch.from_numpy(np.array(array)).to(device)


def orthogonal(rng: np.random.Generator, shape: tuple[int, ...], gain: float = 1.0) -> Array:
    """Weights [out, ...] with orthonormal rows, or columns if those are fewer (Saxe et al.)."""
    rows, columns = shape[0], int(np.prod(shape[1:]))
    q, r = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return (gain * (q if rows >= columns else q.T)).reshape(shape).astype(np.float32, order="C")
