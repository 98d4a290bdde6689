"""The optimiser's step, on a run of weights whose gradient is at hand."""

from typing import Any

from ..jit import inlined
from ..network import BETA_1, BETA_2, EPSILON
from .simd import LANES, ONE, absolute, fma, keep_above, load, sqrt, store

# Moments below this are flushed to zero, since denormal arithmetic is slow.
TINY = 1e-30


@inlined
def descend(
    vectors: Any, rule: Any, start: int, gradient: Any, extra: Any, decay_1: Any, decay_2: Any
) -> None:
    """One optimiser step on the weights from `start` on; see `CompiledNetwork.descend`."""
    weights, mean, square, trainable, _, stiffness, anchor = vectors
    adam, rate, correction = rule
    for i in range(0, len(gradient), LANES):
        change, w = load(gradient, i, ONE), load(weights, start + i, ONE)
        if len(extra):
            change = change + load(extra, i, ONE)
        if len(stiffness):
            change = fma(load(stiffness, start + i, ONE), w - load(anchor, start + i, ONE), change)
        if adam:
            m = fma(decay_1, load(mean, start + i, ONE), change * (1 - BETA_1))
            v = fma(decay_2, load(square, start + i, ONE), change * change * (1 - BETA_2))
            store(mean, start + i, keep_above(m, absolute(m), TINY))
            store(square, start + i, keep_above(v, v, TINY))
            change = m / fma(sqrt(v), correction, EPSILON)
        if len(trainable):
            change = keep_above(change, load(trainable, start + i, ONE), 0)
        store(weights, start + i, fma(-rate, change, w))
