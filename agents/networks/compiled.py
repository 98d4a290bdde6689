"""The fast CPU network for small binary grids. Its arithmetic is in `kernel`."""

import functools
from typing import Any

import numpy as np

from crlbench import Array

from . import kernel
from .architecture import ALIGNMENT, Architecture
from .optimiser import Optimiser
from .simd import LANES

CHUNK = 64  # samples at a time when only outputs are wanted; more would leave the cache


def _aligned(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + ALIGNMENT, np.float32)
    start = -spare.ctypes.data // spare.itemsize % ALIGNMENT
    return spare[start : start + size].reshape(shape)


def _memory(positions: int, filters: int, units: int, rest: int, batch: int) -> tuple[Array, ...]:
    integers = functools.partial(np.zeros, dtype=np.int64)
    keys = positions * batch
    trace = kernel.Trace(
        windows=integers((positions, batch)),
        table=integers(1 << (8 * batch - 1).bit_length()),
        start=integers(positions + 1),
        keys=integers(keys),
        last=integers(keys),
        earlier=integers((positions, batch)),
        key_of=integers((positions, batch)),
        active=integers(keys),
        activations=_aligned(keys * filters),
        hidden=_aligned(batch * units),
        d_hidden=_aligned(batch * units),
        by_key=_aligned(kernel.GROUP * batch * units),
        d_filters=_aligned(keys * filters),
        d_row=_aligned(units),
        d_rest=_aligned(rest),
        users=integers((filters, batch)),
        counts=integers(filters),
    )
    return tuple(trace)  # numba reads a plain tuple's type much faster


class CompiledNetwork:
    """A `Network` whose outputs for a state do not depend on the rest of the batch."""

    def __init__(self, architecture: Architecture, weights: Array, optimiser: str) -> None:
        conv, dense, head = architecture.layers
        *_, self.channels, filters = conv.shape
        self.outputs, units = head.shape
        self.grid = architecture.encoding.shape[:2]
        rest = architecture.size - dense.weights.stop
        self.sizes = (dense.shape[0] // filters, filters, units, rest)
        parts = (conv.weights, conv.biases, dense.biases, head.weights, head.biases)
        at = tuple(part.start for part in parts)
        self.layout = (at, (0,) * (filters // LANES), (0,) * (units // LANES))

        runs = len(weights)
        self.optimiser = Optimiser.new(optimiser, runs)
        self.flat, self.mean, self.square = (_aligned(*weights.shape) for _ in range(3))
        self.trainable = _aligned(runs, 0)
        self.idle = np.zeros((runs, dense.shape[0]), np.int64)
        self.memories: dict[tuple[int | None, int], tuple[Array, ...]] = {}
        self.load(weights)

    def __call__(self, states: Array) -> Array:
        if states.shape[1] <= CHUNK:
            return self._outputs(states, remember=False)
        starts = range(0, states.shape[1], CHUNK)
        return np.concatenate([self(states[:, i : i + CHUNK]) for i in starts], axis=1)

    def forward(self, states: Array) -> Array:
        self.batch = states.shape[1]
        return self._outputs(states, remember=True)

    def _outputs(self, states: Array, remember: bool) -> Array:
        runs, batch = len(self.flat), states.shape[1]
        # The kernel checks no bounds, so this reshape is what refuses a wrong shape.
        cells = np.ascontiguousarray(states).reshape(runs, batch, *self.grid)
        out = np.empty((runs, batch, self.outputs), np.float32)
        for run in range(runs):
            key = (run, batch) if remember else (None, 1 if batch == 1 else CHUNK)
            if key not in self.memories:
                self.memories[key] = _memory(*self.sizes, batch=key[1])
            memory = self.memories[key]
            kernel.forward(
                self.flat[run], *self.layout, self.channels, cells[run], out[run], memory
            )
        return out

    def descend(self, gradient: Array, learning_rate: float) -> None:
        shape = (len(self.flat), self.batch, self.outputs)
        gradient = np.ascontiguousarray(gradient, np.float32).reshape(shape)
        for run, (rate, correction) in enumerate(self.optimiser.advance(float(learning_rate))):
            kernel.backward(
                self.flat[run],
                *self.layout,
                gradient[run],
                self.memories[run, self.batch],
                (self.mean[run], self.square[run], self.trainable[run]),
                self.idle[run],
                (self.optimiser.adam, float(rate), correction),
            )

    def weights(self) -> Array:
        return self.flat.copy()

    def load(self, weights: Array) -> None:
        self.flat[:] = weights

    def restart_optimiser(self, runs: Array) -> None:
        for array in (self.mean, self.square, self.idle, self.optimiser.steps):
            array[runs] = 0

    def restrict(self, trainable: Array) -> None:
        self.trainable = _aligned(*self.flat.shape)
        self.trainable[:] = trainable

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "memories": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in ("flat", "mean", "square", "trainable"):
            setattr(self, name, _aligned(*state[name].shape))
            getattr(self, name)[:] = state[name]
