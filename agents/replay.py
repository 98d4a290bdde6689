"""The replay memory of every reference agent."""

from collections.abc import Sequence

import numpy as np

from crlbench import Array


def draw_slots(held: int, count: int, rngs: Sequence[np.random.Generator]) -> Array:
    """[run, sample]"""
    return (np.array([rng.random(count) for rng in rngs]) * held).astype(np.intp)


class Replay:
    """A ring of records for each run. A record is a tuple of arrays, each [run, ...]."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clear()

    def clear(self) -> None:
        self.columns: list[Array] = []  # each [slot, run, ...]
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def next_slot(self) -> int:
        return self.added % self.capacity

    def add(self, *record: Array) -> None:
        slot = self.next_slot
        if not self.columns:
            self.columns = [np.empty((0, *field.shape), field.dtype) for field in record]
        if slot == len(self.columns[0]):  # grow as needed, to keep checkpoints small
            size = min(max(2 * slot, 1024), self.capacity)
            self.columns = [np.resize(column, (size, *column.shape[1:])) for column in self.columns]
        for column, field in zip(self.columns, record, strict=True):
            column[slot] = field
        self.added += 1

    def sample(self, count: int, rngs: Sequence[np.random.Generator]) -> list[Array]:
        """Uniform draws, each run from its own generator: columns of [run, sample, ...]."""
        return self.gather(draw_slots(len(self), count, rngs))

    def gather(self, slots: Array) -> list[Array]:
        rows = slots * len(slots) + np.arange(len(slots))[:, None]
        return [column.reshape(-1, *column.shape[2:]).take(rows, 0) for column in self.columns]

    def in_order(self) -> list[Array]:
        """A copy of everything held, oldest first: columns of [run, sample, ...]."""
        slots = np.arange(self.added - len(self), self.added) % self.capacity
        return [column[slots].swapaxes(0, 1) for column in self.columns]
