"""The actor's distribution, a Gaussian under a tanh, and the policy that is evaluated."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from crlbench import Array, Spec, UsageError

from ..networks import Encoding, Network

LOWEST, HIGHEST = -5.0, 2.0  # log σ
HALF_RANGE = (HIGHEST - LOWEST) / 2


class Gaussian:
    """From an actor's outputs (μ, z): log σ = −5 + 3.5·(tanh z + 1)."""

    def __init__(self, outputs: Tensor) -> None:
        self.mean, z = outputs.chunk(2, -1)
        self.tanh_z = z.tanh()
        self.log_deviation = self.tanh_z * HALF_RANGE + (LOWEST + HALF_RANGE)
        self.deviation = self.log_deviation.exp()

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """a = tanh(μ + σ·ε), and log π(a|s) as a column."""
        u = torch.addcmul(self.mean, self.deviation, noise)
        # log(1 − tanh² u) = 2·(log 2 − u − softplus(−2u)), which stays finite for large u.
        terms = 2 * (u + functional.softplus(-2 * u)) - noise.square() / 2 - self.log_deviation
        constant = noise.shape[-1] * (math.log(2 * math.pi) / 2 + 2 * math.log(2))
        return u.tanh(), terms.sum(-1, keepdim=True) - constant

    def gradient(self, d_mean: Tensor, d_log_deviation: Tensor) -> Tensor:
        """From each sample's derivatives in μ and log σ, give the mean's gradient at (μ, z)."""
        d_z = d_log_deviation * (1 - self.tanh_z.square()) * HALF_RANGE
        return torch.cat([d_mean, d_z], -1) / len(d_mean)

    def towards(self, teacher: "Gaussian") -> Tensor:
        """The gradient of mean KL(teacher ‖ self)."""
        shift, variance = self.mean - teacher.mean, self.deviation.square()
        spread = teacher.deviation.square() + shift.square()
        return self.gradient(shift / variance, 1 - spread / variance)


class Interface:
    """Converts between a suite's spaces and the networks' flat states and actions in [−1, 1]."""

    def __init__(self, spec: Spec) -> None:
        acted = spec.action_space
        if not (isinstance(acted, spaces.Box) and acted.is_bounded() and acted.dtype.kind == "f"):
            raise UsageError(f"The SAC family needs bounded continuous actions, not {acted}.")
        self.acted, self.device = acted, spec.device
        self.encode = Encoding(spec.observation_space, flat=True)
        self.state_size, self.action_size = self.encode.shape[0], spaces.flatdim(acted)
        low, high = acted.low.astype(float).ravel(), acted.high.astype(float).ravel()
        self.centre, self.radius = (low + high) / 2, np.where(high > low, (high - low) / 2, 1)

    def gaussian(self, actor: Network, states: Array) -> tuple[Array, Array]:
        """μ and σ, before the tanh."""
        pi = Gaussian(actor(self.encode.inputs(torch.as_tensor(states, device=self.device))))
        mean, deviation = pi.mean.cpu().numpy(), pi.deviation.cpu().numpy()
        if not np.isfinite(mean).all():
            raise FloatingPointError("The actor diverged; lower learning_rate or reward_scale.")
        return mean, deviation

    def to_suite(self, actions: Array) -> Array:
        scaled = (self.centre + self.radius * actions).reshape(-1, *self.acted.shape)
        return scaled.astype(self.acted.dtype).clip(self.acted.low, self.acted.high)

    def from_suite(self, actions: Array) -> Array:
        return ((actions.reshape(len(actions), -1) - self.centre) / self.radius).astype(np.float32)


class MeanPolicy:
    """The policy that is evaluated, which takes the action tanh(μ)."""

    def __init__(self, interface: Interface, actor: Network) -> None:
        self.interface, self.actor = interface, actor

    def __call__(self, observations: Array, rng: np.random.Generator) -> Array:
        return self.interface.to_suite(np.tanh(self.action_distribution(observations)[0]))

    def action_distribution(self, observations: Array) -> tuple[Array, Array]:
        return self.interface.gaussian(self.actor, self.interface.encode(observations))
