"""The PyTorch network: any architecture, on any device."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from crlbench import Array

from .architecture import Architecture
from .flat import adam_step


class TorchNetwork:
    """A `Network` that computes all runs at once, by batched products.

    It answers arrays with arrays, and tensors with tensors. With tensors it never waits for the
    device, and its state changes only in place, so that it can be part of a CUDA graph.
    """

    def __init__(
        self, architecture: Architecture, weights: Array, optimiser: str, device: str
    ) -> None:
        self.architecture, self.adam = architecture, optimiser == "adam"
        self.flat = torch.tensor(weights, device=device)
        self.gradient, self.mean, self.square = (torch.zeros_like(self.flat) for _ in range(3))
        self.steps = torch.zeros(len(weights), device=device)
        self.frozen: torch.Tensor | None = None
        self.pending: tuple[torch.Tensor, list[torch.Tensor]] | None = None
        self.parts = [part for one in architecture.layers for part in (one.weights, one.biases)]

    def _tensor(self, array: Any) -> torch.Tensor:
        if isinstance(array, torch.Tensor):
            return array
        return torch.tensor(np.asarray(array), device=self.flat.device)

    def _inputs(self, states: Array) -> torch.Tensor:
        encoding, x = self.architecture.encoding, self._tensor(states)
        if encoding.kind == "index":
            x = x[..., None] == torch.arange(encoding.shape[0], device=x.device)
        elif encoding.kind == "bits":
            shifts = torch.arange(8, dtype=torch.uint8, device=x.device)
            x = (x[..., None] >> shifts & 1).flatten(-2)[..., : encoding.shape[-1]]
        return x / 255 if encoding.kind == "pixels" else x.float()

    def _outputs(self, states: Array, parameters: list[torch.Tensor]) -> torch.Tensor:
        x = self._inputs(states)
        layers = zip(self.architecture.layers, parameters[::2], parameters[1::2], strict=True)
        for layer, flat, bias in layers:
            weight = flat.unflatten(1, layer.shape)
            if layer.kind == "conv":
                x = _convolve(x, weight, bias, layer.stride).relu()
            elif layer.kind == "dense":
                x = torch.baddbmm(bias[:, None], x.flatten(2), weight).relu()
            else:
                x = torch.baddbmm(bias[:, None], x, weight.mT)
        return x

    def __call__(self, states: Array) -> Array:
        return _like(states, self._outputs(states, [self.flat[:, part] for part in self.parts]))

    def forward(self, states: Array) -> Array:
        parameters = [self.flat[:, part].detach().requires_grad_() for part in self.parts]
        self.pending = (self._outputs(states, parameters), parameters)
        return _like(states, self.pending[0].detach())

    def descend(self, gradient: Array, learning_rate: Any) -> None:
        assert self.pending is not None, "descend follows forward"
        (outputs, parameters), self.pending = self.pending, None
        gradients = torch.autograd.grad(outputs, parameters, self._tensor(gradient).float())
        for part, values in zip(self.parts, gradients, strict=True):
            self.gradient[:, part] = values
        if self.frozen is not None:
            self.gradient.masked_fill_(self.frozen, 0)
        rate = learning_rate.float() if torch.is_tensor(learning_rate) else float(learning_rate)
        if self.adam:
            self.steps.add_(1)
            state = self.flat, self.gradient, self.mean, self.square, self.steps
            adam_step(list(zip(*state, strict=True)), rate)
        else:
            self.flat.sub_(self.gradient.mul_(rate))

    def weights(self) -> Array:
        return self.flat.cpu().numpy().copy()

    def load(self, weights: Array) -> None:
        self.flat.copy_(self._tensor(weights))

    def restart_optimiser(self, runs: Array) -> None:
        for tensor in (self.mean, self.square, self.steps):
            tensor[self._tensor(runs)] = 0

    def restrict(self, trainable: Array) -> None:
        """With no gradient and no momentum, the other weights stay bit-identical."""
        if self.frozen is None:
            self.frozen = torch.zeros_like(self.flat, dtype=torch.bool)
        self.frozen.copy_(self._tensor(~np.asarray(trainable)))
        self.mean.masked_fill_(self.frozen, 0)


def _like(given: Any, outputs: torch.Tensor) -> Any:
    return outputs if isinstance(given, torch.Tensor) else outputs.cpu().numpy()


def _convolve(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, stride: int) -> Any:
    """x is [run, sample, y, x, in], and each run has its own weights [y, x, in, out]."""
    if len(x) == 1 and x.is_cpu:
        planes, kernels = x[0].permute(0, 3, 1, 2), weight[0].permute(3, 2, 0, 1)
        return functional.conv2d(planes, kernels, bias[0], stride).permute(0, 2, 3, 1)[None]
    # A product over windows, since cuDNN's grouped convolutions are slow and round to TF32.
    size = weight.shape[1]
    windows = x.unfold(2, size, stride).unfold(3, size, stride).movedim(4, -1)
    out = torch.baddbmm(bias[:, None], windows.flatten(4).flatten(1, 3), weight.flatten(1, 3))
    return out.unflatten(1, windows.shape[1:4])
