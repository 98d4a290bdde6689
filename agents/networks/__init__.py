"""Networks with a run axis: one set of weights for each run of a cohort.

A learner computes the gradient of its loss at a network's outputs, and the network does the
rest. That keeps every method independent of how its network is computed.
"""

from typing import Literal, Protocol

from crlbench import Array

from .architecture import Architecture, Encoding

__all__ = ["Architecture", "Encoding", "Network", "make_network"]


class Network(Protocol):
    """States are [run, sample, ...] in their `Encoding`; weights are [run, flat index]."""

    def __call__(self, states: Array) -> Array:
        """The outputs, [run, sample, output]."""

    def forward(self, states: Array) -> Array:
        """The outputs, remembered for `descend`."""

    def descend(self, gradient: Array, learning_rate: float) -> None:
        """One optimiser step, from the loss's gradient at the outputs of the last `forward`."""

    def weights(self) -> Array:
        """A copy of the weights."""

    def load(self, weights: Array) -> None: ...

    def restart_optimiser(self, runs: Array) -> None:
        """Give the runs in this mask a new optimiser."""

    def restrict(self, trainable: Array) -> None:
        """Let `descend` change only the weights in this mask."""


def make_network(
    architecture: Architecture,
    weights: Array,
    device: str,
    optimiser: Literal["adam", "sgd"] = "adam",
    stacked: bool = False,
) -> Network:
    """The compiled network where it applies, else PyTorch's."""
    if device == "cpu" and not stacked and _suits_kernel(architecture):
        from .compiled import CompiledNetwork

        return CompiledNetwork(architecture, weights, optimiser)
    from .pytorch import TorchNetwork

    return TorchNetwork(architecture, weights, optimiser, device)


def _suits_kernel(architecture: Architecture) -> bool:
    first, units = architecture.layers[0], architecture.head.shape[1]
    return (
        architecture.encoding.kind == "bits"
        and first.shape[:2] == (3, 3)
        and first.kind == "conv"
        and first.shape[2] <= 7  # so that a window fits in 63 bits
        and first.shape[3] in (16, 32, 64)
        and units in (32, 64, 128, 256, 512)
    )
