"""Compiled passes of the MinAtar network: 3×3 convolution, ReLU, dense, LayerNorm, ReLU, head.

Observations are binary, so a 3×3 window is one key of bits, and most keys repeat within a
batch. At each position the convolution is computed once for each distinct key, and only its
non-zero activations meet that position's block of the dense layer. Going back, gradients are
summed by key first, and each row of the block takes its optimiser step while it is in cache.

`layers` holds each layer's weights and biases, as flat arrays, and `d_layers` their gradients.
The first four are the trunk: the convolution [y, x, in, out] and the dense layer [in, out].
Then come LayerNorm's gain and shift, which are empty if there is none, and the head [out, in].
`filters` and `units` are the layers' widths as `simd` tuples.
"""

from .keys import pack
from .memory import Trace, aligned, serves, widths, working_memory
from .passes import backward, forward
from .trunk import trunk_backward, trunk_forward

__all__ = [
    "Trace",
    "aligned",
    "backward",
    "forward",
    "pack",
    "serves",
    "trunk_backward",
    "trunk_forward",
    "widths",
    "working_memory",
]
