"""The Q-network: convolutions for grids and images, dense ReLU layers, then a linear head."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from crlbench import Array

from ..networks import Encoding, Network

if TYPE_CHECKING:
    from torch import nn


class Architecture:
    """A grid of up to 32×32 gets MinAtar's single 3×3 convolution and one dense layer.

    A larger image gets two strided convolutions. Anything else gets two dense layers.
    With `layer_norm`, each hidden dense layer is normalised before its ReLU.
    """

    def __init__(
        self, encode: Encoding, outputs: int, filters: int, units: int, layer_norm: bool = False
    ) -> None:
        self.encode, self.widths, shape = encode, (filters, units), encode.shape
        self.layer_norm = layer_norm
        # Weights are [y, x, in, out] in a convolution, [in, out] if dense, [out, in] in the head.
        self.shapes: list[tuple[int, ...]] = []
        self.strides: list[int] = []
        if len(shape) == 3 and min(shape[:2]) >= 3:
            for size, stride in [(8, 4), (4, 2)] if min(shape[:2]) > 32 else [(3, 1)]:
                self.shapes.append((size, size, shape[2], filters))
                self.strides.append(stride)
                shape = (*((side - size) // stride + 1 for side in shape[:2]), filters)
        self.shapes.append((math.prod(shape), units))
        self.shapes += [(units, units)] * (not self.strides) + [(outputs, units)]
        self.is_grid = encode.kind == "bits" and self.strides == [1]

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        """Kaiming-normal weights, and PyTorch's default biases."""
        drawn = {}
        for i, shape in enumerate(self.shapes):
            outputs = shape[0] if i == len(self.shapes) - 1 else shape[-1]
            scale = (math.prod(shape) // outputs) ** -0.5
            drawn[f"{i}.weight"] = rng.normal(0, math.sqrt(2) * scale, shape).astype(np.float32)
            drawn[f"{i}.bias"] = rng.uniform(-scale, scale, outputs).astype(np.float32)
            if self.layer_norm and len(self.strides) <= i < len(self.shapes) - 1:
                drawn[f"{i}.gain"] = np.ones(outputs, np.float32)
                drawn[f"{i}.shift"] = np.zeros(outputs, np.float32)
        return drawn

    def on_kernel(self, device: str) -> bool:
        if device != "cpu" or not self.is_grid:
            return False
        from ..networks import kernel

        return kernel.serves(self.encode.shape[2], *self.widths)

    def network(self, weights: Mapping[str, Array], device: str) -> Network:
        """The compiled network where it applies, else PyTorch's."""
        if self.on_kernel(device):
            from ..networks.compiled import CompiledNetwork

            return CompiledNetwork(weights, self.encode.shape[:2], self.module)
        from ..networks.pytorch import TorchNetwork

        return TorchNetwork(self.module(weights), self.encode.inputs, device)

    def compiled(self, module: "nn.Module", device: str) -> Network | None:
        """The compiled network of a method's module, if that is ours with or without LayerNorm."""
        from ..networks.binding import Binding, arrays_of, is_like

        for layer_norm in (False, True) * self.on_kernel(device):
            like = Architecture(self.encode, self.shapes[-1][0], *self.widths, layer_norm)
            names = like.initial(np.random.default_rng(0))
            if is_like(module, like.module(names)):
                weights = dict(zip(names, arrays_of(module).values(), strict=True))
                network = like.network(weights, device)
                network.bindings = [Binding(module, network.flat)]
                return network
        return None

    def module(self, weights: Mapping[str, Array]) -> "nn.Module":
        import torch
        from torch import nn

        from ..networks.grid_encoder import GridEncoder
        from ..networks.layers import Conv, Dense, Head, layer_norm

        arrays = list(weights.values())
        pairs = zip(arrays[::2], arrays[1::2], strict=True)
        layers: list[nn.Module] = []
        for stride in self.strides:
            weight, bias = next(pairs)
            layers += [Conv(weight.transpose(3, 2, 0, 1), bias, stride), nn.ReLU()]
        layers.append(nn.Flatten())
        for _ in self.shapes[len(self.strides) : -1]:
            weight, bias = next(pairs)
            layers.append(Dense(weight.T, bias))
            layers += [layer_norm(*next(pairs)), nn.ReLU()] if self.layer_norm else [nn.ReLU()]
        layers.append(Head(*next(pairs)))
        if not self.is_grid:
            return nn.Sequential(*layers)
        with torch.random.fork_rng(devices=[]):
            encoder = GridEncoder(spaces.MultiBinary(self.encode.shape), *self.widths)
        encoder.layers = nn.Sequential(*layers[:4])
        return nn.Sequential(encoder, *layers[4:])
