"""The replay memory of every reference agent."""

from typing import Any, NamedTuple

import numpy as np

from crlbench import Array


class Transitions(NamedTuple):
    """What DQN and SAC replay. Each is [sample, ...], with states in their `Encoding`."""

    states: Any
    actions: Any
    rewards: Any
    next_states: Any
    terminated: Any


class Replay:
    """A ring of records. A record is a tuple of arrays, with a row for each environment."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clear()

    def clear(self) -> None:
        self.columns: list[Array] = []  # each [slot, environment, ...]
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, *record: Array) -> None:
        self.put(self.added % self.capacity, *record)
        self.added += 1

    def put(self, slot: int, *record: Array) -> None:
        if not self.columns:
            self.columns = [np.empty((0, *field.shape), field.dtype) for field in record]
        if slot == len(self.columns[0]):  # grow as needed, to keep checkpoints small
            size = min(max(2 * slot, 1024), self.capacity)
            self.columns = [_grown(column, size) for column in self.columns]
        for column, field in zip(self.columns, record, strict=True):
            column[slot] = field

    def sample(
        self, count: int, rng: np.random.Generator, newest: int | None = None
    ) -> list[Array]:
        """Uniform draws from all the records, or from the `newest`: columns of [sample, ...]."""
        if not self.added:
            raise ValueError("The replay is empty, so there are no recent states to draw.")
        width, span = self.columns[0].shape[1], min(newest or len(self), len(self))
        rows = (rng.random(count) * (span * width)).astype(np.intp)
        if newest:
            rows = (rows + (self.added - span) * width) % (self.capacity * width)
        return [column.reshape(-1, *column.shape[2:]).take(rows, 0) for column in self.columns]

    def in_order(self) -> list[Array]:
        """A copy of everything, as columns of [sample, ...]: each environment's, oldest first."""
        slots = np.arange(self.added - len(self), self.added) % self.capacity
        return [np.concatenate(column[slots].swapaxes(0, 1)) for column in self.columns]


class Reservoir(Replay):
    """An even sample of all the records that were ever offered to it (Vitter, 1985)."""

    def offer(self, rng: np.random.Generator) -> int | None:
        """The slot in which to `put` the next record, or None if it is to be dropped."""
        self.added += 1
        slot = self.added - 1 if self.added <= self.capacity else int(rng.integers(self.added))
        return slot if slot < self.capacity else None


def _grown(column: Array, size: int) -> Array:
    """The new slots hold zeros, which take no memory yet and add nothing to `state_bytes`."""
    grown = np.zeros((size, *column.shape[1:]), column.dtype)
    grown[: len(column)] = column
    return grown
