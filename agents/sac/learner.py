"""Soft Actor-Critic (Haarnoja et al., 2018, arXiv 1812.05905), as FAME runs it on Meta-World."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent, Normal

from crlbench import Array, Policy, Spec, Step

from ..networks import Network
from ..networks.flat import FlatWeights
from ..networks.pytorch import TorchNetwork
from ..settings import Count, CountOrZero, Fraction, Positive, on_metaworld
from ..shared.learner import Learner
from ..shared.replay import Replay, Transitions
from ..shared.spaces import require_one_environment
from ..shared.torch_view import RECENT_STEPS, Batch
from .actor import Gaussian, Interface, MeanPolicy
from .perceptron import Perceptron, initial_weights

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


class SoftValue(NamedTuple):
    """V(s) = min(Q̄1, Q̄2)(s, a) − α·log π(a|s), for one draw of a ~ π."""

    actor: Network
    target: Perceptron
    temperature: FlatWeights

    def __call__(self, states: Tensor, noise: Tensor) -> Tensor:
        actions, log_pi = Gaussian(self.actor(states)).sample(noise)
        values = self.target(torch.cat([states, actions], -1))
        return values.amin(0) - self.temperature["log_alpha"].exp() * log_pi


class SAC(Learner):
    """Keeps learning across tasks. A method decides what changes at a task boundary."""

    name = "sac"
    version = 1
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
        self.interface = interface = Interface(spec)
        super().__init__(spec, interface.encode, 2 * interface.action_size)
        self.learning_rate, self.batch_size = learning_rate, batch_size
        self.warm_up_steps, self.update_every, self.tau = warm_up_steps, update_every, tau
        self.initial_alpha, self.reward_scale = initial_alpha, reward_scale

        self.actor_sizes = [interface.state_size, *[units] * layers, self.output_size]
        self.critic_sizes = [interface.state_size + interface.action_size, *[units] * layers, 1]
        self.online = Perceptron(initial_weights(self.rng, self.actor_sizes), spec.device)
        self.critics = Perceptron(initial_weights(self.rng, self.critic_sizes, 2), spec.device)
        self.target = self.critics.copy()
        self.temperature = FlatWeights({"log_alpha": np.log([initial_alpha])}, spec.device)
        self.update = self.graphed(self.learn)
        self.replay = Replay(replay_size)
        self.task_steps = 0
        self.parameter_count = self.online.count + self.critics.count

    @property
    def value(self) -> SoftValue:
        return SoftValue(self.online, self.target, self.temperature)

    # Acting. `online` is the actor.

    def act(self, observations: Array) -> Array:
        if self.task_steps < self.warm_up_steps:
            uniform = self.rng.uniform(-1, 1, (1, self.interface.action_size))
            return self.interface.to_suite(uniform)
        return self.play(self.online, observations)

    def play(self, network: Network, observations: Array) -> Array:
        mean, deviation = self.interface.gaussian(network, self.encode(observations))
        return self.interface.to_suite(np.tanh(self.rng.normal(mean, deviation)))

    # Learning

    def observe(self, step: Step) -> None:
        self.latest = self.encode(step.observations), self.interface.from_suite(step.actions)
        rewards = (self.reward_scale * step.rewards).astype(np.float32)
        after = self.encode(step.next_observations)
        self.completed = [(*self.latest, rewards, after, step.terminated)]
        self.replay.add(*self.completed[0])
        self.steps += 1
        self.task_steps += 1
        if not self.paused:
            self.update_if_due()

    def update_if_due(self) -> None:
        if self.task_steps >= self.warm_up_steps and self.task_steps % self.update_every == 0:
            batch = self.draw_rehearsed(Transitions(*self.replay.sample(self.batch_size, self.rng)))
            shape = (self.draws(), self.batch_size, self.interface.action_size)
            noise = self.rng.standard_normal(shape, np.float32)
            self.drop_teachers(self.steps - 1)
            self.update_with_hooks(self.update, batch._asdict(), noise, *batch)
            self.updates += 1

    def draws(self) -> int:
        """How many draws of ε each sample needs: one for the actor, and the rest for V(s′)."""
        return 2

    def learn(self, noise: Tensor, *columns: Tensor) -> None:
        """y = r + γ·V(s′), where V is 0 after a termination, but not after a truncation."""
        batch = Transitions(*columns)
        with self.by_hand():
            states, next_states = map(self.encode.inputs, (batch.states, batch.next_states))
            discounts = ~batch.terminated[:, None] * self.spec.discount
            values = self.next_values(next_states, noise[1:])
            targets = torch.addcmul(batch.rewards[:, None], discounts, values)
            self.update_critics(states, batch.actions, targets)
            self.update_temperature(self.update_actor(states, noise[0]))
            self.target.flat.lerp_(self.critics.flat, self.tau)

    def by_hand(self) -> torch.inference_mode:
        """The gradients are written out, so only an actor that a method built needs autograd."""
        return torch.inference_mode(not self.builders)

    def next_values(self, next_states: Tensor, noise: Tensor) -> Tensor:
        return self.value(next_states, noise[0])

    def update_critics(self, states: Tensor, actions: Tensor, targets: Tensor) -> None:
        """L = ½·[MSE(Q1, y) + MSE(Q2, y)]."""
        values = self.critics.forward(torch.cat([states, actions], -1))
        self.critics.descend((values - targets) / len(states), self.learning_rate)

    def update_actor(self, states: Tensor, noise: Tensor) -> Tensor:
        """L = mean α·log π(a|s) − min(Q1, Q2)(s, a), where a = tanh u and u = μ + σ·ε."""
        pi = Gaussian(self.online.forward(states))
        actions, log_pi = pi.sample(noise)
        q1, q2 = self.critics.forward(torch.cat([states, actions], -1))
        first = (q1 <= q2).float()
        columns = slice(self.interface.state_size, None)
        dq_da = self.critics.input_gradient(torch.stack([first, 1 - first]), columns)
        # With ε fixed, log π = −log(1 − a²) − log σ + constant. Its derivative in u is 2a.
        alpha = self.temperature["log_alpha"].exp()
        d_u = 2 * alpha * actions - dq_da * (1 - actions.square())
        gradient = pi.gradient(d_mean=d_u, d_log_deviation=d_u * pi.deviation * noise - alpha)
        self.task_gradient = gradient
        for teacher, (weight, _) in self.teachers.items():
            gradient = gradient + weight * pi.towards(Gaussian(teacher(states)))
        self.online.descend(gradient, self.learning_rate)
        return log_pi

    def update_temperature(self, log_pi: Tensor) -> None:
        """L = mean α·(−log π − H), where the target entropy H is minus the number of actions."""
        alpha = self.temperature["log_alpha"].exp()
        excess = self.interface.action_size - log_pi.mean()
        torch.mul(alpha, excess, out=self.temperature.gradients["log_alpha"])
        self.temperature.step(self.learning_rate)

    # The operations that methods use at a task boundary

    def restart(self, weights: Array | None = None) -> None:
        """Reinitialise the critics and α, as well as the actor."""
        self.critics.load(self.draw_weights(self.critics, self.rng))
        self.temperature["log_alpha"].fill_(math.log(self.initial_alpha))
        super().restart(weights)

    def restart_optimisers(self) -> None:
        super().restart_optimisers()
        self.temperature.restart_optimiser()
        self.target.load(self.critics.weights())

    def forget(self) -> None:
        self.replay.clear()

    def explore(self) -> None:
        """Warm up again."""
        self.task_steps = 0

    def resume(self, explore: bool = True) -> None:
        """The pause has counted towards the warm-up, and may have ended it."""
        super().resume()
        self.update_if_due()

    # The rest of the interface for methods. π is the Gaussian, before its tanh.

    def policy_of(self, weights: Array, imitated: bool = False) -> Policy:
        return MeanPolicy(self.interface, self.online.copy(weights))

    def imitate(self, network: Network, states: Any, actions: Any, rate: Any) -> None:
        """−log π(a|s) = Σ_j (u_j − μ_j)² / 2σ_j² + log σ_j + constant, where u = atanh(a)."""
        with self.by_hand():
            u = actions.double().clamp(-1 + 1e-6, 1 - 1e-6).atanh().float()
            pi = Gaussian(network.forward(self.encode.inputs(states)))
            scaled = (pi.mean - u) / pi.deviation
            network.descend(pi.gradient(scaled / pi.deviation, 1 - scaled.square()), rate)

    def values_of(self, batch: Batch, outputs: Tensor) -> Tensor:
        """Q1(s, a) and Q2(s, a)."""
        pairs = torch.cat([batch.states, batch.actions], -1)
        return torch.cat([critic(pairs) for critic in self.networks[1:]], -1)

    def as_network_takes(self, states: Array) -> Tensor:
        return self.encode.inputs(self.tensor(states))

    def trained(self) -> list[Network]:
        return [self.online, self.critics]

    def initial(self, network: Network, rng: np.random.Generator) -> dict[str, Array]:
        if network is self.critics:
            return initial_weights(rng, self.critic_sizes, copies=2)
        return initial_weights(rng, self.actor_sizes)

    def draw_recent(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return Transitions(*self.replay.sample(count, rng, RECENT_STEPS))._asdict()

    def distribution_of(self, outputs: Tensor) -> Distribution:
        pi = Gaussian(outputs)
        return Independent(Normal(pi.mean, pi.deviation, validate_args=False), 1, False)

    def network_of(self, module: nn.Module) -> Network:
        return TorchNetwork(module, nn.Identity(), self.spec.device)
