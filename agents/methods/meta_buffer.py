"""FAME's meta buffer M: what is kept of each task."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from crlbench import Array

Decay = Literal["linear", "epochs"]


class MetaBuffer:
    """For each task, some columns of [sample, ...], such as states and actions."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.tasks: list[list[Array]] = []

    def __len__(self) -> int:
        return sum(len(columns[0]) for columns in self.tasks)

    def add(self, columns: list[Array]) -> None:
        """Add a task, thinning all tasks evenly once the buffer is full."""
        self.tasks.append(columns)
        share = max(self.capacity // len(self.tasks), 1)
        for task, kept in enumerate(self.tasks):
            if (size := len(kept[0])) > share:
                self.tasks[task] = [column[np.arange(share) * size // share] for column in kept]

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[list[Array]]:
        """Endless batches, in which tasks weigh equally: a task uniformly, then a sample of it."""
        columns = [np.concatenate(parts) for parts in zip(*self.tasks, strict=True)]
        sizes = np.array([len(kept[0]) for kept in self.tasks])
        starts = sizes.cumsum() - sizes
        while True:
            draws = rng.random(size) * len(sizes)
            tasks = draws.astype(int)
            rows = starts[tasks] + (draws % 1 * sizes[tasks]).astype(int)
            yield [column[rows] for column in columns]


def rate_factor(decay: Decay, progress: float) -> float:
    """Linear to zero, or the authors' ×0.95 at every second of 200 epochs."""
    return 1 - progress if decay == "linear" else 0.95 ** int(100 * progress)
