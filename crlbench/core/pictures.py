"""Drawing an observation that is a picture, or a grid with a channel for each kind of object."""

import numpy as np

from .protocol import Array

CELL = 20  # pixels
BACKGROUND = 24, 26, 32
# Okabe and Ito's colours, which colour-blind people can tell apart, and then three more.
COLOURS = np.array(
    [
        (240, 228, 66), (86, 180, 233), (0, 158, 115), (213, 94, 0), (204, 121, 167),
        (0, 114, 178), (230, 159, 0), (240, 240, 240), (150, 150, 150), (130, 80, 220),
    ],
    np.uint8,
)  # fmt: skip


def draw_grid(grid: Array) -> Array:
    """RGB pixels for booleans [y, x, channel]. A cell has the colour of its first lit channel."""
    cells = COLOURS[grid.argmax(-1) % len(COLOURS)]
    cells[~grid.any(-1)] = BACKGROUND
    pixels = cells.repeat(CELL, 0).repeat(CELL, 1)
    pixels[::CELL] = pixels[:, ::CELL] = BACKGROUND
    return pixels


def draw_observation(observation: Array) -> Array | None:
    """RGB pixels, unless it is no picture. Of a stack of frames, the last is shown."""
    if observation.ndim == 3 and observation.dtype == bool:
        return draw_grid(observation)
    if observation.ndim not in (2, 3) or observation.dtype != np.uint8:
        return None
    pixels = np.atleast_3d(observation)
    if len(pixels) < min(pixels.shape[1:]):
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels if pixels.shape[-1] == 3 else pixels[..., [-1] * 3]
