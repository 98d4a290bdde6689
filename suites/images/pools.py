"""Which images the five states show, from whatever data the user names."""

import hashlib
from pathlib import Path

import numpy as np

from crlbench import Array, UsageError

from . import archives, folders
from .selection import MAX_POOL, STATES, by_label

__all__ = ["MAX_POOL", "STATES", "digest", "fingerprint", "read", "remembered"]

Pools = list[Array]  # for each state, bytes [image, row, column, 1 or 3]
_latest: dict[Path | None, Pools] = {}


def digest(path: Path) -> str:
    """Check the data, and hash the pixels in use: names, formats and stray files don't count."""
    return fingerprint(read(path))


def fingerprint(pools: Pools) -> str:
    total = hashlib.sha256(repr([images.shape for images in pools]).encode())
    for images in pools:
        total.update(images.data)
    return total.hexdigest()[:16]


def remembered(path: Path | None) -> Pools:
    """Reuse the images that this process last read from the path, since those were hashed."""
    return _latest.get(path and path.resolve()) or read(path)


def read(path: Path | None) -> Pools:
    """The images at a path, or with none, scikit-learn's digits."""
    try:
        pools = _digits() if path is None else _user_data(path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    if all((images == images[..., :1]).all() for images in pools):  # grey, however it was saved
        pools = [images[..., :1] for images in pools]
    _latest.clear()
    _latest[path and path.resolve()] = pools = [np.ascontiguousarray(images) for images in pools]
    return pools


def _digits() -> Pools:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return by_label(np.rint(digits.images[..., None] / 16 * 255).astype(np.uint8), digits.target)


def _user_data(path: Path) -> Pools:
    if path.is_dir():
        batches = archives.cifar_batches(path)
        return archives.read_cifar_files(batches) if batches else folders.read_folder(path)
    if path.suffix.lower() == ".npz":
        return archives.read_npz(path)
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        return archives.read_cifar_archive(path)
    raise UsageError(
        f"Cannot take images from {path}.\n"
        "Give a folder with a subfolder for each class, an .npz, or CIFAR-10's folder or .tar.gz."
    )
