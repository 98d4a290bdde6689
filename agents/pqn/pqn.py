"""PQN (Gallici et al., arXiv 2407.04811) with one-step targets, and PQN with online EWC."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from crlbench import Array, Spec, Step

from ..losses import taken
from ..settings import Fraction, NonNegative, Presets
from .network import NORM_EPSILON, Trace
from .rollouts import WithNetwork


class PQN(WithNetwork):
    presets: Presets = {
        "minatar/*": {"num_envs": 16, "period": 2},  # so a rollout still has 32 steps
        "craftax/paper": {"minibatches": 32},
        "craftax/online": {"minibatches": 16},
    }

    def action_values(self, observations: Array) -> Array:
        return self.network(observations)

    def record(self, step: Step) -> tuple[Array, ...]:
        before, after = map(self.network.flatten, (step.observations, step.next_observations))
        rewards, discounts = np.array([step.rewards, self.discounts(step)], np.float32)
        return before, step.actions, rewards, discounts, after

    def learn(self, *columns: Array) -> None:
        self.fit(*columns)

    def add_gradient(self, *minibatch: Tensor) -> None:
        self.loss(minibatch).backward()

    def loss(self, minibatch: tuple[Tensor, ...], trace: Trace | None = None) -> Tensor:
        """L = ½ mean (Q(s, a) − y)², where y = r + γ max Q(s′, ·), from the same weights."""
        states, actions, rewards, discounts, next_states = minibatch
        both = self.network.normalise(torch.cat([states, next_states]), training=True)
        before, after = both.chunk(2)
        with torch.no_grad():
            targets = rewards + discounts * self.values(after).amax(1)
        return (taken(self.values(before, trace), actions) - targets).square().mean() / 2

    def values(self, inputs: Tensor, trace: Trace | None = None) -> Tensor:
        return self.network.forward(inputs, trace)


class EWC(PQN):
    """Adds the penalty (c/2) Σ F(θ − θ*)², through the same `pull` as the method EWC.

    It is never told that a task has ended, so it keeps F and θ* as moving averages.
    """

    presets: Presets = {"craftax/*": {"penalty": 3.0}}

    def __init__(
        self,
        spec: Spec,
        *,
        penalty: NonNegative = 1.0,  # c
        smoothing: Fraction = 0.99,  # the weight of the old F and θ* in each average
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.penalty, self.smoothing = penalty, smoothing
        self.anchor = self.network.weights.flat.clone()  # θ*
        self.fisher = torch.zeros_like(self.anchor)  # F
        self.squares = torch.zeros_like(self.anchor)  # the rollout's sum of squared gradients
        self.pull()

    def pull(self) -> None:
        self.network.weights.pull("ewc", self.anchor, self.penalty * self.fisher / 2)

    def add_gradient(self, *minibatch: Tensor) -> None:
        self.loss(minibatch, trace := Trace()).backward()
        self.add_squares(trace)

    def add_squares(self, trace: Trace) -> None:
        """Add up the square of each sample's gradient, without a backward pass for each sample.

        A sample's gradient is a layer's input times the gradient at its output, so the sum of
        their squares is one product of the squared inputs and the squared output gradients.
        """
        parts = self.network.weights.parts
        for name, x, y in trace:
            assert y.grad is not None
            d = (len(y) * y.grad).square()  # undoes the loss's mean
            if name.startswith("norm"):
                x = torch.layer_norm(x, x.shape[1:], eps=NORM_EPSILON)
            squares = self.squares[parts[name]]
            if self.network.weights[name].ndim == 2:
                squares.view(d.shape[1], -1).addmm_(d.T, x.square())
            else:
                squares.add_((d * x.square()).sum(0))
            self.squares[parts[f"{name}.bias"]].add_(d.sum(0))

    def learn(self, *columns: Array) -> None:
        self.squares.zero_()
        super().learn(*columns)
        self.fisher.lerp_(self.squares / len(columns[0]), 1 - self.smoothing)
        self.fisher.clamp_(min=1e-30)  # arithmetic on denormal numbers is slow
        self.anchor.lerp_(self.network.weights.flat, 1 - self.smoothing)
        self.pull()
