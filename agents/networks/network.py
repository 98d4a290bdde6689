"""What every network is: one flat vector of weights, its optimiser, and a PyTorch view of it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from crlbench import Array

if TYPE_CHECKING:
    from torch import nn

    from .binding import Binding

ALIGNMENT = 16  # floats in a cache line
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
NORM_EPSILON = 1e-5  # of LayerNorm, as in PyTorch


class Network:
    """A subclass computes it, in NumPy arrays or in tensors. Its vectors only change in place.

    A step descends g + extra + stiffness·(w − anchor), where g is the learner's own gradient. The
    other terms are a method's: the gradient of its `loss`, and of its pulls on the weights.
    """

    by_hand = True  # its own passes are written out, and never go through its modules

    def __init__(self, initial: Mapping[str, Array]) -> None:
        self.shapes = {name: array.shape for name, array in initial.items()}
        self.parts: dict[str, slice] = {}
        self.size = 0
        for name, array in initial.items():
            self.parts[name] = slice(self.size, self.size + array.size)
            self.size += array.size + -array.size % ALIGNMENT
        self.count = sum(array.size for array in initial.values())
        self.head = list(self.parts)[-2:]  # the names of the output layer's weights
        self.flat, self.mean, self.square = (self.zeros(self.size) for _ in range(3))
        # These are empty until they are needed.
        self.trainable, self.extra, self.stiffness, self.anchor = (self.zeros(0) for _ in range(4))
        self.adam = True  # or else plain gradient descent
        self.allowed: Array | bool = True
        self.pulls: dict[object, tuple[Any, Any]] = {}
        self.bindings: list[Binding] = []
        self.load(self.flatten(initial))

    # What a subclass supplies

    def __call__(self, states: Any) -> Any:
        """The outputs, [sample, output]."""
        raise NotImplementedError

    def forward(self, states: Any) -> Any:
        """The outputs, remembered for `descend`."""
        raise NotImplementedError

    def descend(self, gradient: Any, rate: Any) -> None:
        """One optimiser step, from the loss's gradient at the outputs of the last `forward`."""
        raise NotImplementedError

    def hidden(self, states: Any) -> list[Array]:
        """Each hidden layer's activations, [sample, unit]. A filter's positions are samples."""
        raise NotImplementedError

    def restart_optimiser(self) -> None:
        raise NotImplementedError

    def copy(self, weights: Array | None = None) -> Self:
        """Another network of this shape, with a new optimiser."""
        raise NotImplementedError

    def zeros(self, size: int) -> Any:
        raise NotImplementedError

    def fill(self, vector: Any, values: Array) -> None:
        vector[:] = values

    def read(self, vector: Any) -> Array:
        return vector.copy()

    def make_modules(self) -> Sequence["nn.Module"]:
        """Whose parameters have the order and the memory layout of `parts`."""
        raise NotImplementedError

    # The weights

    def weights(self) -> Array:
        """A copy."""
        self.sync()
        return self.read(self.flat)

    def load(self, weights: Array) -> None:
        self.sync()
        self.fill(self.flat, weights)
        self.average: Array | None = None
        self.blends = 0

    def blend(self, share: float) -> None:
        """average ← average + share·(w − average). It starts anew after each `load`, as a plain
        mean of the weights since then."""
        weights, self.blends = self.weights(), self.blends + 1
        if self.average is not None:
            weights = self.average + max(share, 1 / self.blends) * (weights - self.average)
        self.average = weights

    def averaged(self) -> Array:
        """A copy of the weights that are to be evaluated: their average, if one is kept."""
        return self.weights() if self.average is None else self.average.copy()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """A change made in this block through a module ends the average, as a `load` would."""
        before = None if self.average is None else self.weights()
        yield
        if before is not None and not np.array_equal(before, after := self.weights()):
            self.load(after)

    def flatten(self, named: Mapping[str, Array]) -> Array:
        """The arrays are in the order of `parts`, whatever they are called."""
        flat = np.zeros(self.size, np.float32)
        for part, array in zip(self.parts.values(), named.values(), strict=True):
            flat[part] = array.ravel()
        return flat

    def named(self, vector: Any = None) -> dict[str, Any]:
        """A copy of its weights by name, or views of this vector."""
        flat = self.weights() if vector is None else vector
        return {name: flat[part].reshape(self.shapes[name]) for name, part in self.parts.items()}

    def mask(self, *names: str) -> Array:
        mask = np.zeros(self.size, bool)
        for name in names:
            mask[self.parts[name]] = True
        return mask

    # What a method may change in a step

    def restrict(self, trainable: Array | bool) -> None:
        """Let a step change only the weights in this mask. The rest stay bit-identical."""
        self.allowed = trainable
        for binding in self.bindings:
            trainable = trainable & ~binding.frozen()
        self.set("trainable", np.broadcast_to(trainable, self.size))

    def pull(self, owner: object, anchor: Any, stiffness: Any) -> None:
        """Add Σ stiffness·(w − anchor)² to the loss, in place of this owner's last pull.

        Several pulls are one, towards the mean of their anchors weighted by their stiffness.
        """
        self.pulls[owner] = anchor, stiffness
        if len(self.pulls) > 1:
            stiffness = sum(k for _, k in self.pulls.values())
            anchor = sum(k * x for x, k in self.pulls.values()) / (stiffness + (stiffness == 0))
        self.set("stiffness", 2 * stiffness)
        self.set("anchor", anchor)

    def set(self, name: str, values: Array) -> None:
        if not len(getattr(self, name)):
            setattr(self, name, self.zeros(self.size))
        self.fill(getattr(self, name), values)

    # The PyTorch view

    def modules(self) -> list["nn.Module"]:
        """They share its weights. There are several only if it is a stack of networks."""
        if not self.bindings:
            from .binding import Binding

            made = self.make_modules()
            self.bindings = [Binding(one, self.flat, i, len(made)) for i, one in enumerate(made)]
        return [binding.module for binding in self.bindings]

    def sync(self) -> None:
        """Take in whatever was done to its modules other than in place."""
        for binding in self.bindings:
            if binding.sync():
                self.restrict(self.allowed)
            if self.by_hand and binding.is_hooked():
                raise ValueError(
                    "The learner's fast update would not call a hook on its network. "
                    "Register the hook in build(), or remove it after your own pass."
                )

    def gather_extra(self, but: int | None = None) -> bool:
        """Take what autograd has left in its modules. Gives whether `extra` came or went."""
        wanted = any(x.grad is not None for one in self.bindings for x in one.tensors)
        if changed := wanted != bool(len(self.extra)):
            self.extra = self.zeros(self.size * wanted)
        for binding in self.bindings if wanted else ():
            binding.move_gradients(self.extra, "extra", but)
        return changed

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for binding in self.bindings:  # a pickle turns views into copies
            binding.attach(self.flat)
