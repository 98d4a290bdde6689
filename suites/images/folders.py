"""A folder with one subfolder of image files for each class."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from crlbench import Array, UsageError

from .selection import MAX_POOL, check_size, choose, on_white

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {end for end, kind in Image.registered_extensions().items() if kind in FORMATS}
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def read_folder(folder: Path) -> list[Array]:
    classes = [path for path in _listing(folder) if path.is_dir()]
    pools: list[Array] = []
    first: tuple[Path, Array] | None = None
    for chosen in choose(classes, [path.name for path in classes], folder):
        images = []
        for path in islice(_image_files(chosen), MAX_POOL):
            images.append(image := _read_image(path))
            first = first or (path, image)
            if image.shape != first[1].shape:
                raise UsageError(
                    f"Images must have one size, but {_quoted(path)} is {_size(image)} and "
                    f"{_quoted(first[0])} is {_size(first[1])}."
                )
        if not images:
            raise UsageError(f"The class {_quoted(chosen)} has no {', '.join(FORMATS)} images.")
        pools.append(np.stack(images))
    return pools


def _listing(folder: Path) -> list[Path]:
    """List the visible files in the same order on every system: 2 before 10, ignoring case."""

    def order(path: Path) -> tuple[list[str | int], str]:
        parts = re.split("([0-9]+)", unicodedata.normalize("NFC", path.name).casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name

    names = (path for path in folder.iterdir() if path.name not in SYSTEM_FOLDERS)
    return sorted((path for path in names if not path.name.startswith(".")), key=order)


def _image_files(folder: Path) -> Iterator[Path]:
    for path in _listing(folder):
        if path.is_dir():
            yield from () if path.is_symlink() else _image_files(path)  # a link could loop
        elif path.suffix.lower() in SUFFIXES:
            yield path


def _read_image(path: Path) -> Array:
    """Read an image as RGB bytes, upright and on white, as an image viewer would show it."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=FORMATS) as file,
        ):
            check_size(file.height, file.width, _quoted(path))
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would clip it, not scale it
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit values have no set range; save it with 8 bits")
            return on_white(np.asarray(image.convert("RGBA")))
    except UnidentifiedImageError:
        raise UsageError(f"Cannot read {_quoted(path)}: it is not an image.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"Cannot read {_quoted(path)}: {error}") from None


def _quoted(path: Path) -> str:
    return repr(os.fspath(path))  # a file's name may hold control characters


def _size(image: Array) -> str:
    return f"{image.shape[1]}×{image.shape[0]}"
