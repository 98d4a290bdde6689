"""What an agent is told, and what it must offer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from gymnasium import Space

Array = NDArray[Any]
Needs = Literal["nothing", "boundaries", "task-id"]


@dataclass(frozen=True)
class Spec:
    """What an agent knows at birth. Whatever its `needs` does not grant is None."""

    observation_space: "Space[Any]"
    action_space: "Space[Any]"
    num_envs: int = 1
    seed: int = 0
    device: str = "cpu"
    discount: float = 0.99
    steps_per_task: int | None = None  # from "boundaries" up
    episodes_per_task: int | None = None  # likewise, where tasks last a number of episodes
    num_tasks: int | None = None  # for "task-id": the distinct tasks of this sequence
    sequence_length: int | None = None  # for "task-id"
    info: Mapping[str, Any] = field(default_factory=dict)  # what the suite gives every agent


@dataclass(slots=True)
class Step:
    """One transition in each parallel environment. The arrays are the agent's to keep."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array  # the true last observation where an episode ended
    terminated: Array
    truncated: Array
    info: Mapping[str, Array] = field(default_factory=dict)


class Policy(Protocol):
    """An agent's best present behaviour, for a batch of any size. It must not learn.

    It may also offer `action_values(observations)` and `action_distribution(observations)` for
    the CF distances, and `reset(rows)` if it has memory. In a prediction suite it offers
    `values(observations)`, and is not called.
    """

    def __call__(self, observations: Array, rng: np.random.Generator) -> Array: ...


class Agent(Protocol):
    """Any class with these methods, built as `Class(spec, **settings)`.

    Optional: `needs`, `num_envs`, `presets`, `begin_task(task)`, `end_task()`, `diagnostics()`,
    and `end_life()`, which is called last, even after an error.
    """

    def act(self, observations: Array) -> Array: ...

    def observe(self, step: Step) -> None: ...

    def policy(self, task: int | None) -> Policy: ...


@dataclass(frozen=True)
class Truth:
    """The true values of a prediction task, at the states where error is measured."""

    observations: Array
    values: Array
    weights: Array  # of each state in the error
