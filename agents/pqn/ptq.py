"""PTQ (Anand and Precup, arXiv 2611.07327), and its two ablations.

Q = Q_P + Q_T. Only the transient part learns from rewards, after every step. Every k steps the
permanent network moves towards the sum, and the transient part decays.
"""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from crlbench import Array, Spec, Step

from ..losses import taken
from ..minhash import Craftax, Memory, Tokeniser, tokeniser_for
from ..networks.graphs import Graphed
from ..settings import Count, Fraction, Positive, Presets
from .network import QNetwork
from .rollouts import PUBLISHED_CRAFTAX, RolloutAgent, WithNetwork, repeats


class TransientTD(RolloutAgent):
    """Q-learning in the transient part, on top of a permanent part that is zero here."""

    transient: "Memory | TransientNetwork"

    def __init__(self, spec: Spec, *, decay: Fraction = 0.95, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.decay = decay  # λ
        self.seen: tuple[Array, Array, Array] | None = None  # s′, its keys, and Q_P(s′, ·)

    def keys(self, observations: Array) -> Array:
        """Turn observations into the keys by which the transient part looks up values."""
        raise NotImplementedError

    def permanent(self, observations: Array) -> Array:
        return np.zeros((len(observations), self.num_actions), np.float32)

    def action_values(self, observations: Array) -> Array:
        return self.permanent(observations) + self.transient.get(self.keys(observations))

    def visit(self, observations: Array) -> tuple[Array, Array, Array]:
        """Put the observations in the memory, and return their keys, Q_P and Q."""
        if self.seen is None or not np.array_equal(observations, self.seen[0]):
            self.seen = observations, self.keys(observations), self.permanent(observations)
        _, keys, permanent = self.seen
        self.transient.put(keys)
        return keys, permanent, permanent + self.transient.get(keys)

    def act(self, observations: Array) -> Array:
        self.acted_on = self.visit(observations)
        return self.explore(self.acted_on[2])

    def record(self, step: Step) -> tuple[Array, ...]:
        """δ = r + γ max Q(s′, ·) − Q(s, a), with Q(s, a) as it was when acting."""
        (keys, permanent, values), rows = self.acted_on, np.arange(len(step.actions))
        _, _, next_values = self.visit(step.next_observations)
        targets = step.rewards + self.discounts(step) * next_values.max(1)
        self.correct(keys, step.actions, targets - values[rows, step.actions])
        return step.observations, keys, step.actions, permanent[rows, step.actions]

    def correct(self, keys: Array, actions: Array, errors: Array) -> None:
        self.transient.update(keys, actions, errors)

    def learn(self, *columns: Array) -> None:
        self.transient.decay(self.decay)


class Consolidating(TransientTD, WithNetwork):
    """Has a network as its permanent part."""

    presets: Presets = {"craftax/paper": {"minibatches": 32}, "craftax/online": {"minibatches": 8}}

    def permanent(self, observations: Array) -> Array:
        return self.network(observations)

    def learn(self, *columns: Array) -> None:
        """Fit Q_P to y = Q_P(s, a) from the time of acting + the present Q_T(s, a)."""
        observations, keys, actions, permanent = columns
        targets = permanent + taken(self.transient.get(keys), actions)
        self.fit(self.network.flatten(observations), actions, targets)
        self.transient.decay(self.decay)
        self.seen = None

    def add_gradient(self, *minibatch: Tensor) -> None:
        """L = ½ mean (Q_P(s, a) − y)²."""
        states, actions, targets = minibatch
        values = self.network.forward(self.network.normalise(states, training=True))
        ((taken(values, actions) - targets).square().mean() / 2).backward()


class WithMemory(TransientTD):
    """Has the MinHash memory as its transient part."""

    presets: Presets = {
        "images*/*": {"bins": 128, "slots": 4, "own_weight": 1.0, "step_size": 0.3},
        "craftax/*": {"tokeniser": "craftax"},
    }

    def __init__(
        self,
        spec: Spec,
        *,
        tokeniser: Literal["auto", "craftax"] = "auto",
        levels: Count = 64,  # L: a pixel's grey, or any number, is rounded to these
        tables: Count = 2,  # T
        band: Count = 128,  # R
        bins: Count = 2048,  # B
        slots: Count = 32,  # S
        own_weight: Fraction = 0.85,  # ρ
        step_size: Positive = 1.3,  # α
        inherit: bool = True,  # a new slot starts at its bin's mean, or else at zero
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        space = spec.observation_space
        self.tokenise: Tokeniser = (
            Craftax(space.shape or ()) if tokeniser == "craftax" else tokeniser_for(space, levels)
        )
        self.transient = self.memory = Memory(
            self.num_actions,
            tables=tables,
            band=band,
            bins=bins,
            slots=slots,
            own_weight=own_weight,
            step_size=step_size,
            inherit=inherit,
            seed=self.rng,
        )
        self.parameter_count += self.memory.values.size

    def keys(self, observations: Array) -> Array:
        return self.memory.keys(self.tokenise(observations))

    def correct(self, keys: Array, actions: Array, errors: Array) -> None:
        # Environments that take the same action in the same state share one update, since the sum
        # of their updates would overshoot.
        super().correct(keys, actions, errors / repeats(keys[:, 0], actions))


class PTQMinHash(Consolidating, WithMemory):
    """A permanent network, and the MinHash memory."""

    published_as = "PTQ"  # the class name that is hashed into its entries' ids
    rates = "step_size or learning_rate"
    presets: Presets = {"images*/quick": {"learning_rate": 3e-3}}


class MinHashOnly(WithMemory):
    """The memory with no network: the paper's T-only."""

    rates = "step_size"


class PTQNetwork(Consolidating):
    """A second network as the transient part: the paper's PT-NN."""

    rates = "transient_rate or learning_rate"
    presets: Presets = {
        "*": {"decay": 1.0},  # multiplying every weight by 0.95 would erase what it learns
        "images*/*": {"transient_rate": 3e-3},
        "craftax/quick": {"transient_rate": 3e-4},
        PUBLISHED_CRAFTAX: {"transient_rate": 1e-4, "decay": 0.99},
    }

    def __init__(self, spec: Spec, *, transient_rate: Positive = 1e-3, **settings: Any) -> None:
        super().__init__(spec, **settings)
        second = QNetwork(self.design, self.num_actions, self.rng)
        self.transient = TransientNetwork(second, transient_rate)
        self.parameter_count *= 2

    def keys(self, observations: Array) -> Array:
        return observations

    def correct(self, keys: Array, actions: Array, errors: Array) -> None:
        super().correct(keys, actions, errors)
        self.updates += 1


class TransientNetwork:
    """A network with the memory's methods. Its keys are the observations themselves."""

    def __init__(self, network: QNetwork, learning_rate: float) -> None:
        self.network, self.learning_rate = network, learning_rate
        self.descend = Graphed(self._descend, network.design.device)

    def put(self, keys: Array) -> None:
        """Do nothing, since a network already has a value for every key."""

    def get(self, keys: Array) -> Array:
        return self.network(keys)

    def update(self, keys: Array, actions: Array, errors: Array) -> None:
        rate = self.network.next_rate(self.learning_rate)
        self.descend(rate, self.network.flatten(keys), actions, errors.astype(np.float32))

    def _descend(self, rate: Tensor, states: Tensor, actions: Tensor, errors: Tensor) -> None:
        """For L = ½ mean δ², the gradient at Q_T(s, a) is −δ / N."""
        values = self.network.forward(self.network.normalise(states, training=True))
        taken(values, actions).backward(-errors / len(errors))
        self.network.descend(rate)

    def decay(self, factor: float) -> None:
        flat = self.network.weights.flat.mul_(factor)
        flat.copy_(torch.nn.functional.hardshrink(flat, 1e-30))  # denormals are slow
