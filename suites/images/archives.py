"""Images that come as arrays: an .npz file, or CIFAR-10 as it is published."""

import io
import pickle
import re
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crlbench import Array, UsageError

from .selection import by_label, check_size, on_white

MAX_NPZ_BYTES = 8 * 10**9  # of an array, uncompressed
NPZ_NAMES = [  # in lower case; those of Keras and MedMNIST are among them
    ("images", "labels"),
    ("x", "y"),
    ("data", "labels"),
    ("x_train", "y_train"),
    ("train_images", "train_labels"),
    ("arr_0", "arr_1"),
]
BATCH = re.compile(r"data_batch_([1-5])(\.bin)?")
MAX_BATCH_BYTES = 10**8  # a real one has 31 million
PIXEL_BYTES = 3 * 32 * 32


def read_npz(path: Path) -> list[Array]:
    images, labels = _npz_arrays(path)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4):  # channels first, as in PyTorch
        images = np.moveaxis(images, 1, 3) if images.shape[1] in (1, 3, 4) else images
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4):
        raise UsageError(
            f"The images in {path} have shape {images.shape}, not [N, H, W] or [N, H, W, C] "
            "with 1, 3 or 4 channels."
        )
    if labels.shape != images.shape[:1]:
        raise UsageError(f"{path} needs a label for each of {len(images)} images: {labels.shape}.")
    if labels.dtype.kind == "f" and not (labels == np.floor(labels)).all():
        raise UsageError(f"The labels in {path} must be whole numbers or text.")
    check_size(images.shape[1], images.shape[2], path)
    pools = by_label(images, labels, path)
    if images.dtype.kind not in "biuf":
        raise UsageError(f"The images in {path} must be numbers, not {images.dtype}.")
    low, high = images.min(), images.max()
    white = 1 if images.dtype.kind in "bf" else 255
    if not 0 <= low <= high <= white:
        raise UsageError(
            f"The images in {path} are {images.dtype} from {low} to {high}.\n"
            "Save them as integers from 0 to 255, or floats from 0 to 1."
        )
    white = 1 if high == 1 else white  # black and white, as integers
    pools = [np.rint(pool.astype(np.float32) * (255 // white)).astype(np.uint8) for pool in pools]
    return [on_white(pool) if pool.shape[3] == 4 else pool for pool in pools]


def _npz_arrays(path: Path) -> tuple[Array, Array]:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"Cannot read {path}: it is not an .npz file, or is cut short.")
    try:
        with np.load(path, allow_pickle=False) as file:
            names = {name.lower(): name for name in file.files}
            pair = next((pair for pair in NPZ_NAMES if names.keys() >= set(pair)), None)
            if pair is None:
                raise UsageError(f"{path} needs arrays 'images' and 'labels'; it has {file.files}.")
            if max(member.file_size for member in file.zip.infolist()) > MAX_NPZ_BYTES:
                raise UsageError(f"{path} holds an array of over {MAX_NPZ_BYTES // 10**9} GB.")
            return np.asarray(file[names[pair[0]]]), np.asarray(file[names[pair[1]]])
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise UsageError(
                f"{path} holds Python objects, such as images of mixed sizes.\n"
                "Save plain arrays: images of one size, and labels as integers or text."
            ) from None
        raise UsageError(f"Cannot read {path}: {error}") from None


def cifar_batches(folder: Path) -> list[Path]:
    """CIFAR-10's training batches, in this folder or where a download into it puts them."""
    for place in (folder, folder / "cifar-10-batches-py", folder / "cifar-10-batches-bin"):
        if found := [path for path in place.glob("data_batch_*") if BATCH.fullmatch(path.name)]:
            return found
    return []


def read_cifar_files(paths: list[Path]) -> list[Array]:
    for path in paths:
        _check_batch_size(path, path.stat().st_size)
    return _cifar({path.name: path.read_bytes() for path in paths}, paths[0].parent)


def read_cifar_archive(path: Path) -> list[Array]:
    batches = {}
    try:
        with tarfile.open(path) as archive:  # read in memory: nothing is extracted
            for member in archive:
                name = member.name.rpartition("/")[2]
                if member.isfile() and BATCH.fullmatch(name):
                    _check_batch_size(path / name, member.size)
                    batches[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, zlib.error):
        raise UsageError(f"Cannot read {path}: it is not a tar archive, or is cut short.") from None
    if not batches:
        raise UsageError(f"{path} is not CIFAR-10. If it holds a folder of images, unpack it.")
    return _cifar(batches, path)


def _check_batch_size(path: Path, size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise UsageError(f"{path} is too large to be a batch of CIFAR-10.")


def _cifar(batches: Mapping[str, bytes], where: Path) -> list[Array]:
    parts = []
    for number in range(1, 6):
        name = next((n for n in sorted(batches) if n.startswith(f"data_batch_{number}")), None)
        if name is None:
            raise UsageError(f"CIFAR-10 in {where} lacks data_batch_{number}.")
        try:
            parts.append((_binary if name.endswith(".bin") else _pickled)(batches[name]))
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UsageError(f"{where / name} is not a batch of CIFAR-10: {error!r}") from None
    pixels, labels = map(np.concatenate, zip(*parts, strict=True))
    return by_label(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels, where)


def _binary(data: bytes) -> tuple[Array, Array]:
    records = np.frombuffer(data, np.uint8).reshape(-1, 1 + PIXEL_BYTES)
    return records[:, 1:], records[:, 0]


def _pickled(data: bytes) -> tuple[Array, Array]:
    batch = _DataOnly(io.BytesIO(data), encoding="latin1").load()
    pixels = batch["data"].state[-1]  # an array's state ends with its bytes
    pixels = pixels.encode("latin1") if isinstance(pixels, str) else pixels
    labels = np.array(batch["labels"], np.uint8)
    return np.frombuffer(pixels, np.uint8).reshape(len(labels), PIXEL_BYTES), labels


class _Inert:
    """Stands in for NumPy's objects, and only keeps what the file says of them."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    """Imports and calls nothing that the file names, so loading it can run no code."""

    def find_class(self, module: str, name: str) -> type:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it names {module}.{name}")
