"""What DQN, SAC and PPO all offer to a method, so that a method is written once."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from crlbench import Array, Policy, Spec, Step

from ..networks import Encoding, Network
from . import plasticity
from .rehearsal import Rehearsal, Samples
from .replay import Transitions
from .torch_view import Batch, TorchView

if TYPE_CHECKING:
    from torch import Tensor, nn


class Learner(TorchView):
    """An agent that learns one task. `online` is the network that decides its behaviour.

    Here, weights are one flat array. `TorchView` offers the same learner in PyTorch's terms.
    """

    name: ClassVar[str]
    needs = "nothing"
    measure_every = plasticity.EVERY
    rollout_steps = 1  # that come from one policy
    batch_size: int

    def __init__(self, spec: Spec, encode: Encoding, output_size: int) -> None:
        super().__init__(spec, encode, output_size)
        self.rng = self.weights_rng = np.random.default_rng(spec.seed)
        self.steps = self.updates = self.parameter_count = 0
        self.paused = False
        self.latest: tuple[Array, Array] | None = None  # the states and actions that it last kept
        self.teachers: dict[Network, tuple[float, int]] = {}  # each one's weight, and last step
        self.completed: list[tuple[Array, ...]] = []  # the transitions that it last put in replay
        self.rehearsals: dict[object, Rehearsal] = {}
        self.task_gradient: Any = None  # of its own loss, at the outputs of the last update
        self.measuring_rng = np.random.default_rng([spec.seed, 2])
        self.gauge = plasticity.Gauge(self.measure_every)

    # The agent protocol

    def act(self, observations: Array) -> Array:
        raise NotImplementedError

    def observe(self, step: Step) -> None:
        raise NotImplementedError

    def policy(self, task: int | None) -> Policy:
        return self.policy_of(self.online.averaged())

    def diagnostics(self) -> dict[str, Any]:
        """The latest signs of plasticity, if they have not been given yet."""
        return self.gauge.read()

    def update_with_hooks(
        self, update: Callable[..., Any], batch: dict[str, Array], *arrays: Array
    ) -> None:
        before = self.online.copy() if self.gauge.is_due(len(batch["actions"])) else None
        super().update_with_hooks(update, batch, *arrays)
        if before is not None:
            recent = self.draw_recent(plasticity.STATES, self.measuring_rng)
            states, learned = (self.as_network_takes(one["states"]) for one in (recent, batch))
            self.gauge.latest = plasticity.measure(before, states, learned, self.task_gradient)

    def as_network_takes(self, states: Array) -> Any:
        return states

    # Other weights than its own

    def new_weights(self) -> Array:
        return self.draw_weights(self.online, self.weights_rng)

    def new_heads(self, count: int) -> list[Array]:
        """For each task, weights of which only the output layer is wanted."""
        return [self.new_weights() for _ in range(count)]

    def policy_of(self, weights: Array, imitated: bool = False) -> Policy:
        """With `imitated`, they were trained by `imitate`, so their outputs are not values."""
        raise NotImplementedError

    def play(self, network: Network, observations: Array) -> Array:
        """The actions of a copy of `online`: the greedy ones, or a draw from its distribution."""
        raise NotImplementedError

    def imitate(self, network: Network, states: Any, actions: Any, rate: Any) -> None:
        """Give a copy of `online` one step on L = mean −log π(a|s). Call it through `graphed`."""
        raise NotImplementedError

    def restore(self, states: Array) -> Array:
        """From states as `latest` has them, to states as `imitate` takes them."""
        return states

    def clone(self, teacher: Network, weight: float, steps: int) -> None:
        """Add weight·KL(π_teacher ‖ π) to the loss, for this many steps. With 0, stop."""
        self.teachers[teacher] = weight, self.steps + steps
        self.drop_teachers(self.steps)
        self.forget_graphs()

    def drop_teachers(self, step: int) -> None:
        """Before learning from the experience that came after this step."""
        if any(last <= step for _, last in self.teachers.values()):
            self.teachers = {one: term for one, term in self.teachers.items() if term[1] > step}
            self.forget_graphs()

    # Samples that a method keeps

    def latest_samples(self) -> list[Samples]:
        """What the last step added to its experience. Each has a row for each environment."""
        return [Transitions(*one)._asdict() for one in self.completed]

    def recent_samples(self, count: int) -> Samples:
        return self.draw_recent(count, self.method_rng)

    def record(self, samples: Samples) -> Samples:
        """The samples, with the network's present `outputs` and the present `values` on them."""
        import torch

        with torch.no_grad():
            batch = Batch(self, samples)
            outputs = self.network(batch.states)
            values = self.values_of(batch, outputs)
        return samples | {"outputs": outputs.cpu().numpy(), "values": values.cpu().numpy()}

    def values_of(self, batch: Batch, outputs: "Tensor") -> "Tensor":
        """What it expects to earn, [sample, ...]. The outputs are `network`'s on the batch."""
        raise NotImplementedError

    def rehearse(
        self,
        owner: object,
        draw: Callable[[], Samples] | None,
        policy: float = 0.0,
        value: float = 0.0,
        learn: bool = False,
    ) -> None:
        """Add policy·mean KL(π_kept ‖ π) + value·mean (V − V_kept)² to the loss.

        At each update, `draw()` gives samples that `record` has seen; with None, this stops. With
        `learn`, DQN and SAC also learn from them, in place of as many of their own.
        """
        self.rehearsals.pop(owner, None)
        self.loss_hooks.pop((owner, Rehearsal), None)
        if draw:
            self.rehearsals[owner] = Rehearsal(draw, policy, value, learn)
            self.add_rehearsal(owner)
        self.forget_graphs()

    def add_rehearsal(self, owner: object) -> None:
        self.loss_hooks[owner, Rehearsal] = functools.partial(self.rehearsals[owner].loss, self)

    def draw_rehearsed(self, batch: Any = None) -> Any:
        """Before each update. Gives the batch, if there is one, with any samples mixed in."""
        for rehearsal in self.rehearsals.values():
            rehearsal.samples = rehearsal.draw()
            batch = batch and rehearsal.mixed_into(batch)
        return batch

    # The moves from which methods make their boundaries

    def restart(self, weights: Array | None = None) -> None:
        """Go on from these weights, or from its own, with a new optimiser."""
        if weights is not None:
            self.online.load(weights)
        self.restart_optimisers()

    def restart_optimisers(self) -> None:
        """After a large change to the weights. Any target network is copied too."""
        for network in self.trained():
            network.restart_optimiser()

    def forget(self) -> None:
        """Drop the experience that it holds."""
        raise NotImplementedError

    def explore(self) -> None:
        """Go through a task's schedule again."""
        raise NotImplementedError

    def start_task(self, explore: bool = True) -> None:
        """What Finetune does at a boundary."""
        self.forget()
        self.explore()

    def start_over(self) -> None:
        """As at birth."""
        if self.steps:
            self.restart(self.new_weights())
        self.start_task()

    def pause(self) -> None:
        """Learn nothing until `resume`, while others play."""
        self.paused = True

    def resume(self, explore: bool = True) -> None:
        self.paused = False

    def rebuild(self, builder: Callable[["nn.Module"], "nn.Module"]) -> None:
        before = self.online.count
        super().rebuild(builder)
        self.parameter_count += self.online.count - before
