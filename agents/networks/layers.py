"""The reference networks' layers: PyTorch's own, over weights that are given to them.

The weights keep the memory layout that they come with, which is the one that is quickest.
"""

import torch
from torch import Tensor, nn

from crlbench import Array


def _adopt(layer: nn.Module, weight: Array, bias: Array) -> None:
    layer.weight, layer.bias = (nn.Parameter(torch.from_numpy(x)) for x in (weight, bias))


def layer_norm(gain: Array, shift: Array) -> nn.LayerNorm:
    _adopt(layer := nn.LayerNorm(len(gain), device="meta"), gain, shift)
    return layer


class Conv(nn.Conv2d):
    """Its inputs and outputs have their channels last. The weights are [out, in, y, x]."""

    def __init__(self, weight: Array, bias: Array, stride: int = 1) -> None:
        super().__init__(weight.shape[1], len(weight), weight.shape[2], stride, device="meta")
        _adopt(self, weight, bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Dense(nn.Linear):
    """The weights are [out, in]."""

    def __init__(self, weight: Array, bias: Array) -> None:
        super().__init__(weight.shape[1], len(weight), device="meta")
        _adopt(self, weight, bias)


class Head(Dense):
    """An output layer. A method such as PackNet keeps one for each task."""
