"""DQN (Mnih et al., 2015), as MinAtar's continual-learning papers run it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from crlbench import Array, Policy, Spec, Step, UsageError

from ..losses import (
    cross_entropy,
    joined,
    largest,
    mean_square,
    one_hot,
    softmax,
    squared_error,
    taken,
)
from ..networks import Encoding, Network
from ..settings import Added, Count, CountOrZero, Fraction, Positive, Presets
from ..shared.learner import Learner
from ..shared.policies import LogitPolicy, ValuePolicy
from ..shared.rehearsal import Samples
from ..shared.replay import Replay, Transitions
from ..shared.spaces import count_actions, require_one_environment
from ..shared.torch_view import RECENT_STEPS
from .network import Architecture
from .window import Window

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.distributions import Distribution

# It explores in the same way at every step, so an agent that is told of no boundary explores each
# task as much as any other does.
_STURDY = {
    "learning_rate": 2e-3,
    "replay_size": 50_000,
    "update_every": 3,
    "target_every": 200,
    "epsilon": 0.05,
    "anneal_steps": 0,
    "units": 128,
    "layer_norm": True,
    "return_steps": 3,
    "advantage": 0.7,
    "longest_hold": 100,
    "average_steps": 10_000,
}
# The base for studying plasticity has no LayerNorm, and none of the parts that only Freeway needs.
# Its replay is a quarter of a task, so an agent that never empties it soon loses the last task.
_LONG = {
    "replay_size": 2500,
    "update_every": 5,
    "epsilon": 0.05,
    "anneal_steps": 0,
    "filters": 16,
    "units": 128,
    "return_steps": 3,
    "average_steps": 1000,
}


class DQN(Learner):
    """Learns on, whatever happens. A method says what changes at a boundary."""

    name = "dqn"
    measure_every = 3 * Learner.measure_every  # since its updates are so cheap
    version = 1
    presets: Presets = {
        "minatar/*": {"units": 256, "update_every": 4, "target_every": 500, "anneal_steps": 10_000},
        "minatar/smoke": {"anneal_steps": 100, "target_every": 100},
        "minatar/paper": {
            "learning_rate": 1e-5,
            "update_every": 1,
            "target_every": 1000,
            "anneal_steps": 0,
        },
        "minatar@2/smoke": _STURDY | {"target_every": 100},
        "minatar@2/quick": _STURDY,
        "minatar-long/*": _LONG,
        "minatar-long/paper": {"replay_size": 25_000, "average_steps": 10_000},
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
        layer_norm: Annotated[bool, Added(False)] = False,  # on the hidden dense layers
        return_steps: Annotated[Count, Added(1)] = 1,  # n, the rewards in one target
        advantage: Annotated[Fraction, Added(0.0)] = 0.0,  # α of advantage learning
        longest_hold: Annotated[Count, Added(1)] = 1,  # the most steps of one random action
        average_steps: Annotated[CountOrZero, Added(0)] = 0,  # that the evaluated weights span
    ) -> None:
        self.num_actions = count_actions(spec, "The DQN family")
        require_one_environment(spec, "The DQN family")
        if replay_size < batch_size:
            raise UsageError(f"replay_size must be at least batch_size, {batch_size}.")
        super().__init__(spec, Encoding(spec.observation_space), self.num_actions)
        self.learning_rate, self.batch_size = learning_rate, batch_size
        self.update_every, self.target_every = update_every, target_every
        self.epsilon, self.anneal_steps = epsilon, anneal_steps
        self.advantage, self.discount = advantage, spec.discount**return_steps
        self.average_steps = average_steps
        self.longest_hold, self.held_action, self.hold_left = longest_hold, 0, 0

        self.architecture = Architecture(self.encode, self.num_actions, filters, units, layer_norm)
        self.online = self.architecture.network(self.architecture.initial(self.rng), spec.device)
        self.target = self.online.copy()
        self.replay = Replay(replay_size)
        self.window = Window(return_steps, spec.discount)
        self.update = self.graphed(self.learn)
        self.annealed_at = anneal_steps  # the step at which ε stops falling
        self.parameter_count = self.online.count

    # Acting

    def act(self, observations: Array) -> Array:
        return self.epsilon_greedy(self.greedy_actions(self.encode(observations)))

    def epsilon_greedy(self, actions: Array) -> Array:
        """With probability ε, begin to hold a random action. In εz-greedy (Dabney et al., 2020),
        it is held for k steps, where P(k) ∝ 1/k², or until the episode ends."""
        left = max(self.annealed_at - self.steps, 0) / max(self.anneal_steps, 1)
        if not self.hold_left and self.rng.random() < self.epsilon + (1 - self.epsilon) * left:
            self.held_action, self.hold_left = int(self.rng.integers(self.num_actions)), 1
            if self.longest_hold > 1:
                self.hold_left = min(self.rng.zipf(2), self.longest_hold)
        if self.hold_left:
            actions[0], self.hold_left = self.held_action, self.hold_left - 1
        return actions

    def greedy_actions(self, states: Array) -> Array:
        """What it does, unless it explores."""
        if not np.isfinite(values := self.action_values(states)).all():
            raise FloatingPointError(f"Q diverged; lower learning_rate={self.learning_rate}.")
        return values.argmax(-1)

    def action_values(self, states: Array) -> Array:
        return self.online(states)

    # Learning

    def observe(self, step: Step) -> None:
        before, after = self.encode(step.observations), self.encode(step.next_observations)
        self.completed = self.window.add(before, step, after)
        for transition in self.completed:
            self.replay.add(*transition)
        if self.hold_left and (step.terminated[0] or step.truncated[0]):
            self.hold_left = 0
        self.latest = before, step.actions
        self.steps += 1
        if self.paused:
            return
        if self.steps % self.update_every == 0 and len(self.replay) >= self.batch_size:
            batch = self.draw_rehearsed(Transitions(*self.replay.sample(self.batch_size, self.rng)))
            kept = [r.samples[k] for r in self.rehearsals.values() for k in ("states", "outputs")]
            self.drop_teachers(self.steps - 1)
            self.update_with_hooks(self.update, batch._asdict(), *batch, *kept)
            self.updates += 1
        if self.steps % self.target_every == 0:
            self.target.load(self.online.weights())
            if self.average_steps:
                self.online.blend(min(self.target_every / self.average_steps, 1))

    def learn(self, *columns: Array) -> None:
        """After the batch's columns come the states and kept outputs of each rehearsal."""
        batch, further, kept = Transitions(*columns[:5]), columns[5::2], columns[6::2]
        targets, end = self.targets(batch), len(batch.states)
        outputs = self.online.forward(joined([batch.states, *further]))
        values = outputs[:end]
        gradient = self.task_gradient = self.loss_gradient(values, targets, batch)
        for teacher, (weight, _) in self.teachers.items():
            taught = softmax(teacher(batch.states))
            gradient = gradient + cross_entropy(values, taught) * np.float64(weight)
        gradients = [gradient]
        for rehearsal, old in zip(self.rehearsals.values(), kept, strict=True):
            new, end = outputs[end : end + len(old)], end + len(old)
            cloning = cross_entropy(new, softmax(old)) * rehearsal.policy
            gradients.append(cloning + mean_square(new, old) * rehearsal.value)
        self.online.descend(joined(gradients), self.learning_rate)

    def targets(self, batch: Transitions) -> Array:
        """y = r + γⁿ·V(s′), where V is 0 after a termination, but not after a truncation.

        s′ is n steps after s, and r is the discounted sum of the rewards between them.
        """
        return batch.rewards + self.discount * ~batch.terminated * self.next_values(batch)

    def next_values(self, batch: Transitions) -> Array:
        """V(s′) = max_a Q_target(s′, a)."""
        return largest(self.target(batch.next_states))

    def loss_gradient(self, values: Array, targets: Array, batch: Transitions) -> Array:
        """∂L/∂Q for L = mean (Q(s, a) − y)². Advantage learning (Bellemare et al., 2016) first
        lowers y by α·(max_b Q(s, b) − Q(s, a)), which widens the gaps between actions."""
        if self.advantage:
            targets = targets - self.advantage * (largest(values) - taken(values, batch.actions))
        return squared_error(values, batch.actions, targets)

    # The moves from which methods make their boundaries

    def restart_optimisers(self) -> None:
        super().restart_optimisers()
        self.target.load(self.online.weights())

    def forget(self) -> None:
        self.replay.clear()
        self.window.clear()

    def explore(self, again: bool = True) -> None:
        """Anneal ε from 1 again, or else hold it at `epsilon`."""
        self.annealed_at = self.steps + self.anneal_steps * again

    def start_task(self, explore: bool = True) -> None:
        self.forget()
        self.explore(explore)

    def start_over(self) -> None:
        self.restart(self.new_weights())
        self.start_task()

    def resume(self, explore: bool = True) -> None:
        super().resume()
        self.explore(explore)

    # The rest of the interface for methods. π is softmax(Q).

    def policy_of(self, weights: Array, imitated: bool = False) -> Policy:
        network, kind = self.online.copy(weights), LogitPolicy if imitated else ValuePolicy
        return kind(lambda observations: network(self.encode(observations)))

    def play(self, network: Network, observations: Array) -> Array:
        return network(self.encode(observations)).argmax(-1)

    def imitate(self, network: Network, states: Any, actions: Any, rate: Any) -> None:
        logits = network.forward(states)
        network.descend(cross_entropy(logits, one_hot(actions, self.num_actions)), rate)

    def record(self, samples: Samples) -> Samples:
        return samples | dict.fromkeys(("outputs", "values"), self.online(samples["states"]))

    def add_rehearsal(self, owner: object) -> None:
        """`learn` passes its samples through the network with the batch, and needs no autograd."""

    def initial(self, network: Network, rng: np.random.Generator) -> dict[str, Array]:
        return self.architecture.initial(rng)

    def draw_recent(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return Transitions(*self.replay.sample(count, rng, RECENT_STEPS))._asdict()

    def distribution_of(self, outputs: "Tensor") -> "Distribution":
        from torch.distributions import Categorical

        return Categorical(logits=outputs, validate_args=False)

    def network_of(self, module: "nn.Module") -> Network:
        return self.architecture.compiled(module, self.spec.device) or super().network_of(module)

    def rebuild(self, builder: Callable[..., Any]) -> None:
        super().rebuild(builder)
        self.target = self.online.copy()

    def graphed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The equations get tensors only inside a CUDA graph, and otherwise NumPy's arrays."""
        if self.spec.device == "cpu" or not type(self).__module__.startswith("crlbench."):
            return function
        return super().graphed(function)
