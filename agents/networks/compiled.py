"""The fast CPU network for small boolean grids. Its arithmetic is in `kernel`."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from crlbench import Array

from . import kernel
from .network import BETA_1, BETA_2, Network

CHUNK = 64  # samples at a time when only outputs are wanted; more would leave the cache
DENSE = 2  # the place of the dense layer's weights among the parts
SETTLED = 8  # calls without a change, after which it is taken to be frozen, as a target network is
MOST_KNOWN = 2**17  # states whose outputs a frozen network remembers
VECTORS = "flat", "mean", "square", "trainable", "extra", "stiffness", "anchor"


class CompiledNetwork(Network):
    """Its outputs for a state do not depend on the rest of the batch.

    `initial` has the weights and biases of the convolution, the dense layer, LayerNorm if there is
    one, and the head.
    """

    def __init__(
        self, initial: Mapping[str, Array], grid: tuple[int, ...], module_of: Callable[..., Any]
    ) -> None:
        super().__init__(initial)
        self.grid, self.module_of = grid, module_of
        conv, _, dense, *_, head, _ = self.shapes.values()
        (*_, self.channels, filters), (self.outputs, units) = conv, head
        self.sizes = dense[0] // filters, filters, units
        self.widths = kernel.widths(filters, units)
        self.steps = 0
        self.idle = np.zeros(dense[0], np.int64)
        self._make_views()

    def _make_views(self) -> None:
        self.gradient, parts = self.zeros(self.size), list(self.parts.values())
        if len(parts) == 6:
            parts[4:4] = [slice(0), slice(0)]  # there is no LayerNorm
        self.layers, self.d_layers = (
            tuple(x[p] for p in parts) for x in (self.flat, self.gradient)
        )
        self.dense_start, self.dense_extra = parts[DENSE].start, self.zeros(0)
        self.memories: dict[tuple[bool, int], tuple[Array, ...]] = {}

    def zeros(self, size: int) -> Array:
        return kernel.aligned(size)

    def load(self, weights: Array) -> None:
        super().load(weights)
        self._forget()

    def _forget(self) -> None:
        self.calls = 0
        self.known: dict[bytes, bytes] = {}

    def __call__(self, states: Array) -> Array:
        """While its weights stay as they are, it computes each distinct state only once."""
        self.calls += 1
        if self.calls <= SETTLED or self.bindings or not len(states):  # a module can change unseen
            return self._computed(states)
        if len(self.known) > MOST_KNOWN:
            self.known = {}
        keys, known = _rows(states), self.known
        if new := {key: i for i, key in enumerate(keys) if key not in known}:
            outputs = self._computed(states.take(list(new.values()), 0))
            known.update(zip(new, _rows(outputs), strict=True))
        found = bytearray().join([known[key] for key in keys])
        return np.frombuffer(found, np.float32).reshape(len(keys), -1)

    def _computed(self, states: Array) -> Array:
        if len(states) <= CHUNK:
            return self._outputs(states, (False, 1 if len(states) == 1 else CHUNK))
        starts = range(0, len(states), CHUNK)
        return np.concatenate([self._computed(states[i : i + CHUNK]) for i in starts])

    def forward(self, states: Array) -> Array:
        self.batch = len(states)
        return self._outputs(states, (True, self.batch))

    def _outputs(self, states: Array, use: tuple[bool, int]) -> Array:
        """A pass that is to be remembered has working memory of its own."""
        self.sync()
        cells = np.ascontiguousarray(states).view(np.uint8 if self.channels <= 8 else np.uint16)
        # The kernel checks no bounds, so this reshape is what refuses a wrong shape.
        cells = cells.reshape(len(states), *self.grid)
        out = np.empty((len(states), self.outputs), np.float32)
        if use not in self.memories:
            self.memories[use] = kernel.working_memory(*self.sizes, use[1])
        kernel.forward(self.layers, *self.widths, self.channels, cells, out, self.memories[use])
        return out

    def descend(self, gradient: Array, rate: float) -> None:
        """Adam:  m ← β₁m + (1 − β₁)g,  v ← β₂v + (1 − β₂)g²,  w ← w − rate·m / (c·√v + ε)

        The rate and c undo the moments' bias. Without Adam, w ← w − rate·g.
        """
        self.steps += 1
        self._forget()
        rule = False, float(rate), 1.0
        if self.adam:
            rule = True, float(rate) / (1 - BETA_1**self.steps), (1 - BETA_2**self.steps) ** -0.5
        vectors = tuple(getattr(self, name) for name in VECTORS)
        kernel.backward(
            self.layers,
            self.d_layers,
            *self.widths,
            np.ascontiguousarray(gradient, np.float32).reshape(self.batch, self.outputs),
            self.memories[True, self.batch],
            (vectors, rule, self.gradient, self.dense_start, self.idle, self.dense_extra),
        )

    def hidden(self, states: Array) -> list[Array]:
        (_, filters, units), found = self.sizes, []
        for chunk in (states[i : i + CHUNK] for i in range(0, len(states), CHUNK)):
            self._outputs(chunk, use := (False, CHUNK))
            trace = kernel.Trace(*self.memories[use])
            by_key = np.maximum(trace.activations[: trace.start[-1] * filters], 0)
            planes = by_key.reshape(-1, filters).take(trace.key_of[:, : len(chunk)].ravel(), 0)
            found.append((planes, trace.hidden.reshape(-1, units)[: len(chunk)].copy()))
        return [np.concatenate(layer) for layer in zip(*found, strict=True)]

    def gather_extra(self, but: int | None = None) -> bool:
        """The dense layer's gradient is nearly all of it, so the kernel reads that where it is."""
        dense = self.bindings[0].tensors[DENSE].grad if self.bindings else None
        self.dense_extra = self.zeros(0) if dense is None else dense.T.reshape(-1).numpy()
        return super().gather_extra(DENSE)

    def restart_optimiser(self) -> None:
        self.mean[:] = self.square[:] = self.idle[:] = self.steps = 0

    def copy(self, weights: Array | None = None) -> Self:
        return type(self)(self.named(weights), self.grid, self.module_of)

    def make_modules(self) -> list[Any]:
        return [self.module_of(self.named())]

    def __getstate__(self) -> dict[str, Any]:
        remade = "gradient", "layers", "d_layers", "memories", "dense_extra", "known", "calls"
        return {name: value for name, value in vars(self).items() if name not in remade}

    def __setstate__(self, state: dict[str, Any]) -> None:
        aligned = {name: self.zeros(len(state[name])) for name in VECTORS}
        for name in VECTORS:
            aligned[name][:] = state[name]
        super().__setstate__(state | aligned)
        self._make_views()
        self._forget()


def _rows(array: Array) -> list[Any]:
    """Each row as bytes."""
    rows = np.ascontiguousarray(array).reshape(len(array), -1)
    return rows.view(np.dtype((np.void, rows[0].nbytes))).ravel().tolist()
