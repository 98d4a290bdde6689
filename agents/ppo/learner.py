"""PPO (Schulman et al., 2017) for discrete actions, as CompoNet and FAME run it on Atari."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from crlbench import Array, Spec, Step, UsageError

from ..losses import taken
from ..networks import Encoding
from ..networks.flat import FlatWeights
from ..networks.graphs import Graphed
from ..settings import Count, Fraction, NonNegative, Positive, Presets
from ..spaces import count_actions
from .network import ActorCritic, SampledPolicy, Weights, sample
from .storage import Storage

ADAM_EPSILON = 1e-5


class Batch(NamedTuple):
    """What a rollout says of each of its states: arrays, which reach `loss` as tensors."""

    actions: Any
    old_logits: Any
    old_values: Any
    advantages: Any


def advantages(
    rewards: Array, values: Array, next_values: Array, ended: Array, discount: float, decay: float
) -> Array:
    """GAE on [step, environment]. `next_values` is V(s′), and 0 after a termination.

    δ_t = r_t + γ·V(s′_t) − V(s_t);  A_t = δ_t + γλ·(1 − ended_t)·A_{t+1}
    """
    estimates = rewards + discount * next_values - values
    for t in reversed(range(len(estimates) - 1)):
        estimates[t] += discount * decay * ~ended[t] * estimates[t + 1]
    return estimates.astype(np.float32)


class PPO:
    """Learns on, whatever happens. A method says what changes at a boundary."""

    version = 1
    needs = "nothing"
    presets: Presets = {
        "atari-*": {
            "learning_rate": 2.5e-4,
            "rollout_length": 128,
            "epochs": 4,
            "clip": 0.1,
            "value_clip": 0.1,
            "units": 512,
        },
        "atari-*/quick": {
            "learning_rate": 1e-3,
            "rollout_length": 64,
            "clip": 0.2,
            "value_clip": None,
            "filters": 16,
            "units": 128,
        },
        "atari-*/smoke": {"rollout_length": 4, "epochs": 1, "filters": 4, "units": 16},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 1e-3,
        anneal: bool = True,  # linearly to zero over each task, if its length is known
        rollout_length: Count = 64,  # steps of each environment
        epochs: Count = 10,
        minibatches: Count = 4,
        gae_lambda: Fraction = 0.95,
        clip: Positive = 0.2,
        value_clip: Positive | None = None,
        entropy_weight: NonNegative = 0.01,
        value_weight: NonNegative = 0.5,
        max_gradient_norm: Positive = 0.5,
        filters: Count = 32,  # of the first convolution; later ones have twice as many
        units: Count = 64,
    ) -> None:
        num_actions = count_actions(spec, "The PPO family")
        self.rollout_steps = rollout_length * spec.num_envs
        if self.rollout_steps < 2 * minibatches:
            raise UsageError(
                f"A rollout of {self.rollout_steps} steps is too short for {minibatches} "
                "minibatches. Raise rollout_length, or lower minibatches."
            )
        self.spec, self.learning_rate, self.anneal = spec, learning_rate, anneal
        self.rollout_length, self.epochs, self.minibatches = rollout_length, epochs, minibatches
        self.gae_lambda, self.clip, self.value_clip = gae_lambda, clip, value_clip
        self.entropy_weight, self.value_weight = entropy_weight, value_weight
        self.max_gradient_norm = max_gradient_norm

        # Weights have their own stream, so methods live the same first task until they differ.
        self.rng, self.weights_rng = np.random.default_rng(spec.seed).spawn(2)
        encoding = Encoding(spec.observation_space)
        self.network = ActorCritic(encoding, num_actions, filters, units)
        self.storage = Storage(encoding, spec.num_envs)
        self.weights = self.trainable(self.network.initial(self.weights_rng))
        self.frozen_columns: Sequence[Weights] = ()  # ProgNet's
        self.outputs = Graphed(self._outputs, spec.device)
        self.update = Graphed(self._update, spec.device)
        self.steps = self.updates = 0
        self.parameter_count = self.weights.count
        self.rollout: list[tuple[Array, ...]] = []
        self.schedule_start = 0
        self.schedule_steps: int | None = None

    # Acting

    def act(self, observations: Array) -> Array:
        self.logits, self.values = self.predict(observations)
        return sample(self.logits, self.rng)

    def predict(self, observations: Array) -> tuple[Array, Array]:
        both = self.outputs(self.network.prepare(observations)).cpu().numpy()
        return both[:, :-1], both[:, -1]

    @torch.no_grad()
    def _outputs(self, inputs: Tensor) -> Tensor:
        return torch.column_stack(self.forward(inputs))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(inputs, [*self.frozen_columns, self.weights.views])

    def policy(self, task: int | None) -> SampledPolicy:
        return self.policy_of(self.weights.weights())

    # Learning

    def observe(self, step: Step) -> None:
        self.steps += self.spec.num_envs
        self.latest_states = self.storage.keep(step.observations)
        full = len(self.rollout) + 1 == self.rollout_length
        # V(s′) is the next step's V(s), except after a truncation and at the rollout's end.
        cut = step.truncated | full
        final = self.predict(step.next_observations)[1] if cut.any() else self.values
        seen = self.latest_states, step.actions, self.logits, self.values
        self.rollout.append((*seen, step.rewards, step.terminated, cut, final))
        if full:
            self.learn(*self.collect())

    def collect(self) -> tuple[Array, Batch]:
        """Empty the rollout into its states and their `Batch`."""
        columns = [np.stack(column) for column in zip(*self.rollout, strict=True)]
        states, actions, logits, values, rewards, terminated, cut, final = columns
        self.rollout = []
        next_values = np.where(cut, final, np.roll(values, -1, axis=0)) * ~terminated
        estimates = advantages(
            rewards, values, next_values, terminated | cut, self.spec.discount, self.gae_lambda
        )
        states, *batch = map(np.concatenate, (states, actions, logits, values, estimates))
        return states, Batch(*batch)

    def learn(self, states: Array, batch: Batch, *extra: Array) -> None:
        """Some epochs of minibatches. A method's `extra` columns are passed on to its `loss`."""
        rate = np.array(self.rate(), np.float32)
        for _ in range(self.epochs):
            for rows in np.array_split(self.rng.permutation(len(states)), self.minibatches):
                columns = (column[rows] for column in (*batch, *extra))
                self.update(rate, self.inputs(states[rows]), *columns)
        self.updates += self.epochs * self.minibatches
        if not self.weights.flat.isfinite().all():
            raise FloatingPointError(f"PPO diverged; lower learning_rate={self.learning_rate}.")

    def _update(self, rate: Tensor, inputs: Tensor, *columns: Tensor) -> Tensor:
        size = len(Batch._fields)
        loss = self.loss(*self.forward(inputs), Batch(*columns[:size]), *columns[size:])
        loss.backward()
        self.weights.descend(rate, self.max_gradient_norm)
        return loss.detach()

    def loss(self, logits: Tensor, values: Tensor, batch: Batch, *extra: Tensor) -> Tensor:
        """L = L_π + c_V·L_V − c_H·H."""
        log_policy = logits.log_softmax(-1)
        entropy = -(log_policy.exp() * log_policy).sum(-1).mean()

        # L_π = −mean min(ρ·Â, clip(ρ, 1 − ε, 1 + ε)·Â), where ρ = π(a|s) / π_old(a|s).
        log_ratios = log_policy - batch.old_logits.log_softmax(-1)
        ratio = taken(log_ratios, batch.actions).exp()
        advantage = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        policy_loss = -torch.minimum(ratio * advantage, clipped * advantage).mean()

        # L_V = ½·mean max((V − R)², (V_old + clip(V − V_old, ±ε) − R)²), where R = A + V_old.
        returns = batch.advantages + batch.old_values
        errors = (values - returns) ** 2
        if self.value_clip is not None:
            change = (values - batch.old_values).clamp(-self.value_clip, self.value_clip)
            errors = torch.maximum(errors, (batch.old_values + change - returns) ** 2)
        value_loss = errors.mean() / 2

        return policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy

    def rate(self) -> float:
        """α·(1 − (j − 1)/J), in rollout j of J."""
        if not (self.anneal and self.schedule_steps):
            return self.learning_rate
        before = self.steps - self.rollout_steps - self.schedule_start
        return self.learning_rate * max(1 - before / self.schedule_steps, 0)

    # The moves from which methods make their boundaries

    def restart(self) -> None:
        """Go on from the present weights, with a new optimiser and a whole task's schedule."""
        self.weights.restart_optimiser()
        self.restart_schedule(self.spec.steps_per_task)

    def restart_schedule(self, steps: int | None) -> None:
        """Drop any unfinished rollout, and anneal the rate afresh over this many steps."""
        self.rollout = []
        self.schedule_start, self.schedule_steps = self.steps, steps

    def new_weights(self) -> Array:
        return self.weights.flatten(self.network.initial(self.weights_rng))

    def with_new_heads(self) -> Array:
        heads = self.network.initial_heads(self.weights_rng)
        return self.weights.flatten(self.weights.named() | heads)

    def trainable(self, named: dict[str, Array]) -> FlatWeights:
        return FlatWeights(named, self.spec.device, ADAM_EPSILON, autograd=True)

    def frozen(self, named: dict[str, Array]) -> Weights:
        return {name: torch.tensor(x, device=self.spec.device) for name, x in named.items()}

    def policy_of(self, weights: Array) -> SampledPolicy:
        columns = [*self.frozen_columns, self.frozen(self.weights.named(weights))]
        return SampledPolicy(self.network, columns, self.spec.device)

    def inputs(self, states: Array) -> Array:
        return self.network.prepare(self.storage.restore(states))
