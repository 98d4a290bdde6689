"""Tokenisers give each fact of an observation, such as "this object at this position", an id.

Each maps a batch of observations to integers, [batch, fact]. Ids start at 1, and 0 pads a row.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from crlbench import Array, UsageError

from ..networks.jit import jit
from .hashing import fold

Tokeniser = Callable[[Array], Array]
GREY = np.array([0.2989, 0.5870, 0.1140])


class Grid:
    """Each set bit of a binary array: id = 1 + (row·W + column)·C + channel."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.ids = np.arange(1, 1 + math.prod(shape), dtype=np.uint32)

    def __call__(self, observations: Array) -> Array:
        return self.ids * observations.reshape(len(observations), -1).astype(bool, copy=False)


class Levels:
    """Each number, rounded to one of L levels from `low` to `high`: id = 1 + index·L + level.

    A number without usable bounds is first squashed to x / (1 + |x|).
    """

    def __init__(self, low: Array, high: Array, levels: int = 64) -> None:
        low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
        self.open = np.maximum(abs(low), abs(high)) > 1e30  # such a bound stands for infinity
        self.low = np.where(self.open, -1, low)
        self.high = np.where(self.open, 1, high)
        self.scale = (levels - 1) / np.where(self.high > self.low, self.high - self.low, 1)
        self.first = 1 + levels * np.arange(len(low))

    def __call__(self, observations: Array) -> Array:
        x = observations.reshape(len(observations), -1).astype(float)
        x = np.where(self.open, x / (1 + abs(x)), x).clip(self.low, self.high)
        return self.first + np.rint((x - self.low) * self.scale).astype(int)


class Image:
    """Each pixel's grey level: id = 1 + (row·W + column)·L + level.

    Images are [H, W], [H, W, 1] or [H, W, 3], as bytes or as floats from 0 to 1.
    """

    def __init__(self, shape: tuple[int, ...], levels: int = 64) -> None:
        if not self.fits(shape):
            raise UsageError(f"The image tokeniser needs grey or RGB images, not shape {shape}.")
        self.levels, self.colour = levels, shape[2:] == (3,)
        self.first = 1 + levels * np.arange(shape[0] * shape[1])

    @staticmethod
    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) >= 2 and shape[2:] in ((), (1,), (3,))

    def __call__(self, images: Array) -> Array:
        if images.dtype == np.uint8:
            images = images / 255
        elif not 0 <= images.min() <= images.max() <= 1:
            raise ValueError("Images must be bytes, or floats from 0 to 1.")
        grey = (images @ GREY if self.colour else images).reshape(len(images), -1)
        return self.first + np.rint(grey * (self.levels - 1)).astype(int)


# Craftax-Classic's observation: a map, then 12 counts, 4 vitals, 4 directions, light, sleep.
ROWS, COLUMNS, CHANNELS = 7, 9, 21
COUNTS = ROWS * COLUMNS * CHANNELS
FACING, LIGHT, ASLEEP = COUNTS + 16, COUNTS + 20, COUNTS + 21


class Craftax:
    """The middle 7×7 of the map as a grid, the facing, sleep, and one fact for all the rest."""

    def __init__(self, shape: tuple[int, ...] = (ASLEEP + 1,)) -> None:
        if shape != (ASLEEP + 1,):
            raise UsageError(f"The Craftax tokeniser needs {ASLEEP + 1} numbers, not {shape}.")

    def __call__(self, observations: Array) -> Array:
        if observations.shape[1:] != (ASLEEP + 1,):
            raise ValueError(f"These are not Craftax-Classic observations: {observations.shape}.")
        return _craftax(np.ascontiguousarray(observations, np.float32))


@jit()
def _craftax(observations: Array) -> Array:
    ids = np.zeros((len(observations), COUNTS + 3), np.uint32)
    context = np.empty(17, np.uint32)
    for n in range(len(observations)):
        x = observations[n]
        for row in range(ROWS):
            for i in range((row * COLUMNS + 1) * CHANNELS, (row * COLUMNS + 8) * CHANNELS):
                ids[n, i] = 1 + i if x[i] else 0
        for j in range(17):
            value = x[COUNTS + j] if j < 16 else x[LIGHT]
            context[j] = 2**24 + 256 * j + round(10 * min(max(value, 0), 1))
        ids[n, COUNTS] = 1 + COUNTS + np.argmax(x[FACING:LIGHT])
        ids[n, COUNTS + 1] = 5 + COUNTS + (x[ASLEEP] > 0)
        ids[n, COUNTS + 2] = fold(context, 0)
    return ids


def tokeniser_for(space: spaces.Space[Any], levels: int = 64) -> Tokeniser:
    """Choose a tokeniser. Craftax's space looks like any vector, so its own is never chosen."""
    shape = space.shape or ()
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.asarray(space.start)
        return Levels(low, low + counts - 1, int(np.max(counts)))
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return Grid(shape)
    if not isinstance(space, spaces.Box):
        raise UsageError(f"There is no tokeniser for {space}.")
    white = 255 if space.dtype == np.uint8 else 1
    if Image.fits(shape) and (space.low == 0).all() and (space.high == white).all():
        return Image(shape, levels)
    return Levels(space.low, space.high, levels)
