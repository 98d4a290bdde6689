"""The choice of classes and images, and their limits. They are the same for every format."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from crlbench import Array, UsageError

STATES = 5
MAX_POOL = 1000  # images read from a class
MAX_PIXELS = 512 * 512

Class = TypeVar("Class")


def choose(classes: Sequence[Class], names: Sequence[str], where: object) -> Sequence[Class]:
    """Take classes 0, 2, 4, 6 and 8 as the paper's code does, or 0 to 4 if there are too few."""
    if len(classes) < STATES:
        found = ", ".join(map(repr, names)) or "none"
        raise UsageError(f"The task needs {STATES} classes, but {where} has {len(names)}: {found}.")
    return classes[:: 2 if len(classes) >= 2 * STATES - 1 else 1][:STATES]


def check_size(height: int, width: int, where: object) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise UsageError(
            f"{where} has {width}×{height} pixels; an image may have 1 to {MAX_PIXELS:,} (512×512)."
        )


def by_label(images: Array, labels: Array, where: object = "the data") -> list[Array]:
    """The first images of each chosen class."""
    classes = np.unique(labels).tolist()
    chosen = choose(classes, [str(label) for label in classes], where)
    return [images[np.flatnonzero(labels == label)[:MAX_POOL]] for label in chosen]


def on_white(rgba: Array) -> Array:
    """Blend onto white. Dropping the alpha would make a black drawing an all-black square."""
    alpha = rgba[..., 3:] / np.float32(255)
    return np.rint(rgba[..., :3] * alpha + 255 * (1 - alpha)).astype(np.uint8)
