"""Which layers a network has, and where each lies in one flat vector of weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from crlbench import Array

from ..spaces import holds_pixels

ALIGNMENT = 16  # floats in a cache line


@dataclass(frozen=True)
class Layer:
    """Weights are [y, x, in, out] in a convolution, [in, out] if dense, [out, in] in the head."""

    kind: Literal["conv", "dense", "head"]
    shape: tuple[int, ...]
    weights: slice
    biases: slice
    stride: int = 1

    @property
    def fan_in(self) -> int:
        return self.shape[1] if self.kind == "head" else math.prod(self.shape[:-1])


class Encoding:
    """The compact form in which observations are stored and handed to a network."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.kind: Literal["index", "bits", "pixels", "numbers"]
        self.shape: tuple[int, ...]  # as the first layer sees it; channels come last
        self.channels_first = False
        if isinstance(space, spaces.Discrete):
            self.kind, self.shape = "index", (int(space.n),)
        elif isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) == 3:
            binary = space.dtype == bool or isinstance(space, spaces.MultiBinary)
            self.kind = "bits" if binary else "pixels" if holds_pixels(space) else "numbers"
            a, b, c = space.shape
            self.channels_first = a < min(b, c) and b == c
            self.shape = (b, c, a) if self.channels_first else (a, b, c)
        else:
            self.kind, self.shape = "numbers", (spaces.flatdim(space),)

    def __call__(self, observations: Array) -> Array:
        if self.channels_first:
            observations = np.moveaxis(observations, -3, -1)
        if self.kind == "bits":
            return np.packbits(observations, axis=-1, bitorder="little")
        if self.kind == "index":
            return observations.astype(np.int64)
        if self.kind == "pixels":
            return observations
        if len(self.shape) == 3:
            return observations.astype(np.float32)
        return np.array([spaces.flatten(self.space, one) for one in observations], np.float32)


class Architecture:
    """Convolutions for grids and images, dense ReLU layers, then a linear head.

    A grid of up to 32×32 gets MinAtar's single 3×3 convolution and one dense layer. A larger
    image gets two strided convolutions. Anything else gets two dense layers.
    """

    def __init__(self, encoding: Encoding, outputs: int, filters: int, units: int) -> None:
        self.encoding = encoding
        shape = encoding.shape
        plan: list[tuple[Any, tuple[int, ...], int]] = []
        if len(shape) == 3 and min(shape[:2]) >= 3:
            large = min(shape[:2]) > 32
            for size, stride in [(8, 4), (4, 2)] if large else [(3, 1)]:
                plan.append(("conv", (size, size, shape[2], filters), stride))
                shape = (*((side - size) // stride + 1 for side in shape[:2]), filters)
            plan.append(("dense", (math.prod(shape), units), 1))
        else:
            plan += [("dense", (math.prod(shape), units), 1), ("dense", (units, units), 1)]
        plan.append(("head", (outputs, units), 1))

        self.size = 0
        # The first dense layer leads, where the compiled kernel expects it.
        order = sorted(range(len(plan)), key=lambda i: plan[i][0] != "dense")
        weights = {i: self._reserve(math.prod(plan[i][1])) for i in order}
        self.layers = [
            Layer(kind, dims, weights[i], self._reserve(outputs if kind == "head" else dims[-1]), s)
            for i, (kind, dims, s) in enumerate(plan)
        ]
        self.trunk, self.head = self.layers[:-1], self.layers[-1]
        self.count = int(self.mask(self.layers).sum())

    def _reserve(self, count: int) -> slice:
        start = self.size
        self.size += -(-count // ALIGNMENT) * ALIGNMENT
        return slice(start, start + count)

    def mask(self, layers: Sequence[Layer]) -> Array:
        """True at the weights and biases of these layers."""
        mask = np.zeros(self.size, bool)
        for layer in layers:
            mask[layer.weights] = mask[layer.biases] = True
        return mask

    def initial_weights(self, rng: np.random.Generator) -> Array:
        """Kaiming-normal weights, and PyTorch's default biases."""
        flat = np.zeros(self.size, np.float32)
        for layer in self.layers:
            scale = layer.fan_in**-0.5
            flat[layer.weights] = rng.normal(0, math.sqrt(2) * scale, len(flat[layer.weights]))
            flat[layer.biases] = rng.uniform(-scale, scale, len(flat[layer.biases]))
        return flat
