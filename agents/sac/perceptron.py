"""Dense ReLU networks in PyTorch, stacked, with their backward pass written out.

That saves autograd's bookkeeping, and every gradient that would go unused.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from crlbench import Array

from ..networks.flat import FlatWeights, orthogonal
from ..networks.layers import Dense, Head

LARGE = 2**16  # oneDNN is worth its overhead for a matrix with at least this many numbers
ONEDNN = torch.backends.mkldnn.is_available()


def initial_weights(
    rng: np.random.Generator, sizes: Sequence[int], copies: int = 1
) -> dict[str, Array]:
    """Orthogonal weights [copy, in, out] with gain 1, and zero biases."""
    named = {}
    for layer, shape in enumerate(itertools.pairwise(sizes)):
        named[f"{layer}.weight"] = np.array([orthogonal(rng, shape) for _ in range(copies)])
        named[f"{layer}.bias"] = np.zeros((copies, 1, shape[1]), np.float32)
    return named


class Perceptron(FlatWeights):
    """One or more networks of the same shape, which all take the same inputs [sample, in].

    One network gives [sample, out], and several give [copy, sample, out].
    """

    @functools.cached_property
    def layers(self) -> list[tuple[str, str]]:
        """The names of each layer's weights and biases."""
        return [(f"{i}.weight", f"{i}.bias") for i in range(len(self.parts) // 2)]

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._trace(inputs)[-1].squeeze(0)

    def forward(self, inputs: Tensor) -> Tensor:
        self.trace = self._trace(inputs)
        return self.trace[-1].squeeze(0)

    def _trace(self, inputs: Tensor) -> list[Tensor]:
        """Each layer's inputs, then the outputs."""
        self.sync()
        trace = [inputs.expand(len(self["0.weight"]), -1, -1)]
        for weight, bias in self.layers:
            x = _product(trace[-1], self[weight]).add_(self[bias])
            trace.append(x if weight in self.head else x.relu_())
        return trace

    def descend(self, gradient: Tensor, rate: Any) -> None:
        gradient = gradient.view_as(self.trace[-1])
        for layer, (weight, bias) in reversed(list(enumerate(self.layers))):
            _product(self.trace[layer].mT, gradient, out=self.gradients[weight])
            torch.sum(gradient, 1, keepdim=True, out=self.gradients[bias])
            if layer:
                gradient = self._back(layer, gradient)
        self.trace = []
        self.step(rate)

    def input_gradient(self, gradient: Tensor, columns: slice) -> Tensor:
        """The loss's gradient at some of the last `forward`'s inputs, [sample, column]."""
        for layer in reversed(range(1, len(self.layers))):
            gradient = self._back(layer, gradient)
        self.trace = []
        return torch.bmm(gradient, self["0.weight"][:, columns].mT).sum(0)

    def _back(self, layer: int, gradient: Tensor) -> Tensor:
        """Pass a gradient back through a layer's weights, and the ReLU before them."""
        weights = self[f"{layer}.weight"].mT
        gradient = gradient * weights if weights.shape[1] == 1 else _product(gradient, weights)
        relu_backward = torch.ops.aten.threshold_backward.grad_input
        return relu_backward(gradient, self.trace[layer], 0, grad_input=gradient)

    def hidden(self, inputs: Tensor) -> list[Array]:
        return [layer[0].cpu().numpy() for layer in self._trace(inputs)[1:-1]]

    def copy(self, weights: Array | None = None) -> Self:
        return type(self)(self.named(weights), self.device)

    def make_modules(self) -> list[nn.Module]:
        named, made = self.named(), []
        for copy in range(len(self["0.weight"])):
            *hidden, head = ((named[w][copy].T, named[b][copy, 0]) for w, b in self.layers)
            trunk = [part for layer in hidden for part in (Dense(*layer), nn.ReLU())]
            made.append(nn.Sequential(*trunk, Head(*head)).to(self.device))
        return list(made)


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
