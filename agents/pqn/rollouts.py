"""What the family shares: ε-greedy rollouts in parallel environments, and one pass over each."""

from typing import Annotated, Any, Literal

import numpy as np
from torch import Tensor

from crlbench import Array, Policy, Spec, Step, UsageError

from ..networks.flat import as_tensor
from ..networks.graphs import Graphed, without_denormals
from ..settings import Added, Count, CountOrZero, Fraction, Positive, Presets
from ..shared import plasticity
from ..shared.policies import ValuePolicy
from ..shared.spaces import count_actions
from .network import Design, QNetwork

PUBLISHED_CRAFTAX = "craftax/[po]*"  # matches Craftax's budgets paper and online
MEASURE_EVERY = plasticity.EVERY // 4  # since each sample is learned from only once


class RolloutAgent:
    """Makes a record of each step, and learns from the last `period` of them."""

    version = 1
    needs = "nothing"
    rates = "learning_rate"  # the settings that can make it diverge
    presets: Presets = {
        "images*/*": {"epsilon": 0.2, "anneal_steps": 0},
        "minatar/*": {"anneal_steps": 10_000},
        "craftax/quick": {"period": 8, "discount": 0.8, "epsilon": 0.25, "anneal_steps": 30_000},
        PUBLISHED_CRAFTAX: {"first_epsilon": 0.1, "epsilon": 0.005, "anneal_steps": 100_000_000},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        period: Count = 32,  # k: the steps of each environment in a rollout
        first_epsilon: Fraction = 1.0,
        epsilon: Fraction = 0.1,
        anneal_steps: CountOrZero = 2000,  # summed over environments, like every count of steps
        discount: Fraction | None = None,  # γ, if not the suite's
        num_envs: Annotated[Count | None, Added(None)] = None,  # if not the suite's number
    ) -> None:
        self.spec, self.num_actions, self.period = spec, count_actions(spec, "This agent"), period
        self.first_epsilon, self.epsilon, self.anneal_steps = first_epsilon, epsilon, anneal_steps
        self.discount = spec.discount if discount is None else discount
        self.rng = np.random.default_rng(spec.seed)
        self.rollout: list[tuple[Array, ...]] = []
        self.steps = self.updates = self.parameter_count = 0

    def action_values(self, observations: Array) -> Array:
        """Return Q(s, ·), without changing the agent."""
        raise NotImplementedError

    def record(self, step: Step) -> tuple[Array, ...]:
        """Do any learning that follows every step, and give what the rollout should keep."""
        raise NotImplementedError

    def learn(self, *columns: Array) -> None:
        """Learn from a whole rollout's records."""
        raise NotImplementedError

    def act(self, observations: Array) -> Array:
        return self.explore(self.action_values(observations))

    def explore(self, values: Array) -> Array:
        if not np.isfinite(values).all():
            raise FloatingPointError(f"Q diverged; lower {self.rates}.")
        left = max(self.anneal_steps - self.steps, 0) / max(self.anneal_steps, 1)
        epsilon = self.epsilon + (self.first_epsilon - self.epsilon) * left
        return epsilon_greedy(values, epsilon, self.rng)

    def observe(self, step: Step) -> None:
        self.rollout.append(self.record(step))
        self.steps += len(step.actions)
        if len(self.rollout) == self.period:
            self.learn(*map(np.concatenate, zip(*self.rollout, strict=True)))
            self.rollout = []

    def discounts(self, step: Step) -> Array:
        """γ, or 0 after a termination. A truncation is bootstrapped through."""
        return np.where(step.terminated, 0, self.discount)

    def policy(self, task: int | None) -> Policy:
        return ValuePolicy(self.action_values, lambda values, rng: epsilon_greedy(values, 0, rng))


class WithNetwork(RolloutAgent):
    """Has a network, which takes one gradient step on each of a rollout's minibatches."""

    has_head = True
    presets: Presets = {
        "minatar/*": {"minibatches": 2},
        "images*/paper": {"units": 1024},
        "craftax/quick": {"learning_rate": 3e-4, "minibatches": 8},
        PUBLISHED_CRAFTAX: {
            "layers": 4,
            "units": 1024,
            "renormalise": True,
            "optimiser": "radam",
            "learning_rate": 1e-4,
            "rate_steps": 500_000_000,
        },
    }

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 1e-3,
        rate_steps: CountOrZero = 0,  # if not 0, the rate falls to zero over this many steps
        minibatches: Count = 4,  # M
        layers: Count = 2,
        units: Count = 128,
        renormalise: bool = False,  # whether BatchRenorm is applied to the inputs
        optimiser: Literal["adam", "radam"] = "adam",
        max_norm: Positive = 1.0,  # of the gradient
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        if (size := self.period * spec.num_envs) % minibatches:
            raise UsageError(f"minibatches={minibatches} must divide a rollout's {size} steps.")
        self.learning_rate, self.rate_steps = learning_rate, rate_steps
        self.minibatches = minibatches
        self.design = Design(
            spec.observation_space, layers, units, renormalise, optimiser, max_norm, spec.device
        )
        self.network = QNetwork(self.design, self.num_actions if self.has_head else None, self.rng)
        self.parameter_count += self.network.weights.count
        self.descend = Graphed(self._descend, spec.device)
        self.gauge = plasticity.Gauge(MEASURE_EVERY)
        self.recent: list[Array] = []  # states for the gauge, kept just before it measures

    def diagnostics(self) -> dict[str, float]:
        return self.gauge.read()

    def add_gradient(self, *minibatch: Tensor) -> None:
        """Give the network the gradient of the loss on these tensors."""
        raise NotImplementedError

    def fit(self, *columns: Array) -> None:
        left = max(1 - self.steps / self.rate_steps, 0) if self.rate_steps else 1
        if self.gauge.is_due_within(len(columns[0]) + plasticity.STATES):
            self.recent.append(columns[0])
        due = self.gauge.is_due(len(columns[0]))
        for rows in self.rng.permutation(len(columns[0])).reshape(self.minibatches, -1):
            rate = self.network.next_rate(self.learning_rate * left)
            descend, due = self._measure_and_descend if due else self.descend, False
            descend(rate, *(column[rows] for column in columns))
        self.updates += self.minibatches

    def _descend(self, rate: Tensor, *minibatch: Tensor) -> None:
        self.add_gradient(*minibatch)
        self.network.descend(rate)

    def _measure_and_descend(self, *arrays: Array) -> None:
        """Update, and measure plasticity. That reads tensors, so it cannot be a CUDA graph."""
        rate, *minibatch = (as_tensor(array, self.spec.device) for array in arrays)
        states, self.recent = np.concatenate(self.recent)[-plasticity.STATES :], []
        with without_denormals():
            self.add_gradient(*minibatch)
            self.gauge.latest = self.network.signs(states)
            self.network.descend(rate)


def epsilon_greedy(values: Array, epsilon: float, rng: np.random.Generator) -> Array:
    """Ties break at random, or an empty memory would always take the first action."""
    draws = rng.random((len(values), 1 + values.shape[1]))
    allowed = (values == values.max(1, keepdims=True)) | (draws[:, :1] < epsilon)
    return (draws[:, 1:] + allowed).argmax(1)


def repeats(places: Array, actions: Array) -> Array:
    """For each environment, count those that took the same action at the same key or entry."""
    if len(actions) == 1:
        return np.ones(1)
    pairs = places.astype(np.int64) * (actions.max() + 1) + actions
    _, inverse, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    return counts[inverse]
