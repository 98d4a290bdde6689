"""PPO (Schulman et al., 2017) for discrete actions, as CompoNet and FAME run it on Atari."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution
from torch.nn import functional

from crlbench import Array, Policy, Spec, Step, UsageError

from ..losses import taken
from ..networks import Encoding, Network
from ..networks.pytorch import TorchNetwork
from ..settings import Count, Fraction, NonNegative, Positive, Presets
from ..shared.learner import Learner
from ..shared.policies import LogitPolicy
from ..shared.rehearsal import Samples
from ..shared.spaces import count_actions
from .network import Architecture, sample
from .storage import Storage

ADAM_EPSILON = 1e-5


class Batch(NamedTuple):
    """What a rollout records for each state. These are arrays, and tensors inside `loss`."""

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


class PPO(Learner):
    """Keeps learning across tasks. A method decides what changes at a task boundary."""

    name = "ppo"
    online: TorchNetwork
    version = 1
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
        super().__init__(spec, Encoding(spec.observation_space), num_actions + 1)
        self.learning_rate, self.anneal = learning_rate, anneal
        self.rollout_length, self.epochs, self.minibatches = rollout_length, epochs, minibatches
        self.batch_size = self.rollout_steps // minibatches
        self.gae_lambda, self.clip, self.value_clip = gae_lambda, clip, value_clip
        self.entropy_weight, self.value_weight = entropy_weight, value_weight
        self.max_gradient_norm = max_gradient_norm

        # Weights have their own generator, so a method that draws more of them does not change
        # the actions and minibatches that are drawn.
        self.rng, self.weights_rng = np.random.default_rng(spec.seed).spawn(2)
        self.architecture = Architecture(self.encode, num_actions, filters, units)
        self.storage = Storage(self.encode, spec.num_envs)
        module = self.architecture.module(self.architecture.initial(self.weights_rng))
        self.online = self.network_of(module)
        self.outputs, self.update = self.graphed(self._outputs), self.graphed(self._update)
        self.parameter_count = self.online.count
        self.rollout: list[tuple[Array, ...]] = []
        self.last_rollout: tuple[Array, Batch] | None = None
        self.predicted: tuple[Array, Array] | None = None  # left by `act` for `observe` to reuse
        self.schedule_start = 0
        self.schedule_steps: int | None = None

    # Acting

    def act(self, observations: Array) -> Array:
        self.predicted = self.predict(observations)
        return sample(self.predicted[0], self.rng)

    def predict(self, observations: Array) -> tuple[Array, Array]:
        """The logits and the values."""
        both = self.outputs(self.encode(observations)).cpu().numpy()
        return both[:, :-1], both[:, -1]

    def _outputs(self, states: Tensor) -> Tensor:
        return self.online(states)

    # Learning

    def observe(self, step: Step) -> None:
        self.steps += self.spec.num_envs
        predicted, self.predicted, self.latest = self.predicted, None, None
        if self.paused:  # another policy is acting, and PPO can learn only from its own
            return
        logits, values = predicted or self.predict(step.observations)
        self.latest = self.storage.keep(step.observations), step.actions
        full = len(self.rollout) + 1 == self.rollout_length
        # V(s′) is the next step's V(s), except after a truncation and at the rollout's end.
        cut = step.truncated | full
        final = self.predict(step.next_observations)[1] if cut.any() else values
        self.rollout.append(
            (*self.latest, logits, values, step.rewards, step.terminated, cut, final)
        )
        if full:
            self.learn(*self.collect())

    def collect(self) -> tuple[Array, Batch]:
        """Empty the rollout into its states and their `Batch`."""
        collected, self.rollout = self.rollout_so_far(), []
        return collected

    def rollout_so_far(self) -> tuple[Array, Batch]:
        columns = [np.stack(column) for column in zip(*self.rollout, strict=True)]
        states, actions, logits, values, rewards, terminated, cut, final = columns
        cut[-1] = True  # an unfinished rollout has no V(s′) yet, so V(s) stands in for it
        next_values = np.where(cut, final, np.roll(values, -1, axis=0)) * ~terminated
        estimates = advantages(
            rewards, values, next_values, terminated | cut, self.spec.discount, self.gae_lambda
        )
        states, *batch = map(np.concatenate, (states, actions, logits, values, estimates))
        return states, Batch(*batch)

    def learn(self, states: Array, batch: Batch) -> None:
        """Train on one rollout, for `epochs` passes in shuffled minibatches."""
        self.last_rollout, rate = (states, batch), np.array(self.rate(), np.float32)
        self.drop_teachers(self.steps - self.rollout_steps)
        taught = [
            np.concatenate([one(self.restore(x)) for x in np.array_split(states, self.minibatches)])
            for one in self.teachers
        ]
        for _ in range(self.epochs):
            for rows in np.array_split(self.rng.permutation(len(states)), self.minibatches):
                columns = self.columns_at(rows, states, batch)
                arrays = rate, *columns.values(), *(outputs[rows, :-1] for outputs in taught)
                self.draw_rehearsed()
                self.update_with_hooks(self.update, columns, *arrays)
                self.updates += 1
        if not self.online.flat.isfinite().all():
            raise FloatingPointError(f"PPO diverged; lower learning_rate={self.learning_rate}.")

    def columns_at(self, rows: Array, states: Array, batch: Batch) -> dict[str, Array]:
        return {"states": self.restore(states[rows])} | Batch(*(x[rows] for x in batch))._asdict()

    def _update(self, rate: Tensor, states: Tensor, *columns: Tensor) -> None:
        outputs, size = self.online.outputs(states), len(Batch._fields)
        logits = outputs[:, :-1]
        loss = self.loss(logits, outputs[:, -1], Batch(*columns[:size]))
        if self.teachers:  # the task's gradient must leave out the cloning terms
            (self.task_gradient,) = torch.autograd.grad(loss, outputs, retain_graph=True)
        else:
            outputs.register_hook(lambda gradient: setattr(self, "task_gradient", gradient))
        for taught, (weight, _) in zip(columns[size:], self.teachers.values(), strict=True):
            teacher = taught.log_softmax(-1)
            loss = (
                loss + weight * (teacher.exp() * (teacher - logits.log_softmax(-1))).sum(-1).mean()
            )
        self.online.minimise(loss, rate, self.max_gradient_norm)

    def loss(self, logits: Tensor, values: Tensor, batch: Batch) -> Tensor:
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

    # The operations that methods use at a task boundary

    def forget(self) -> None:
        self.rollout, self.last_rollout = [], None

    def explore(self) -> None:
        """Start the learning rate's schedule again."""
        self.schedule_start, self.schedule_steps = self.steps, self.spec.steps_per_task

    def start_task(self, explore: bool = True) -> None:
        """A task also gets a new optimiser."""
        self.restart()
        super().start_task()

    def resume(self, explore: bool = True) -> None:
        """The rate anneals over what is left of the task."""
        super().resume()
        left = self.schedule_steps and self.schedule_steps - (self.steps - self.schedule_start)
        self.rollout, self.schedule_start, self.schedule_steps = [], self.steps, left

    # The rest of the interface for methods

    def new_heads(self, count: int) -> list[Array]:
        """Give the weights for each task. The first keeps the network's initial heads."""
        return [self.online.weights(), *[self.with_new_heads() for _ in range(count)][1:]]

    def with_new_heads(self) -> Array:
        online = self.online
        if self.builders:
            return np.where(online.mask(*online.head), self.new_weights(), online.weights())
        return online.flatten(online.named() | self.architecture.initial_heads(self.weights_rng))

    def policy_of(self, weights: Array, imitated: bool = False) -> Policy:
        return self.policy_from(self.online.copy(weights))

    def policy_from(self, network: Network) -> LogitPolicy:
        return LogitPolicy(lambda seen: network(self.encode(seen))[:, :-1], sample)

    def play(self, network: Network, observations: Array) -> Array:
        return self.policy_from(network)(observations, self.rng)

    def imitate(self, network: Any, states: Any, actions: Any, rate: Any) -> None:
        loss = functional.cross_entropy(network.outputs(states)[:, :-1], actions)
        network.minimise(loss, rate.float())

    def latest_samples(self) -> list[Samples]:
        if self.latest is None:
            return []
        return [{"states": self.restore(self.latest[0]), "actions": self.latest[1]}]

    def values_of(self, batch: Any, outputs: Tensor) -> Tensor:
        return outputs[:, -1:]

    def restore(self, states: Array) -> Array:
        return self.encode(self.storage.restore(states))

    def initial(self, network: Network, rng: np.random.Generator) -> dict[str, Array]:
        return self.architecture.initial(rng)

    def draw_recent(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        if not (self.last_rollout or self.rollout):
            raise ValueError("The learner has no recent states before its first step of a task.")
        states, batch = self.last_rollout or self.rollout_so_far()
        return self.columns_at(rng.integers(len(states), size=count), states, batch)

    def distribution_of(self, outputs: Tensor) -> Distribution:
        return Categorical(logits=outputs[:, :-1], validate_args=False)

    def network_of(self, module: nn.Module) -> TorchNetwork:
        as_bytes = self.encode.kind == "pixels" and not self.builders  # `Pieces` scales them
        inputs = nn.Identity() if as_bytes else self.encode.inputs
        return TorchNetwork(module, inputs, self.spec.device, ADAM_EPSILON)
