"""The sizes that the kernel serves, and the memory that it works in."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from crlbench import Array

from ..network import ALIGNMENT
from .simd import LANES, ONE

MAX_CHANNELS = 10
GROUP = 8  # positions whose shares are added to the samples together
_SHIFTS = itertools.cycle(range(13))


class Trace(NamedTuple):
    """Working memory for one batch. The forward pass leaves in it what the backward pass needs."""

    windows: Any  # [position, sample, word]: each window's key
    table: Any  # hash table from a key to its index
    start: Any  # [position + 1]: each position's first index in the arrays by key
    keys: Any  # [key, word]
    last: Any  # by key: the last sample that has it
    earlier: Any  # [position, sample]: the sample before with the same key, or -1
    key_of: Any  # [position, sample]: the index of its key
    active: Any  # by key: the filters that fire, as bits
    activations: Any  # by key, filter
    hidden: Any  # by sample, unit
    normalised: Any  # by sample, unit: LayerNorm's outputs, before its gain and shift
    scales: Any  # by sample: the factor by which it normalised
    d_hidden: Any  # by sample, unit
    by_key: Any  # by key of the positions in hand, unit: its share of `hidden`, or of `d_hidden`
    d_filters: Any  # by filter
    d_row: Any  # by unit
    users: Any  # [filter, n]: the keys of one position that fire it
    counts: Any  # by filter: how many do


def serves(channels: int, filters: int, units: int) -> bool:
    return channels <= MAX_CHANNELS and filters in (16, 32, 64) and units in (32, 64, 128, 256, 512)


def widths(filters: int, units: int) -> tuple[tuple[int, ...], ...]:
    return ONE * (filters // LANES), ONE * (units // LANES)


def aligned(size: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two.

    Each array starts at another place in a page, or a weight and its moments would compete for
    the same few places in the cache.
    """
    shift = next(_SHIFTS) * 17 * ALIGNMENT
    spare = np.zeros(size + shift + ALIGNMENT, np.float32)
    start = -spare.ctypes.data // spare.itemsize % ALIGNMENT + shift
    return spare[start : start + size]


def working_memory(positions: int, filters: int, units: int, batch: int) -> tuple[Array, ...]:
    integers = functools.partial(np.zeros, dtype=np.int64)
    keys = positions * batch
    trace = Trace(
        windows=integers((positions, batch, 2)),
        table=integers(1 << (8 * batch - 1).bit_length()),
        start=integers(positions + 1),
        keys=integers((keys, 2)),
        last=integers(keys),
        earlier=integers((positions, batch)),
        key_of=integers((positions, batch)),
        active=integers(keys),
        activations=aligned(keys * filters),
        hidden=aligned(batch * units),
        normalised=aligned(batch * units),
        scales=aligned(batch),
        d_hidden=aligned(batch * units),
        by_key=aligned(GROUP * batch * units),
        d_filters=aligned(keys * filters),
        d_row=aligned(units),
        users=integers((filters, batch)),
        counts=integers(filters),
    )
    return tuple(trace)  # numba reads a plain tuple's type much faster
