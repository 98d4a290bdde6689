"""DQN (Mnih et al., 2015), as MinAtar's continual-learning papers run it.

Every array has a leading run axis, so that a cohort of runs can share one agent. It has length 1
in an ordinary run, where it is the protocol's axis of parallel environments.
"""

from typing import Literal, NamedTuple

import numpy as np

from crlbench import Array, Policy, Spec, Step, UsageError

from ..losses import largest, squared_error
from ..networks import Architecture, Encoding, Network, make_network
from ..replay import draw_slots
from ..settings import Count, CountOrZero, Fraction, Positive, Presets
from ..spaces import count_actions, require_one_environment
from .engines import engine_for
from .policies import ValuePolicy


class Batch(NamedTuple):
    """Transitions, [run, sample, ...], with states in the networks' encoding."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array


class DQN:
    """Learns on, whatever happens. A method says what changes at a boundary."""

    version = 1
    needs = "nothing"
    presets: Presets = {
        "minatar/*": {"units": 256, "update_every": 4, "target_every": 500, "anneal_steps": 10_000},
        "minatar/smoke": {"anneal_steps": 100, "target_every": 100},
        "minatar/paper": {
            "learning_rate": 1e-5,
            "update_every": 1,
            "target_every": 1000,
            "anneal_steps": 0,
        },
        "forage/*": {
            "learning_rate": 1e-2,
            "replay_size": 8000,
            "update_every": 4,
            "filters": 16,
            "units": 32,
        },
        "forage/paper": {
            "learning_rate": 1e-4,
            "update_every": 1,
            "anneal_steps": 0,
            "filters": 32,
            "units": 512,
        },
    }

    def __init__(
        self,
        spec: Spec,
        *,
        learning_rate: Positive = 1e-3,
        batch_size: Count = 64,
        replay_size: Count = 100_000,
        update_every: Count = 2,  # steps between updates
        target_every: Count = 200,  # steps between copies to the target network
        epsilon: Fraction = 0.1,
        anneal_steps: CountOrZero = 2000,  # ε falls from 1 to `epsilon` over these
        filters: Count = 32,
        units: Count = 64,
    ) -> None:
        self.num_actions = count_actions(spec, "The DQN family")
        require_one_environment(spec, "The DQN family")
        if replay_size < batch_size:
            raise UsageError(f"replay_size must be at least batch_size, {batch_size}.")
        self.spec, self.learning_rate, self.batch_size = spec, learning_rate, batch_size
        self.update_every, self.target_every = update_every, target_every
        self.epsilon, self.anneal_steps = epsilon, anneal_steps

        self.rngs = [np.random.default_rng(seed) for seed in [spec.seed]]
        self.every_run = np.ones(len(self.rngs), bool)
        self.encode = Encoding(spec.observation_space)
        self.architecture = Architecture(self.encode, self.num_actions, filters, units)
        self.online = self.network(self.new_weights())
        self.target = self.network(self.online.weights())
        self.engine = engine_for(spec)
        self.replay = self.engine.replay(replay_size)
        self.steps = self.updates = self.updated_at = 0
        self.slots: Array | None = None  # of a batch that is drawn, and not yet learned from
        self.failures: dict[int, str] = {}  # the runs of a cohort that have diverged
        self.annealed_at = [anneal_steps] * len(self.rngs)  # the step at which ε stops falling
        self.parameter_count = self.architecture.count

    # Acting

    def act(self, observations: Array) -> Array:
        actions = self.greedy_actions(self.encode(observations)[:, None])
        for run, rng in enumerate(self.rngs):
            left = max(self.annealed_at[run] - self.steps, 0) / max(self.anneal_steps, 1)
            if rng.random() < self.epsilon + (1 - self.epsilon) * left:
                actions[run] = rng.integers(self.num_actions)
        return actions

    def greedy_actions(self, states: Array) -> Array:
        """What each run does with its one state, unless it explores."""
        values = self.engine.call(self.action_values, states)
        self.require_finite(values, "Q", "learning_rate")
        return values[:, 0].argmax(-1)

    def action_values(self, states: Array) -> Array:
        return self.online(states)

    def policy(self, task: int | None, run: int = 0) -> Policy:
        return ValuePolicy(self.encode, self.network(self.online.weights()[[run]]))

    # Learning

    def observe(self, step: Step) -> None:
        self.remember(step)
        self.update()
        if self.steps % self.target_every == 0:
            self.target.load(self.online.weights())

    def remember(self, step: Step) -> None:
        before, after = self.encode(step.observations), self.encode(step.next_observations)
        self.replay.add(before, step.actions, step.rewards, after, step.terminated)
        self.steps += 1

    def update(self, ahead: int = 0) -> None:
        """Learn from one batch, if it is time to.

        A GPU starts one step `ahead`, and works while the environments step. That changes
        nothing, since a batch that holds the coming transition waits for it.
        """
        step, held = self.steps + ahead, min(len(self.replay) + ahead, self.replay.capacity)
        if step % self.update_every or held < self.batch_size or step == self.updated_at:
            return
        if self.slots is None:
            self.slots = draw_slots(held, self.batch_size, self.rngs)
        if not (ahead and self.replay.next_slot in self.slots):
            self.engine.call(self.learn, self.slots)
            self.slots, self.updated_at = None, step
            self.updates += 1

    def learn(self, slots: Array) -> None:
        batch = Batch(*self.replay.gather(slots))
        targets = self.targets(batch)
        values = self.online.forward(batch.states)
        self.online.descend(self.loss_gradient(values, targets, batch), self.learning_rate)

    def targets(self, batch: Batch) -> Array:
        """y = r + γ·V(s′), where V is 0 after a termination, but not after a truncation."""
        return batch.rewards + self.spec.discount * ~batch.terminated * self.next_values(batch)

    def next_values(self, batch: Batch) -> Array:
        """V(s′) = max_a Q_target(s′, a)."""
        return largest(self.target(batch.next_states))

    def loss_gradient(self, values: Array, targets: Array, batch: Batch) -> Array:
        """∂L/∂Q for L = mean (Q(s, a) − y)²."""
        return squared_error(values, batch.actions, targets)

    # The moves from which methods make their boundaries. `runs` is a mask.

    def new_weights(self) -> Array:
        return np.array([self.architecture.initial_weights(rng) for rng in self.rngs])

    def network(self, weights: Array, optimiser: Literal["adam", "sgd"] = "adam") -> Network:
        device, stacked = self.spec.device, self.spec.device != "cpu"
        return make_network(self.architecture, weights, device, optimiser, stacked)

    def restart(self, weights: Array, runs: Array) -> None:
        """Go on from these weights, with a new optimiser and a target that matches."""
        for network in (self.online, self.target):
            network.load(np.where(runs[:, None], weights, network.weights()))
        self.online.restart_optimiser(runs)

    def explore(self, runs: Array) -> None:
        """Anneal ε from 1 again in these runs, and hold it at `epsilon` in the others."""
        self.annealed_at = (self.steps + self.anneal_steps * runs).tolist()

    def start_over(self) -> None:
        """As at birth: a new network and optimiser, an empty replay, and ε from 1."""
        self.restart(self.new_weights(), self.every_run)
        self.replay.clear()
        self.explore(self.every_run)

    # Living in a cohort

    def require_finite(self, array: Array, what: str, setting: str) -> None:
        """A run that diverges fails. Its neighbours go on, since runs never mix."""
        if np.isfinite(array).all():
            return
        advice = f"{what} diverged; lower {setting}={getattr(self, setting)}."
        for run in np.flatnonzero(~np.isfinite(array.reshape(len(array), -1)).all(1)).tolist():
            self.failures.setdefault(run, f"at step {self.steps:,}: {advice}")
        if len(self.failures) == len(self.rngs):
            raise FloatingPointError(advice)

    def device_bytes(self) -> int:
        """A generous estimate for one run: its replay, networks, moments and activations."""
        state = self.encode(np.array([self.spec.observation_space.sample()]))
        widths = sum(layer.fan_in for layer in self.architecture.layers)
        activations = 16 * self.batch_size * (widths + 9 * int(np.prod(self.encode.shape)))
        floats = 24 * self.architecture.size + activations
        return self.replay.capacity * (2 * state.nbytes + 32) + 4 * floats
