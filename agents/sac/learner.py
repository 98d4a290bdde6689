"""Soft Actor-Critic (Haarnoja et al., 2018, arXiv 1812.05905), as FAME runs it on Meta-World."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from crlbench import Array, Policy, Spec, Step

from ..networks.flat import FlatWeights
from ..networks.graphs import Graphed
from ..networks.perceptron import Perceptron, initial_weights
from ..replay import Replay
from ..settings import Count, CountOrZero, Fraction, Positive, Presets
from ..spaces import require_one_environment
from .actor import Gaussian, Interface, MeanPolicy

_QUICK = {
    "units": 64,
    "batch_size": 128,
    "learning_rate": 3e-3,
    "tau": 0.02,
    "initial_alpha": 0.3,
    "warm_up_steps": 1200,
}
_SMOKE = {"units": 32, "batch_size": 16, "warm_up_steps": 60}
_PAPER = {
    "units": 256,
    "batch_size": 256,
    "learning_rate": 1e-4,
    "warm_up_steps": 10_000,
    "reward_scale": 1 / 500,
}


def on_metaworld(**budgets: dict[str, Any]) -> Presets:
    """The same presets for FAME's sequences and for Continual World's."""
    suites = "metaworld", "cw10", "cw20"
    return {f"{suite}/{budget}": preset for suite in suites for budget, preset in budgets.items()}


class SoftValue(NamedTuple):
    """V(s) = min(Q̄1, Q̄2)(s, a) − α·log π(a|s), for one draw of a ~ π."""

    actor: Perceptron
    target: Perceptron
    temperature: FlatWeights

    def __call__(self, states: Tensor, noise: Tensor) -> Tensor:
        actions, log_pi = Gaussian(self.actor(states)).sample(noise)
        values = self.target(torch.cat([states, actions], -1))
        return values.amin(0) - self.temperature["log_alpha"].exp() * log_pi


class SAC:
    """Learns on, whatever happens. A method says what changes at a boundary."""

    version = 1
    needs = "nothing"
    presets = on_metaworld(smoke=_SMOKE, quick=_QUICK, paper=_PAPER)

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 1e-3,  # of the actor, the critics and α
        batch_size: Count = 256,
        replay_size: Count = 1_000_000,
        warm_up_steps: CountOrZero = 500,  # uniform actions, and no learning, as a task starts
        update_every: Count = 1,
        tau: Fraction = 0.005,
        initial_alpha: Positive = 0.1,
        reward_scale: Positive = 1.0,
        units: Count = 128,
        layers: Count = 2,
    ) -> None:
        require_one_environment(spec, "The SAC family")
        self.spec, self.learning_rate, self.batch_size = spec, learning_rate, batch_size
        self.warm_up_steps, self.update_every, self.tau = warm_up_steps, update_every, tau
        self.initial_alpha, self.reward_scale = initial_alpha, reward_scale
        self.hidden = [units] * layers

        self.rng, self.interface = np.random.default_rng(spec.seed), Interface(spec)
        self.actor = Perceptron(self.new_actor(), spec.device)
        self.critics = Perceptron(self.new_critics(), spec.device)  # both, stacked
        self.target = Perceptron(self.critics.named(), spec.device)
        self.temperature = FlatWeights({"log_alpha": np.log([initial_alpha])}, spec.device)
        self.value = SoftValue(self.actor, self.target, self.temperature)
        self.graphed = Graphed(self.update, spec.device)
        self.replay = Replay(replay_size)
        self.task_steps = self.updates = 0
        self.parameter_count = self.actor.count + self.critics.count

    # Acting

    def act(self, observations: Array) -> Array:
        if self.task_steps < self.warm_up_steps:
            uniform = self.rng.uniform(-1, 1, (1, self.interface.action_size))
            return self.interface.to_suite(uniform)
        return self.sample(self.actor, observations)

    def sample(self, actor: Perceptron, observations: Array) -> Array:
        mean, deviation = self.interface.gaussian(actor, self.interface.states(observations))
        return self.interface.to_suite(np.tanh(self.rng.normal(mean, deviation)))

    def policy(self, task: int | None) -> Policy:
        return self.policy_of(self.actor.weights())

    def policy_of(self, weights: Array) -> Policy:
        return MeanPolicy(self.interface, Perceptron(self.actor.named(weights), self.spec.device))

    # Learning

    def observe(self, step: Step) -> None:
        self.replay.add(
            self.interface.states(step.observations),
            self.interface.from_suite(step.actions),
            (self.reward_scale * step.rewards[:, None]).astype(np.float32),
            self.interface.states(step.next_observations),
            # No bootstrap after a termination, but one after a truncation.
            (self.spec.discount * ~step.terminated[:, None]).astype(np.float32),
        )
        self.task_steps += 1
        if self.task_steps >= self.warm_up_steps and self.task_steps % self.update_every == 0:
            batch = [column[0] for column in self.replay.sample(self.batch_size, [self.rng])]
            shape = (self.draws(), self.batch_size, self.interface.action_size)
            self.graphed(*batch, self.rng.standard_normal(shape, np.float32))
            self.updates += 1

    def draws(self) -> int:
        """Of ε, for each sample of an update: the first for the actor, the rest for V(s′)."""
        return 2

    @torch.inference_mode()
    def update(
        self,
        states: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_states: Tensor,
        discounts: Tensor,
        noise: Tensor,
    ) -> None:
        states, next_states = self.interface.inputs(states), self.interface.inputs(next_states)
        targets = torch.addcmul(rewards, discounts, self.next_values(next_states, noise[1:]))
        self.update_critics(states, actions, targets)
        self.update_temperature(self.update_actor(states, noise[0]))
        self.target.flat.lerp_(self.critics.flat, self.tau)

    def next_values(self, next_states: Tensor, noise: Tensor) -> Tensor:
        return self.value(next_states, noise[0])

    def update_critics(self, states: Tensor, actions: Tensor, targets: Tensor) -> None:
        """L = ½·[MSE(Q1, y) + MSE(Q2, y)], where y = r + γ·V(s′)."""
        trace = self.critics.forward(torch.cat([states, actions], -1))
        self.critics.learn(trace, (trace[-1] - targets) / len(states), self.learning_rate)

    def update_actor(self, states: Tensor, noise: Tensor) -> Tensor:
        """L = mean α·log π(a|s) − min(Q1, Q2)(s, a), where a = tanh u and u = μ + σ·ε."""
        trace = self.actor.forward(states)
        pi = Gaussian(trace[-1])
        actions, log_pi = pi.sample(noise)
        judged = self.critics.forward(torch.cat([states, actions], -1))
        first = (judged[-1][0] <= judged[-1][1]).float()
        columns = slice(self.interface.state_size, None)
        dq_da = self.critics.input_gradient(judged, torch.stack([first, 1 - first]), columns)
        # log π depends on u only through −log(1 − a²), whose derivative is 2a, and has −log σ.
        alpha = self.temperature["log_alpha"].exp()
        d_u = 2 * alpha * actions - dq_da * (1 - actions.square())
        gradient = pi.gradient(d_mean=d_u, d_log_deviation=d_u * pi.deviation * noise - alpha)
        self.actor.learn(trace, gradient, self.learning_rate)
        return log_pi

    def update_temperature(self, log_pi: Tensor) -> None:
        """L = mean α·(−log π − H), where the target entropy H is minus the number of actions."""
        alpha = self.temperature["log_alpha"].exp()
        excess = self.interface.action_size - log_pi.mean()
        torch.mul(alpha, excess, out=self.temperature.gradients["log_alpha"])
        self.temperature.descend(self.learning_rate)

    # The moves from which methods make their boundaries

    def new_actor(self) -> dict[str, Array]:
        states, actions = self.interface.state_size, self.interface.action_size
        return initial_weights(self.rng, [states, *self.hidden, 2 * actions])

    def new_critics(self) -> dict[str, Array]:
        inputs = self.interface.state_size + self.interface.action_size
        return initial_weights(self.rng, [inputs, *self.hidden, 1], copies=2)

    def warm_up_again(self) -> None:
        self.replay.clear()
        self.task_steps = 0

    def restart(self, actor: Array) -> None:
        """Go on from this actor, with new critics, α and optimisers."""
        self.actor.load(actor)
        self.critics.load(self.critics.flatten(self.new_critics()))
        self.target.load(self.critics.weights())
        self.temperature["log_alpha"].fill_(math.log(self.initial_alpha))
        for part in (self.actor, self.critics, self.temperature):
            part.restart_optimiser()
