"""The convolution and the dense layer, which are nearly all of the work."""

from typing import Any

from numba.cpython.unsafe.numbers import trailing_zeros

from ..jit import compiled
from ..network import BETA_1, BETA_2
from .keys import WORD, group_keys, read_windows
from .memory import GROUP, Trace
from .optimiser import descend
from .simd import LANES, dot, fma, load, positive_bits, store, zeros

# After this many steps without a gradient, a row's momentum has shrunk by 1e-12 and can no
# longer move a float32 weight. Its moments are then decayed in one go when it next wakes.
ASLEEP = 256


@compiled
def trunk_forward(
    layers: Any, filters: Any, units: Any, channels: int, cells: Any, memory: Any
) -> None:
    """Fill the trace's `hidden`, before its ReLU, from `cells` [sample, y, x] of channel bits."""
    trace = Trace(*memory)
    conv, conv_bias, dense, dense_bias = layers
    n_filters, n_units, batch = LANES * len(filters), LANES * len(units), len(cells)
    activations, hidden = trace.activations, trace.hidden
    read_windows(cells, channels, trace.windows)
    group_keys(trace, batch)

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
                    descend(vectors, rule, start, trace.d_row, extra, BETA_1**steps, BETA_2**steps)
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
