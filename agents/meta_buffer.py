"""FAME's meta buffer M: what is kept of each task. Independent of the learner."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from crlbench import Array

Decay = Literal["linear", "epochs"]


class MetaBuffer:
    """For each task, some columns of [run, sample, ...], such as states and actions."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.tasks: list[list[Array]] = []

    def __len__(self) -> int:
        return sum(columns[0].shape[1] for columns in self.tasks)

    def add(self, columns: list[Array]) -> None:
        """Add a task, thinning all tasks evenly once the buffer is full."""
        self.tasks.append(columns)
        share = max(self.capacity // len(self.tasks), 1)
        for task, kept in enumerate(self.tasks):
            if (size := kept[0].shape[1]) > share:
                self.tasks[task] = [column[:, np.arange(share) * size // share] for column in kept]

    def batches(self, size: int, rngs: Sequence[np.random.Generator]) -> Iterator[list[Array]]:
        """Endless batches, in which tasks weigh equally: a task uniformly, then a sample of it."""
        columns = [np.concatenate(parts, axis=1) for parts in zip(*self.tasks, strict=True)]
        sizes = np.array([kept[0].shape[1] for kept in self.tasks])
        starts, runs = sizes.cumsum() - sizes, np.arange(len(rngs))[:, None]
        while True:
            draws = np.array([rng.random(size) for rng in rngs]) * len(sizes)
            tasks = draws.astype(int)
            rows = starts[tasks] + (draws % 1 * sizes[tasks]).astype(int)
            yield [column[runs, rows] for column in columns]


def rate_factor(decay: Decay, progress: float) -> float:
    """Linear to zero, or the authors' ×0.95 at every second of 200 epochs."""
    return 1 - progress if decay == "linear" else 0.95 ** int(100 * progress)
