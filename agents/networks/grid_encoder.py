"""The compiled kernel's convolution and dense layer, for any PyTorch agent."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from crlbench import Array, UsageError

from . import kernel
from .layers import Conv, Dense

PIECE = 256  # samples at a time, which bounds the kernel's working memory


class GridEncoder(nn.Module):
    """A 3×3 convolution, a ReLU and a dense layer: [batch, y, x, channel] → [batch, units].

    `layers` holds ordinary layers, which start as PyTorch's do. On the CPU, a batch of booleans,
    or of zeros and ones, goes through the kernel. Whatever the kernel cannot do, the layers do.
    """

    def __init__(
        self, observation_space: spaces.Space[Any], filters: int = 32, units: int = 256
    ) -> None:
        super().__init__()
        if len(shape := observation_space.shape or ()) != 3 or min(shape[:2]) < 3:
            raise UsageError(
                f"GridEncoder needs a grid [y, x, channel] of 3×3 or more, not {observation_space}."
            )
        self.shape, features = shape, (shape[0] - 2) * (shape[1] - 2) * filters
        # The kernel wants the weights of one input side by side.
        windows = np.empty((3, 3, shape[2], filters), np.float32).transpose(3, 2, 0, 1)
        conv = Conv(windows, np.empty(filters, np.float32))
        dense = Dense(np.empty((features, units), np.float32).T, np.empty(units, np.float32))
        conv.reset_parameters()
        dense.reset_parameters()
        self.layers = nn.Sequential(conv, nn.ReLU(), nn.Flatten(), dense)

    def forward(self, grids: Tensor) -> Tensor:
        if grids.shape[1:] != self.shape:
            raise ValueError(
                f"GridEncoder takes batches of {self.shape}, not {tuple(grids.shape)}."
            )
        if (weights := self._for_kernel(grids)) and (cells := _cells(grids)) is not None:
            starts = range(0, len(grids), PIECE)
            pieces = [
                _Kernel.apply(grids[i : i + PIECE], cells[i : i + PIECE], *weights) for i in starts
            ]
            return pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        return self.layers(grids.to(next(self.parameters()).dtype))

    def _for_kernel(self, grids: Tensor) -> list[Tensor] | None:
        """The weights in the kernel's layout, if it would give what the layers give."""
        layers: list[Any] = list(self.layers)
        if list(map(type, layers)) != [Conv, nn.ReLU, nn.Flatten, Dense] or any(
            layer._forward_hooks or layer._forward_pre_hooks for layer in layers
        ):
            return None
        conv, *_, dense = layers
        weights = [conv.weight.permute(2, 3, 1, 0), conv.bias, dense.weight.T, dense.bias]
        if (
            kernel.serves(self.shape[2], conv.out_channels, dense.out_features)
            and all(_is_plain(x) and x.dtype == torch.float32 for x in weights)
            and _is_plain(grids)
            and len(grids)
            and not grids.requires_grad
        ):
            return [x.contiguous() for x in weights]
        return None


def _is_plain(x: Tensor) -> bool:
    try:
        return x.is_cpu and bool(x.data_ptr())
    except RuntimeError:  # inside torch.func.vmap or grad, a tensor has no memory of its own
        return False


def _cells(grids: Tensor) -> Array | None:
    """Each cell's channels as bits, unless some value is neither 0 nor 1."""
    values = (grids if grids.dtype == torch.bool else grids.float()).contiguous().numpy()
    cells = np.empty(values.shape[:-1], np.uint8 if values.shape[-1] <= 8 else np.uint16)
    return cells if kernel.pack(values.reshape(-1), values.shape[-1], cells.reshape(-1)) else None


class _Loan:
    """Working memory for one pass. Autograd holds it until that pass's graph is freed."""

    spare: defaultdict[tuple[int, ...], list[Any]] = defaultdict(list)
    MOST_SPARE = 4

    def __init__(self, *sizes: int) -> None:
        self.shelf = self.spare[sizes]
        self.memory = self.shelf.pop() if self.shelf else kernel.working_memory(*sizes)

    def __del__(self) -> None:
        if len(self.shelf) < self.MOST_SPARE:
            self.shelf.append(self.memory)


def _flat(tensors: Any) -> tuple[Array, ...]:
    return tuple(x.detach().numpy().reshape(-1) for x in tensors)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grids: Tensor, cells: Array, *weights: Tensor) -> Tensor:
        (batch, height, width), filters, units = cells.shape, len(weights[1]), len(weights[3])
        room = 1 << math.ceil(math.log2(batch))
        ctx.loan = _Loan((height - 2) * (width - 2), filters, units, room)
        ctx.widths = kernel.widths(filters, units)
        ctx.save_for_backward(grids, *weights)
        memory = ctx.loan.memory
        kernel.trunk_forward(_flat(weights), *ctx.widths, grids.shape[-1], cells, memory)
        hidden = kernel.Trace(*memory).hidden[: batch * units]
        return torch.from_numpy(hidden.reshape(batch, units).copy())

    @staticmethod
    def backward(ctx: Any, *at_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (grids, *weights) = at_outputs, ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient is itself to be differentiated
            windows, conv_bias, dense, dense_bias = weights
            planes = grids.float().permute(0, 3, 1, 2)
            hidden = functional.conv2d(planes, windows.permute(3, 2, 0, 1), conv_bias).relu()
            outputs = hidden.permute(0, 2, 3, 1).flatten(1) @ dense + dense_bias
            wanted = [x for x in weights if x.requires_grad]
            found = iter(torch.autograd.grad(outputs, wanted, gradient, create_graph=True))
            return None, None, *(next(found) if x.requires_grad else None for x in weights)
        memory, gradients = ctx.loan.memory, [torch.empty_like(x) for x in weights]
        kernel.Trace(*memory).d_hidden[: gradient.numel()] = gradient.numpy().reshape(-1)
        kernel.trunk_backward(
            _flat(weights), _flat(gradients), *ctx.widths, len(gradient), memory, None
        )
        return None, None, *gradients
