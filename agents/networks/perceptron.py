"""Dense ReLU networks in PyTorch, stacked, with their backward pass written out.

A learner gives the gradient of its loss at the outputs, as the DQN family does. That saves
autograd's bookkeeping, and every gradient that would go unused.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from crlbench import Array

from .flat import FlatWeights, orthogonal

LARGE = 2**16  # numbers in a matrix, from which oneDNN repays its cost for each call
ONEDNN = torch.backends.mkldnn.is_available()


def initial_weights(
    rng: np.random.Generator, sizes: Sequence[int], copies: int = 1
) -> dict[str, Array]:
    """Orthogonal weights [copy, in, out] with gain 1, and zero biases."""
    named = {}
    for layer, shape in enumerate(itertools.pairwise(sizes)):
        named[f"w{layer}"] = np.array([orthogonal(rng, shape) for _ in range(copies)])
        named[f"b{layer}"] = np.zeros((copies, 1, shape[1]), np.float32)
    return named


class Perceptron(FlatWeights):
    """Copies of one shape. They share inputs [sample, in], and give [copy, sample, out]."""

    @property
    def depth(self) -> int:
        return len(self.parts) // 2

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.forward(inputs)[-1]

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """A trace for going back: each layer's inputs, then the outputs."""
        trace = [inputs.expand(len(self["w0"]), -1, -1)]
        for layer in range(self.depth):
            x = _product(trace[-1], self[f"w{layer}"]).add_(self[f"b{layer}"])
            trace.append(x.relu_() if layer < self.depth - 1 else x)
        return trace

    def learn(self, trace: list[Tensor], gradient: Tensor, rate: float) -> None:
        """One Adam step, from the loss's gradient at the outputs."""
        for layer in reversed(range(self.depth)):
            _product(trace[layer].mT, gradient, out=self.gradients[f"w{layer}"])
            torch.sum(gradient, 1, keepdim=True, out=self.gradients[f"b{layer}"])
            if layer:
                gradient = self._back(trace, layer, gradient)
        self.descend(rate)

    def input_gradient(self, trace: list[Tensor], gradient: Tensor, columns: slice) -> Tensor:
        """The loss's gradient at some of the inputs, [sample, column]."""
        for layer in reversed(range(1, self.depth)):
            gradient = self._back(trace, layer, gradient)
        return torch.bmm(gradient, self["w0"][:, columns].mT).sum(0)

    def _back(self, trace: list[Tensor], layer: int, gradient: Tensor) -> Tensor:
        """Through a layer's weights, and the ReLU before them."""
        weights = self[f"w{layer}"].mT
        gradient = gradient * weights if weights.shape[1] == 1 else _product(gradient, weights)
        relu_backward = torch.ops.aten.threshold_backward.grad_input
        return relu_backward(gradient, trace[layer], 0, grad_input=gradient)


def _product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """a @ b for each copy. On AMD's processors, oneDNN is twice as fast as the usual MKL."""
    (copies, rows, inner), columns = a.shape, b.shape[2]
    if not (ONEDNN and a.is_cpu and max(rows * inner, inner * columns, rows * columns) >= LARGE):
        return torch.bmm(a, b, out=out)
    linear = torch.ops.mkldnn._linear_pointwise.default
    products = [
        x @ w if columns == 1 else linear(x, w.T, None, "none", [], "")
        for x, w in zip(a, b, strict=True)
    ]
    return products[0][None] if copies == 1 and out is None else torch.stack(products, out=out)
