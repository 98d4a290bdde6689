"""The actor-critic. Its outputs are the logits, and then the value."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crlbench import Array

from ..networks import Encoding
from ..networks.flat import orthogonal
from ..networks.layers import Conv, Dense, Head

PIECE = 32  # large images convolved at once on the CPU, so that their activations stay in cache
LARGE = 2**20  # weights in a dense layer, from which oneDNN is quicker than the usual MKL


class Architecture:
    """Linear heads for the logits and the value, on a trunk that suits the observations.

    An image gets one ReLU tower: the three convolutions of Mnih et al. (2015), or one of 3×3 if it
    is small, then a dense layer. Anything else gets a tower of two tanh layers for each head.
    """

    def __init__(self, encode: Encoding, actions: int, filters: int, units: int) -> None:
        self.actions, self.units, shape = actions, units, encode.shape
        # Weights are [out, y, x, in] in a convolution, and otherwise [out, in].
        tower: list[tuple[int, ...]] = []
        self.strides: list[int] = []
        if len(shape) == 3 and min(shape[:2]) >= 3:
            large = [(filters, 8, 4), (2 * filters, 4, 2), (2 * filters, 3, 1)]
            for outputs, size, stride in large if min(shape[:2]) >= 36 else [(filters, 3, 1)]:
                tower.append((outputs, size, size, shape[2]))
                self.strides.append(stride)
                shape = (*((side - size) // stride + 1 for side in shape[:2]), outputs)
        tower.append((units, math.prod(shape)))
        self.towers = [tower] if self.strides else [[*tower, (units, units)]] * 2

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        """Orthogonal weights and zero biases."""
        drawn: dict[str, Array] = {}
        for i, tower in enumerate(self.towers):
            for depth, shape in enumerate(tower):
                drawn |= _initial(rng, f"{i}.{depth}", shape, math.sqrt(2))
        return drawn | self.initial_heads(rng)

    def initial_heads(self, rng: np.random.Generator) -> dict[str, Array]:
        logits = _initial(rng, "logits", (self.actions, self.units), 0.01)
        return logits | _initial(rng, "value", (1, self.units), 1.0)

    def module(self, weights: Mapping[str, Array]) -> "ActorCritic":
        arrays = iter(weights.values())
        layers = zip(arrays, arrays, strict=True)
        activation, towers = nn.ReLU if self.strides else nn.Tanh, []
        for _ in self.towers:
            early = (
                Pieces() if self.strides else Pieces(nn.Flatten(), Dense(*next(layers)), nn.Tanh())
            )
            for stride, (weight, bias) in zip(self.strides, layers, strict=False):
                early.extend([Conv(weight.transpose(0, 3, 1, 2), bias, stride), nn.ReLU()])
            towers.append(nn.Sequential(early, nn.Flatten(), Wide(*next(layers)), activation()))
        return ActorCritic(towers, Head(*next(layers)), Head(*next(layers)))


def _initial(
    rng: np.random.Generator, name: str, shape: tuple[int, ...], gain: float
) -> dict[str, Array]:
    biases = np.zeros(shape[0], np.float32)
    return {f"{name}.weight": orthogonal(rng, shape, gain), f"{name}.bias": biases}


class ActorCritic(nn.Module):
    def __init__(self, towers: list[nn.Sequential], logits: Head, value: Head) -> None:
        super().__init__()
        self.towers, self.logits, self.value = nn.ModuleList(towers), logits, value

    def forward(self, inputs: Tensor) -> Tensor:
        features = [tower(inputs) for tower in self.towers]
        return torch.cat([self.logits(features[0]), self.value(features[-1])], 1)


class Pieces(nn.Sequential):
    """A tower's early layers. They take large batches in pieces, and scale bytes to 0–1."""

    def forward(self, input: Tensor) -> Tensor:
        large = input.is_cpu and input.ndim == 4 and input[0].numel() > 4096
        pieces = input.split(PIECE) if large else [input]
        return joined([self.through(_scaled(piece)) for piece in pieces], 0)

    def through(self, piece: Tensor) -> Tensor:
        return super().forward(piece)


def _scaled(inputs: Tensor) -> Tensor:
    if inputs.dtype != torch.uint8:
        return inputs
    if not inputs.is_contiguous():  # convolutions are twice as fast with channels last in memory
        inputs = torch.stack(inputs.unbind(-1), -1)
    return inputs.float().mul_(1 / 255)


def joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


class Wide(Dense):
    def forward(self, input: Tensor) -> Tensor:
        if self.weight.numel() >= LARGE and input.is_cpu and torch.backends.mkldnn.is_available():
            return functional.linear(input.to_mkldnn(), self.weight, self.bias).to_dense()
        return super().forward(input)


def sample(logits: Array, rng: np.random.Generator) -> Array:
    """a ~ softmax(logits), by the Gumbel-max trick."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(-1)
