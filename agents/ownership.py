"""PackNet (Mallya and Lazebnik, 2018): who owns each weight, and pruning. For any learner."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from crlbench import Array, Spec, UsageError

from .heads import Heads

FREE = np.iinfo(np.int32).max


class Ownership:
    """Owners of one flat vector of weights. Tasks are numbered in the order that they claim.

    `layers` are the trunk's weights, shared out among `tasks` tasks. `biases` belong to the
    first task. Everything else, such as a head, is not managed here, and is always in use.
    """

    def __init__(
        self, size: int, layers: Sequence[slice], biases: Sequence[slice], tasks: int
    ) -> None:
        self.layers, self.biases, self.tasks = layers, biases, tasks
        self.owner = np.full(size, -1, np.int32)
        for part in (*layers, *biases):
            self.owner[part] = FREE
        self.claimed = 0

    def claim(self, weights: Array) -> None:
        """Give the next task the ⌊n / tasks⌋ largest free weights of each layer of n."""
        for layer in self.layers:
            owner = self.owner[layer]
            free = np.flatnonzero(owner == FREE)
            largest = np.argsort(-np.abs(weights[layer][free]), kind="stable")
            owner[free[largest[: len(owner) // self.tasks]]] = self.claimed
        for part in self.biases:
            self.owner[part] = 0
        self.claimed += 1

    def free(self) -> Array:
        return self.owner == FREE

    def owned_by(self, task: int) -> Array:
        return self.owner == task

    def used_by(self, task: int) -> Array:
        """A task uses its own weights and those of earlier tasks; until it claims, all of them."""
        return self.owner <= (task if task < self.claimed else FREE)


class Packable(Protocol):
    """A network whose weights are [run, flat index]."""

    def weights(self) -> Array: ...

    def load(self, weights: Array) -> None: ...

    def restrict(self, trainable: Array) -> None:
        """Mask the update itself: Adam's momentum moves weights whose gradient is zero."""


def prune_step(spec: Spec, fraction: float) -> int:
    """How many steps into a first visit the task claims its share."""
    if spec.steps_per_task is None:
        raise UsageError("packnet needs tasks that last a known number of steps.")
    return max(round(fraction * spec.steps_per_task), 1)


class Packing:
    """A task trains the free weights, prunes to its share, retrains that, and freezes it for good.

    A revisit trains only the task's head.
    """

    def __init__(
        self, network: Packable, heads: Heads, layers: Sequence[slice], biases: Sequence[slice]
    ) -> None:
        self.network, self.heads = network, heads
        # The values of the weights that the current task may not use, which the network holds
        # at zero: later tasks' on a revisit, and the free ones while retraining.
        self.shelved = network.weights()
        self.in_use = np.ones(self.shelved.shape, bool)
        tasks = heads.waiting.shape[1]
        self.owners = [Ownership(len(row), layers, biases, tasks) for row in self.shelved]

    def begin(self, task: int | Array) -> None:
        self.tasks = np.atleast_1d(task)  # numbered by first visit, as Ownership numbers them
        self.first_visit = self.tasks >= [owners.claimed for owners in self.owners]
        weights = self.heads.switch(self._all_weights(), self.tasks)
        self._train_only(weights, np.array([owners.free() for owners in self.owners]))

    def prune(self) -> None:
        weights = self._all_weights()
        for run in np.flatnonzero(self.first_visit):
            self.owners[run].claim(weights[run])
        pairs = zip(self.owners, self.tasks, strict=True)
        self._train_only(weights, np.array([owners.owned_by(task) for owners, task in pairs]))

    def weights_for(self, task: int, run: int = 0) -> Array:
        """One run's network for a task: its head, and the weights of it and of earlier tasks."""
        weights = self.heads.fitted(self._all_weights(), task, run)
        return np.where(self.owners[run].used_by(task), weights, 0)

    def _train_only(self, weights: Array, share: Array) -> None:
        """Use what the task may use, and train its head and, on a first visit, `share`."""
        pairs = zip(self.owners, self.tasks, strict=True)
        self.shelved = weights
        self.in_use = np.array([owners.used_by(task) for owners, task in pairs])
        self.network.load(np.where(self.in_use, weights, 0))
        self.network.restrict(self.heads.part | (share & self.first_visit[:, None]))

    def _all_weights(self) -> Array:
        return np.where(self.in_use, self.network.weights(), self.shelved)
