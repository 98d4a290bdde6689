"""One output layer for each task. Independent of the learner."""

from collections.abc import Callable

import numpy as np

from crlbench import Array


class Heads:
    """The network holds the current task's head; the rest wait here. Weights are [run, index]."""

    def __init__(self, part: Array, new_weights: Callable[[], Array], tasks: int | None) -> None:
        assert tasks is not None
        self.part = part  # a mask of the head's weights
        heads = [new_weights()[:, part] for _ in range(tasks)]
        self.waiting = np.stack(heads, axis=1)  # [run, task, weight]
        self.runs = np.arange(len(self.waiting))
        self.current: Array | None = None
        self.extra_parameters = self.waiting[0, 1:].size

    def switch(self, weights: Array, tasks: Array) -> Array:
        """Put away the head in `weights`, and fit the heads of `tasks` in its place."""
        if self.current is not None:
            self.waiting[self.runs, self.current] = weights[:, self.part]
        weights[:, self.part] = self.waiting[self.runs, tasks]
        self.current = tasks
        return weights

    def fitted(self, weights: Array, task: int, run: int) -> Array:
        """One run's weights, with the head of `task`."""
        mine = weights[[run]]
        if self.current is None or task != self.current[run]:
            mine[0, self.part] = self.waiting[run, task]
        return mine
