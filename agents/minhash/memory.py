"""The memory: each table has bins, and each bin has slots.

A slot holds action values and the tag of their key, and never the observation itself.
"""

from typing import Any

import numpy as np
from numba import uint32

from crlbench import Array

from ..networks.jit import jit
from .hashing import MinHash

TINY = 1e-30  # decay flushes smaller values to zero, since denormal arithmetic is slow
checked = jit(boundscheck=True)  # keys and actions come from the caller


class Memory:
    """Action values by key, in a fixed number of bytes. Every method takes a batch."""

    def __init__(
        self,
        actions: int,
        *,
        tables: int = 2,  # T
        band: int = 128,  # R: sets of Jaccard similarity J share a bin with probability J^R
        bins: int = 2048,  # B, in each table
        slots: int = 32,  # S, in each bin
        own_weight: float = 0.85,  # ρ
        step_size: float = 1.3,  # α
        inherit: bool = True,  # a new slot starts at its bin's mean, or else at zero
        seed: int | np.random.Generator = 0,
    ) -> None:
        if min(actions, tables, band, bins, slots) < 1 or not 0 <= own_weight <= 1:
            raise ValueError("A memory's sizes must be at least 1, and own_weight from 0 to 1.")
        self.own_weight, self.step_size = float(own_weight), float(step_size)
        self.inherit = inherit
        self.keys = MinHash.draw(np.random.default_rng(seed), tables, band, bins)
        self.values = np.zeros((tables, bins, slots, actions), np.float32)
        self.tags = np.zeros((tables, bins, slots), np.uint32)
        self.times = np.zeros((tables, bins, slots), np.uint32)  # when each was last put
        self.filled = np.zeros((tables, bins), np.int32)  # slots fill in order, and never empty
        self.clock = 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.values, self.tags, self.times, self.filled))

    def put(self, keys: Array) -> None:
        """Give each key a slot in each table, evicting the one that was put longest ago."""
        _put(self.values, self.tags, self.filled, self.times, keys, self.clock, self.inherit)
        self.clock += 1

    def get(self, keys: Array) -> Array:
        """Q_T(x, ·) = Σ_t Σ_i η_ti · V[t, bin_t, i]. A key with no slot reads zero."""
        return _get(self.values, self.tags, self.filled, keys, self.own_weight)

    def update(self, keys: Array, actions: Array, errors: Array) -> None:
        """V[t, bin_t, i, a] += (α / m) · η_ti · δ, in the m tables that hold the key."""
        if not len(keys) == len(actions) == len(errors):
            raise ValueError("update needs one action and one error for each key.")
        steps = self.step_size * np.asarray(errors, float)
        actions = np.asarray(actions)
        _update(self.values, self.tags, self.filled, keys, self.own_weight, actions, steps)

    def decay(self, factor: float) -> None:
        """V ← λV. The slots keep their keys."""
        _decay(self.values.reshape(-1), np.float32(factor))


@checked
def _find(tags: Array, filled: Array, table: int, key: Array) -> int:
    """The key's slot in this table, or -1."""
    bin_ = key[1 + table]
    for slot in range(filled[table, bin_]):
        if tags[table, bin_, slot] == key[0]:
            return slot
    return -1


@checked
def _weights(own_weight: float, filled: int) -> tuple[float, float]:
    """η of a key's own slot, and of each other slot in its bin."""
    return (1.0, 0.0) if filled == 1 else (own_weight, (1 - own_weight) / (filled - 1))


@checked
def _put(
    values: Array, tags: Array, filled: Array, times: Array, keys: Array, clock: int, inherit: bool
) -> None:
    for key in keys:
        for table in range(len(values)):
            bin_, slot = key[1 + table], _find(tags, filled, table, key)
            if slot < 0:
                slot = filled[table, bin_]
                if slot < values.shape[2]:
                    filled[table, bin_] += 1
                else:
                    slot = _oldest(times[table, bin_], clock)
                tags[table, bin_, slot] = key[0]
                _start(values[table, bin_], slot, filled[table, bin_] if inherit else 0)
            times[table, bin_, slot] = uint32(clock)


@jit()
def _oldest(times: Array, clock: int) -> int:
    oldest = 0
    for slot in range(len(times)):
        if uint32(clock - times[slot]) > uint32(clock - times[oldest]):  # the clock may wrap
            oldest = slot
    return oldest


@jit()
def _start(values: Array, slot: int, filled: int) -> None:
    """Set a slot to the mean of the others among the first `filled`, or to zero."""
    values[slot] = 0
    if filled > 1:
        share = np.float32(1 / (filled - 1))
        _blend(values[slot], values[:filled], slot, np.float32(0), share)


@jit()
def _blend(out: Array, values: Array, own: int, mine: Any, others: Any) -> None:
    """Add up a bin's slots into `out`, by their weights."""
    for slot in range(len(values)):
        weight = mine if slot == own else others
        for action in range(len(out)):
            out[action] += weight * values[slot, action]


@checked
def _get(values: Array, tags: Array, filled: Array, keys: Array, own_weight: float) -> Array:
    out = np.zeros((len(keys), values.shape[3]), np.float32)
    for n, key in enumerate(keys):
        for table in range(len(values)):
            bin_, own = key[1 + table], _find(tags, filled, table, key)
            if own >= 0:
                mine, others = _weights(own_weight, filled[table, bin_])
                slots = values[table, bin_, : filled[table, bin_]]
                _blend(out[n], slots, own, np.float32(mine), np.float32(others))
    return out


@checked
def _update(
    values: Array,
    tags: Array,
    filled: Array,
    keys: Array,
    own_weight: float,
    actions: Array,
    steps: Array,
) -> None:
    for n, key in enumerate(keys):
        hits = 0
        for table in range(len(values)):
            hits += _find(tags, filled, table, key) >= 0
        for table in range(len(values)):
            bin_, own = key[1 + table], _find(tags, filled, table, key)
            if own >= 0:
                mine, others = _weights(own_weight, filled[table, bin_])
                for slot in range(filled[table, bin_]):
                    weight = mine if slot == own else others
                    values[table, bin_, slot, actions[n]] += steps[n] / hits * weight


@jit()
def _decay(values: Array, factor: Any) -> None:
    for i in range(len(values)):
        value = values[i] * factor
        values[i] = np.float32(0) if abs(value) < np.float32(TINY) else value
