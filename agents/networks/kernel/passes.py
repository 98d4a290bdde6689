"""The whole network's passes: the trunk, then LayerNorm if there is one, a ReLU and the head."""

import math
from typing import Any

from ..jit import compiled, inlined
from ..network import BETA_1, BETA_2, NORM_EPSILON
from .memory import Trace
from .optimiser import descend
from .simd import LANES, dot, fma, keep_above, load, store, zeros
from .trunk import trunk_backward, trunk_forward


@inlined
def _mean(vector: Any, units: Any) -> Any:
    return dot(vector, zeros(units) + 1 / (LANES * len(units)))


@compiled
def forward(
    layers: Any, filters: Any, units: Any, channels: int, cells: Any, out: Any, memory: Any
) -> None:
    """Fill `out` [sample, output]."""
    trunk_forward(layers[:4], filters, units, channels, cells, memory)
    trace, (gain, shift, head, head_bias), n_units = Trace(*memory), layers[4:], LANES * len(units)
    for sample in range(len(cells)):
        before = load(trace.hidden, sample * n_units, units)
        if len(gain):
            centred = before - _mean(before, units)
            trace.scales[sample] = 1 / math.sqrt(dot(centred, centred) / n_units + NORM_EPSILON)
            normalised = centred * trace.scales[sample]
            store(trace.normalised, sample * n_units, normalised)
            before = fma(normalised, load(gain, 0, units), load(shift, 0, units))
        after = keep_above(before, before, 0)
        store(trace.hidden, sample * n_units, after)
        for o in range(out.shape[1]):
            out[sample, o] = dot(after, load(head, o * n_units, units)) + head_bias[o]


@compiled
def backward(
    layers: Any, d_layers: Any, filters: Any, units: Any, d_out: Any, memory: Any, optimiser: Any
) -> None:
    """Take one optimiser step, given the loss's gradient at the last forward pass's outputs."""
    trace, gain, head, n_units = Trace(*memory), layers[4], layers[6], LANES * len(units)
    d_gain, d_shift, d_head, d_head_bias = d_layers[4:]
    for o in range(d_out.shape[1]):
        store(d_head, o * n_units, zeros(units))
        d_head_bias[o] = 0
    for unit in range(len(gain)):
        d_gain[unit] = d_shift[unit] = 0
    for sample in range(len(d_out)):
        hidden = load(trace.hidden, sample * n_units, units)
        total = zeros(units)
        for o in range(d_out.shape[1]):
            if d_out[sample, o] != 0:
                at = o * n_units
                total = fma(d_out[sample, o], load(head, at, units), total)
                store(d_head, at, fma(d_out[sample, o], hidden, load(d_head, at, units)))
                d_head_bias[o] += d_out[sample, o]
        total = keep_above(total, hidden, 0)
        if len(gain):
            normalised = load(trace.normalised, sample * n_units, units)
            store(d_gain, 0, fma(total, normalised, load(d_gain, 0, units)))
            store(d_shift, 0, total + load(d_shift, 0, units))
            # No change of the inputs can move the outputs' mean or their length.
            total = total * load(gain, 0, units)
            fixed = fma(normalised, dot(total, normalised) / n_units, _mean(total, units))
            total = (total - fixed) * trace.scales[sample]
        store(trace.d_hidden, sample * n_units, total)

    trunk_backward(layers[:4], d_layers[:4], filters, units, len(d_out), memory, optimiser)
    vectors, rule, gradient, dense_start, _, _ = optimiser
    for start, stop in (0, dense_start), (dense_start + len(layers[2]), len(gradient)):
        descend(vectors, rule, start, gradient[start:stop], vectors[4][start:stop], BETA_1, BETA_2)
