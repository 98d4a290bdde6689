"""Compiled passes of the MinAtar network: 3×3 convolution, ReLU, dense, ReLU, head.

Observations are binary, so a 3×3 window is one key of bits, and most keys repeat within a
batch. At each position the convolution is computed once for each distinct key, and only its
non-zero activations meet that position's block of the dense layer. Going back, gradients are
summed by key first, and each row of the block takes its optimiser step while it is in cache.

`layers` holds each layer's weights and biases, as flat arrays, and `d_layers` their gradients.
The first four are the trunk: the convolution [y, x, in, out] and the dense layer [in, out].
`filters` and `units` are the layers' widths as `simd` tuples.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from crlbench import Array

from .network import ALIGNMENT, BETA_1, BETA_2, EPSILON
from .simd import LANES, absolute, dot, fma, keep_above, load, positive_bits, sqrt, store, zeros

compiled = njit(cache=True, error_model="numpy", _nrt=False)
inlined = njit(inline="always", error_model="numpy")

MAX_CHANNELS = 10
WORD = 63  # bits of a key in its first integer; only eight or more channels reach the second
FIRST_WORD = 2**WORD - 1
ONE = (0,)
GROUP = 8  # positions whose shares are added to the samples together
# After this many steps without a gradient, a row's momentum has shrunk by 1e-12 and can no
# longer move a float32 weight. Its moments are then decayed in one go when it next wakes.
ASLEEP = 256
# Moments below this are flushed to zero, since denormal arithmetic is slow.
TINY = 1e-30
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
        d_hidden=aligned(batch * units),
        by_key=aligned(GROUP * batch * units),
        d_filters=aligned(keys * filters),
        d_row=aligned(units),
        users=integers((filters, batch)),
        counts=integers(filters),
    )
    return tuple(trace)  # numba reads a plain tuple's type much faster


@compiled
def pack(values: Any, channels: int, cells: Any) -> bool:
    """Turn each cell's `values` into its bits, and say whether they were all 0 or 1."""
    others = 0
    for i in range(len(values)):
        others += (values[i] != 0) & (values[i] != 1)
    for cell in range(len(cells)):
        bits, first = 0, np.uint64(cell * channels)
        for channel in range(channels):
            bits |= (values[first + np.uint64(channel)] != 0) << channel
        cells[cell] = bits
    return others == 0


@inlined
def _read_windows(cells: Any, channels: int, windows: Any) -> None:
    batch, height, width = cells.shape
    for sample in range(batch):
        for x in range(width - 2):
            above = np.int64(0)  # the two rows before
            for y in range(height):
                row = np.int64(cells[sample, y, x])
                row |= np.int64(cells[sample, y, x + 1]) << channels
                row |= np.int64(cells[sample, y, x + 2]) << 2 * channels
                if y >= 2:
                    position = (y - 2) * (width - 2) + x
                    windows[position, sample, 0] = (above | row << 6 * channels) & FIRST_WORD
                    windows[position, sample, 1] = row >> WORD - 6 * channels
                above = above >> 3 * channels | row << 3 * channels


@inlined
def _group_keys(trace: Trace, batch: int) -> None:
    windows, table, keys, last = trace.windows, trace.table, trace.keys, trace.last
    for slot in range(len(table)):
        table[slot] = -1
    total = 0
    for position in range(len(windows)):
        trace.start[position] = first = total
        for sample in range(batch):
            low, high = windows[position, sample, 0], windows[position, sample, 1]
            slot = ((low + high) * 0x2545F4914F6CDD1D >> 44) & (len(table) - 1)
            # Indices below `first` are left from other positions, and count as empty.
            while table[slot] >= first and (
                keys[table[slot], 0] != low or keys[table[slot], 1] != high
            ):
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] < first:
                table[slot], keys[total, 0], keys[total, 1], last[total] = total, low, high, -1
                total += 1
            trace.earlier[position, sample] = last[table[slot]]
            last[table[slot]] = sample
            trace.key_of[position, sample] = table[slot]
    trace.start[len(windows)] = total


@compiled
def trunk_forward(
    layers: Any, filters: Any, units: Any, channels: int, cells: Any, memory: Any
) -> None:
    """Fill the trace's `hidden`, before its ReLU, from `cells` [sample, y, x] of channel bits."""
    trace = Trace(*memory)
    conv, conv_bias, dense, dense_bias = layers
    n_filters, n_units, batch = LANES * len(filters), LANES * len(units), len(cells)
    activations, hidden = trace.activations, trace.hidden
    _read_windows(cells, channels, trace.windows)
    _group_keys(trace, batch)

    for key in range(trace.start[-1]):
        total = load(conv_bias, 0, filters)
        for word in range(2):
            bits = trace.keys[key, word]
            while bits:
                total = total + load(
                    conv, (WORD * word + trailing_zeros(bits)) * n_filters, filters
                )
                bits &= bits - 1
        store(activations, key * n_filters, total)
        trace.active[key] = positive_bits(total)

    for sample in range(batch):
        store(hidden, sample * n_units, load(dense_bias, 0, units))
    positions = len(trace.windows)
    for group in range(0, positions, GROUP):
        first, stop = trace.start[group], min(group + GROUP, positions)
        for position in range(group, stop):
            block = position * n_filters * n_units
            for key in range(trace.start[position], trace.start[position + 1]):
                share = zeros(units)
                bits = trace.active[key]
                while bits:
                    f = trailing_zeros(bits)
                    row = load(dense, block + f * n_units, units)
                    share = fma(activations[key * n_filters + f], row, share)
                    bits &= bits - 1
                store(trace.by_key, (key - first) * n_units, share)
        for sample in range(batch):
            total = load(hidden, sample * n_units, units)
            for position in range(group, stop):
                key = trace.key_of[position, sample]
                total = total + load(trace.by_key, (key - first) * n_units, units)
            store(hidden, sample * n_units, total)


@compiled
def forward(
    layers: Any, filters: Any, units: Any, channels: int, cells: Any, out: Any, memory: Any
) -> None:
    """Fill `out` [sample, output]."""
    trunk_forward(layers[:4], filters, units, channels, cells, memory)
    hidden, (head, head_bias), n_units = Trace(*memory).hidden, layers[4:], LANES * len(units)
    for sample in range(len(cells)):
        before = load(hidden, sample * n_units, units)
        after = keep_above(before, before, 0)
        store(hidden, sample * n_units, after)
        for o in range(out.shape[1]):
            out[sample, o] = dot(after, load(head, o * n_units, units)) + head_bias[o]


@inlined
def _descend(
    vectors: Any, rule: Any, start: int, gradient: Any, extra: Any, decay_1: Any, decay_2: Any
) -> None:
    """One optimiser step on the weights from `start` on; see `CompiledNetwork.descend`."""
    weights, mean, square, trainable, _, stiffness, centre = vectors
    adam, rate, correction = rule
    for i in range(0, len(gradient), LANES):
        change, w = load(gradient, i, ONE), load(weights, start + i, ONE)
        if len(extra):
            change = change + load(extra, i, ONE)
        if len(stiffness):
            change = change + (load(stiffness, start + i, ONE) * w - load(centre, start + i, ONE))
        if adam:
            m = fma(decay_1, load(mean, start + i, ONE), change * (1 - BETA_1))
            v = fma(decay_2, load(square, start + i, ONE), change * change * (1 - BETA_2))
            store(mean, start + i, keep_above(m, absolute(m), TINY))
            store(square, start + i, keep_above(v, v, TINY))
            change = m / fma(sqrt(v), correction, EPSILON)
        if len(trainable):
            change = keep_above(change, load(trainable, start + i, ONE), 0)
        store(weights, start + i, fma(-rate, change, w))


@compiled
def backward(
    layers: Any, d_layers: Any, filters: Any, units: Any, d_out: Any, memory: Any, optimiser: Any
) -> None:
    """Take one optimiser step, given the loss's gradient at the last forward pass's outputs."""
    trace = Trace(*memory)
    head, (d_head, d_head_bias), n_units = layers[4], d_layers[4:], LANES * len(units)
    for o in range(d_out.shape[1]):
        store(d_head, o * n_units, zeros(units))
        d_head_bias[o] = 0
    for sample in range(len(d_out)):
        hidden = load(trace.hidden, sample * n_units, units)
        total = zeros(units)
        for o in range(d_out.shape[1]):
            if d_out[sample, o] != 0:
                at = o * n_units
                total = fma(d_out[sample, o], load(head, at, units), total)
                store(d_head, at, fma(d_out[sample, o], hidden, load(d_head, at, units)))
                d_head_bias[o] += d_out[sample, o]
        store(trace.d_hidden, sample * n_units, keep_above(total, hidden, 0))

    trunk_backward(layers[:4], d_layers[:4], filters, units, len(d_out), memory, optimiser)
    vectors, rule, gradient, dense_start, _, _ = optimiser
    for start, stop in (0, dense_start), (dense_start + len(layers[2]), len(gradient)):
        _descend(vectors, rule, start, gradient[start:stop], vectors[4][start:stop], BETA_1, BETA_2)


@compiled
def trunk_backward(
    layers: Any, d_layers: Any, filters: Any, units: Any, batch: int, memory: Any, optimiser: Any
) -> None:
    """Fill `d_layers` from the trace's `d_hidden`.

    Given an optimiser, the dense weights take their step at once, and their gradient is not kept.
    """
    trace = Trace(*memory)
    dense, (d_conv, d_conv_bias, d_dense, d_dense_bias) = layers[2], d_layers
    n_filters, n_units = LANES * len(filters), LANES * len(units)
    activations, d_hidden, d_sums = trace.activations, trace.d_hidden, trace.by_key
    d_filters, users, counts = trace.d_filters, trace.users, trace.counts

    total = zeros(units)
    for sample in range(batch):
        total = total + load(d_hidden, sample * n_units, units)
    store(d_dense_bias, 0, total)

    for position in range(len(trace.windows)):
        block, first = position * n_filters * n_units, trace.start[position]
        for f in range(n_filters):
            counts[f] = 0
        for key in range(first, trace.start[position + 1]):
            total = zeros(units)
            sample = trace.last[key]
            while sample >= 0:
                total = total + load(d_hidden, sample * n_units, units)
                sample = trace.earlier[position, sample]
            store(d_sums, (key - first) * n_units, total)
            store(d_filters, key * n_filters, zeros(filters))
            bits = trace.active[key]
            while bits:
                f = trailing_zeros(bits)
                row = load(dense, block + f * n_units, units)
                d_filters[key * n_filters + f] = dot(total, row)
                users[f, counts[f]] = key
                counts[f] += 1
                bits &= bits - 1

        for f in range(n_filters):
            total = zeros(units)
            for n in range(counts[f]):
                key = users[f, n]
                d_sum = load(d_sums, (key - first) * n_units, units)
                total = fma(activations[key * n_filters + f], d_sum, total)
            index = position * n_filters + f
            if optimiser is None:
                store(d_dense, index * n_units, total)
            else:
                vectors, rule, _, dense_start, idle, dense_extra = optimiser
                # A method's terms give every row a gradient.
                needed = counts[f] > 0 or len(dense_extra) > 0 or len(vectors[5]) > 0
                if needed or idle[index] < ASLEEP:
                    store(trace.d_row, 0, total)
                    steps, start = 1 + max(idle[index] - ASLEEP, 0), dense_start + index * n_units
                    extra = dense_extra[index * n_units :]
                    _descend(vectors, rule, start, trace.d_row, extra, BETA_1**steps, BETA_2**steps)
                idle[index] = 0 if needed else idle[index] + 1

    store(d_conv_bias, 0, zeros(filters))
    for to in range(0, len(d_conv), n_filters):
        store(d_conv, to, zeros(filters))
    for key in range(trace.start[-1]):
        d_key = load(d_filters, key * n_filters, filters)
        store(d_conv_bias, 0, load(d_conv_bias, 0, filters) + d_key)
        for word in range(2):
            bits = trace.keys[key, word]
            while bits:
                to = (WORD * word + trailing_zeros(bits)) * n_filters
                store(d_conv, to, load(d_conv, to, filters) + d_key)
                bits &= bits - 1
