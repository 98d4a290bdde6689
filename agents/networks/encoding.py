"""From a suite's observations to the states that are stored, and on to a network's inputs."""

import functools
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium import spaces

from crlbench import Array

from ..shared.spaces import holds_pixels

if TYPE_CHECKING:
    from torch import Tensor


class Encoding:
    """Called with observations, it gives compact states. With `flat`, an image is a vector."""

    def __init__(self, space: spaces.Space[Any], flat: bool = False) -> None:
        self.space = space
        self.kind: Literal["index", "bits", "pixels", "numbers"]
        self.kind = "pixels" if holds_pixels(space) and (flat or _is_image(space)) else "numbers"
        self.shape: tuple[int, ...] = (spaces.flatdim(space),)  # of one input; channels come last
        self.channels_first = False
        self.latest: tuple[Any, Any] = None, None  # the last grids that it packed, and their states
        if isinstance(space, spaces.Discrete):
            self.kind = "index"
        elif _is_image(space) and not flat:
            if space.dtype == bool or isinstance(space, spaces.MultiBinary):
                self.kind = "bits"
            a, b, c = space.shape or ()
            # A low grid with many channels also has a short first axis, so that is not enough.
            picture = self.kind == "pixels" or (a <= 4 and 3 * a <= min(b, c))
            self.channels_first = a < min(b, c) and (b == c or picture)
            self.shape = (b, c, a) if self.channels_first else (a, b, c)

    def __call__(self, observations: Array) -> Array:
        if self.channels_first:
            observations = np.moveaxis(observations, -3, -1)
        if self.kind == "bits":
            # A learner sees each observation three times running, and comparing is much quicker.
            if (given := (observations.shape, observations.tobytes())) != self.latest[0]:
                self.latest = given, np.packbits(observations, axis=-1, bitorder="little")
            return self.latest[1].copy()
        if self.kind == "index":
            return observations.astype(np.int64)
        if not isinstance(self.space, spaces.Box | spaces.MultiBinary):
            observations = np.array([spaces.flatten(self.space, one) for one in observations])
        states = observations.reshape(len(observations), *self.shape)
        return states if self.kind == "pixels" else states.astype(np.float32)

    def inputs(self, states: "Tensor") -> "Tensor":
        """Floats of `shape`. Pixels are scaled to 1, and an index is one-hot."""
        import torch

        if self.kind == "index":
            states = states[:, None] == torch.arange(self.shape[0], device=states.device)
        elif self.kind == "bits":  # a table is many times quicker than shifts
            rows = _bits(states.device).index_select(0, states.reshape(-1).int())
            return rows.view(*states.shape[:-1], -1)[..., : self.shape[-1]].contiguous()
        states = states.contiguous()
        return states / 255 if self.kind == "pixels" else states.float()


@functools.cache
def _bits(device: Any) -> "Tensor":
    """Row i holds the bits of the byte i."""
    import torch

    with torch.inference_mode(False):
        return (torch.arange(256)[:, None] >> torch.arange(8) & 1).float().to(device)


def _is_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) == 3
