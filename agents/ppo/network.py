"""The actor-critic, as a function of named weights, and the policy that samples from it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from crlbench import Array

from ..losses import softmax
from ..networks import Encoding
from ..networks.flat import orthogonal

Weights = Mapping[str, Tensor]
HEADS = ("logits.weight", "logits.bias", "value.weight", "value.bias")
PIECE = 32  # large images convolved at once on the CPU, so that their activations stay in cache
LARGE = 2**20  # weights in a dense layer, from which oneDNN is quicker than the usual MKL


class Layer(NamedTuple):
    name: str
    shape: tuple[int, ...]  # [out, y, x, in] in a convolution, else [out, in]
    stride: int = 1


class ActorCritic:
    """Linear heads for the logits and the value, on a trunk that suits the observations.

    An image gets one ReLU tower: the three convolutions of Mnih et al. (2015), or one of 3×3 if it
    is small, then a dense layer. Anything else gets a tower of two tanh layers for each head.
    """

    def __init__(self, encoding: Encoding, actions: int, filters: int, units: int) -> None:
        self.encoding, self.actions, self.units = encoding, actions, units
        shape = encoding.shape
        self.convolutional = len(shape) == 3 and min(shape[:2]) >= 3
        if self.convolutional:
            large = [(filters, 8, 4), (2 * filters, 4, 2), (2 * filters, 3, 1)]
            tower: list[Layer] = []
            for outputs, size, stride in large if min(shape[:2]) >= 36 else [(filters, 3, 1)]:
                tower.append(Layer(f"conv{len(tower)}", (outputs, size, size, shape[2]), stride))
                shape = (*((side - size) // stride + 1 for side in shape[:2]), outputs)
            self.towers = [[*tower, Layer("dense", (units, math.prod(shape)))]]
        else:
            self.towers = [
                [Layer(f"{name}0", (units, math.prod(shape))), Layer(f"{name}1", (units, units))]
                for name in ("actor", "critic")
            ]
        self.trunk = [layer.name for tower in self.towers for layer in tower]
        self.activates_last = True

    def initial(self, rng: np.random.Generator, columns: int = 1) -> dict[str, Array]:
        """Orthogonal weights and zero biases. Later layers read `columns` columns, side by side."""
        weights: dict[str, Array] = {}
        for tower in self.towers:
            for depth, (name, (*outer, inputs), _) in enumerate(tower):
                shape = (*outer, inputs * (columns if depth else 1))
                weights |= _initial(rng, name, shape, math.sqrt(2))
        return weights | self.initial_heads(rng)

    def initial_heads(self, rng: np.random.Generator) -> dict[str, Array]:
        logits = _initial(rng, "logits", (self.actions, self.units), 0.01)
        return logits | _initial(rng, "value", (1, self.units), 1.0)

    def prepare(self, observations: Array) -> Array:
        """Arrays stay as they are, and as small, until they are on the device."""
        plain = isinstance(self.encoding.space, spaces.Box | spaces.MultiBinary)
        return observations if plain else self.encoding(observations)

    def __call__(self, inputs: Tensor, columns: Sequence[Weights]) -> tuple[Tensor, Tensor]:
        """The logits and values of the last column. Only ProgNet has more than one."""
        large = inputs.is_cpu and self.convolutional and inputs[0].numel() > 4096
        pieces = [self._scaled(x) for x in (inputs.split(PIECE) if large else [inputs])]
        features = []
        for *early, last in self.towers:
            hidden = _joined([self._hidden(piece, early, columns) for piece in pieces], 0)
            top = _apply(last, columns[-1], hidden)
            features.append(self._activate(top) if self.activates_last else top)
        logits_weight, logits_bias, value_weight, value_bias = (columns[-1][x] for x in HEADS)
        logits = functional.linear(features[0], logits_weight, logits_bias)
        return logits, functional.linear(features[-1], value_weight, value_bias)[:, 0]

    def _scaled(self, inputs: Tensor) -> Tensor:
        encoding = self.encoding
        if encoding.kind == "index":
            return (inputs[:, None] == torch.arange(encoding.shape[0], device=inputs.device)) * 1.0
        if encoding.channels_first:  # convolutions are twice as fast with channels last in memory
            inputs = torch.stack(inputs.unbind(1), -1)
        scaled = inputs.float().mul_(1 / 255) if encoding.kind == "pixels" else inputs.float()
        return scaled.permute(0, 3, 1, 2) if self.convolutional else scaled.reshape(len(scaled), -1)

    def _hidden(self, scaled: Tensor, layers: list[Layer], columns: Sequence[Weights]) -> Tensor:
        """h_l^k = f(W_l^k·h_{l−1}^k + Σ_{j<k} U_l^{kj}·h_{l−1}^j), with U and W as one matrix."""
        hidden = [self._activate(_apply(layers[0], weights, scaled)) for weights in columns]
        for layer in layers[1:]:
            hidden = [
                self._activate(_apply(layer, weights, _joined(hidden[: k + 1], 1)))
                for k, weights in enumerate(columns)
            ]
        return _joined(hidden, 1)

    def _activate(self, x: Tensor) -> Tensor:
        return x.relu_() if self.convolutional else x.tanh_()


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _initial(
    rng: np.random.Generator, name: str, shape: tuple[int, ...], gain: float
) -> dict[str, Array]:
    biases = np.zeros(shape[0], np.float32)
    return {f"{name}.weight": orthogonal(rng, shape, gain), f"{name}.bias": biases}


def _apply(layer: Layer, weights: Weights, inputs: Tensor) -> Tensor:
    weight, bias = weights[f"{layer.name}.weight"], weights[f"{layer.name}.bias"]
    if weight.ndim == 4:
        return functional.conv2d(inputs, weight.permute(0, 3, 1, 2), bias, layer.stride)
    if inputs.ndim == 4:
        inputs = inputs.permute(0, 2, 3, 1).flatten(1)
    if weight.numel() >= LARGE and inputs.is_cpu and torch.backends.mkldnn.is_available():
        return functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(inputs, weight, bias)


def sample(logits: Array, rng: np.random.Generator) -> Array:
    """a ~ softmax(logits), by the Gumbel-max trick."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(-1)


class SampledPolicy:
    """Draws its actions from a network whose weights no longer change."""

    def __init__(self, network: ActorCritic, columns: Sequence[Weights], device: str) -> None:
        self.network, self.columns, self.device = network, columns, device

    def logits(self, observations: Array) -> Array:
        inputs = torch.tensor(self.network.prepare(observations), device=self.device)
        return self.network(inputs, self.columns)[0].cpu().numpy()

    def __call__(self, observations: Array, rng: np.random.Generator) -> Array:
        return sample(self.logits(observations), rng)

    def action_distribution(self, observations: Array) -> Array:
        return softmax(self.logits(observations).astype(np.float64))
