"""PQN's network: the flattened observation, then layers of Linear, LayerNorm and ReLU."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from scipy.special import ndtr, ndtri
from torch import Tensor
from torch.nn import functional

from crlbench import Array

from ..networks.flat import FlatWeights
from ..networks.network import BETA_2
from ..shared import plasticity
from ..shared.spaces import holds_pixels

NORM_EPSILON = 1e-6
# For each layer: its name, what its weight multiplies, and its output.
Trace = list[tuple[str, Tensor, Tensor]]


@dataclass(frozen=True)
class Design:
    space: spaces.Space[Any]
    layers: int
    units: int
    renormalise: bool
    optimiser: Literal["adam", "radam"]
    max_norm: float
    device: str


class QNetwork:
    """With no `outputs` it has no head, and gives its last hidden layer."""

    def __init__(self, design: Design, outputs: int | None, rng: np.random.Generator) -> None:
        self.design, space = design, design.space
        self.categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.pixels = holds_pixels(space)
        width = spaces.flatdim(space)
        self.renorm = BatchRenorm(width, design.device) if design.renormalise else None
        layers = {"input": np.ones(width)} if design.renormalise else {}
        for i in range(design.layers):
            layers[f"dense{i}"] = lecun_normal(rng, design.units, width)
            layers[f"norm{i}"] = np.ones(width := design.units)
        if outputs:
            layers["head"] = lecun_normal(rng, outputs, width)
        biases = {f"{name}.bias": np.zeros(len(weight)) for name, weight in layers.items()}
        self.weights = FlatWeights(layers | biases, design.device, autograd=True)
        self.updates = 0

    def flatten(self, observations: Array) -> Array:
        """Reshape observations to [batch, input], keeping their own type to save memory."""
        if self.categorical:
            return np.array([spaces.flatten(self.design.space, one) for one in observations])
        return observations.reshape(len(observations), -1)

    def normalise(self, flat: Tensor, training: bool = False) -> Tensor:
        # This always copies, since a product's rounding can depend on its input's alignment.
        x = flat.to(self.design.device, torch.float32, copy=True)
        x = x.div_(255) if self.pixels else x
        return self.renorm(x, training) if self.renorm else x

    def forward(self, x: Tensor, trace: Trace | None = None, hidden: Any = None) -> Tensor:
        """The outputs for normalised inputs. A list `hidden` receives each layer's activations."""
        w = self.weights.views

        def noted(name: str, before: Tensor, after: Tensor) -> Tensor:
            if trace is not None:
                after.retain_grad()
                trace.append((name, before.detach(), after))
            return after

        if self.renorm:
            x = noted("input", x, torch.addcmul(w["input.bias"], x, w["input"]))
        for i in range(self.design.layers):
            dense, norm = f"dense{i}", f"norm{i}"
            x = noted(dense, x, functional.linear(x, w[dense], w[f"{dense}.bias"]))
            y = torch.layer_norm(x, x.shape[1:], w[norm], w[f"{norm}.bias"], NORM_EPSILON)
            x = noted(norm, x, y).relu()
            if hidden is not None:
                hidden.append(x.cpu().numpy())
        if "head" in w:
            x = noted("head", x, functional.linear(x, w["head"], w["head.bias"]))
        return x

    def infer(self, observations: Array) -> Tensor:
        with torch.inference_mode():
            return self.forward(self.normalise(torch.from_numpy(self.flatten(observations))))

    def __call__(self, observations: Array) -> Array:
        return self.infer(observations).cpu().numpy()

    @torch.no_grad()
    def signs(self, states: Array) -> dict[str, float]:
        """Measure plasticity on flattened states. Call it after backward, and before the step."""
        layers: list[Array] = []
        self.forward(self.normalise(torch.from_numpy(states)), hidden=layers)
        return plasticity.signs(layers, self.weights.flat.norm(), self.weights.gradient.norm())

    def next_rate(self, learning_rate: float) -> Array:
        """Count an update, and give the rate at which Adam is to take it."""
        self.updates += 1
        factor = rectifier(self.updates) if self.design.optimiser == "radam" else 1
        return np.array(learning_rate * factor, np.float32)

    def descend(self, rate: Tensor) -> None:
        self.weights.step(rate, self.design.max_norm)


def lecun_normal(rng: np.random.Generator, outputs: int, inputs: int) -> Array:
    """Variance 1/inputs, from a normal cut at two deviations, as in Flax."""
    cut = ndtri(rng.uniform(ndtr(-2), ndtr(2), (outputs, inputs)))
    return cut / 0.87962566 / math.sqrt(inputs)


def rectifier(step: int) -> float:
    """RAdam (Liu et al., arXiv 1908.03265) is Adam with its rate scaled by this r_t."""
    limit = 2 / (1 - BETA_2) - 1
    rho = limit - 2 * step * BETA_2**step / (1 - BETA_2**step)
    if rho < 5:
        return 0.0
    return math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))


class BatchRenorm:
    """Batch renormalisation (Ioffe, arXiv 1702.03275) of the inputs, before scale and shift."""

    EPSILON, MOMENTUM, WARM_UP = 1e-3, 0.999, 1000

    def __init__(self, width: int, device: str) -> None:
        self.mean = torch.zeros(width, device=device)
        self.variance = torch.ones(width, device=device)
        self.steps = torch.zeros((), device=device)

    def __call__(self, x: Tensor, training: bool) -> Tensor:
        if not training:
            return (x - self.mean) * (self.variance + self.EPSILON).rsqrt()
        variance, mean = torch.var_mean(x, 0, correction=0)
        running = (self.variance + self.EPSILON).sqrt()
        warm = self.steps >= self.WARM_UP
        r = torch.where(warm, ((variance + self.EPSILON).sqrt() / running).clamp(1 / 3, 3), 1)
        d = torch.where(warm, ((mean - self.mean) / running).clamp(-5, 5), 0)
        self.mean.lerp_(mean, 1 - self.MOMENTUM)
        self.variance.lerp_(variance, 1 - self.MOMENTUM)
        self.steps.add_(1)
        return (x - mean + d * variance.sqrt() / r) * (variance / r**2 + self.EPSILON).rsqrt()
