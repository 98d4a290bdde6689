"""The size of an agent's state, by one rule for replay and for weights.

It is the length of a compressed pickle in which each piece of memory appears once, and numbers
have the narrowest type that holds them exactly. So it measures what the agent knows, and not how
thriftily its author stored it.
"""

import contextlib
import io
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from ..core.libraries import is_users
from ..core.protocol import Array

CHUNK = 1 << 18  # numbers that are narrowed at a time, which bounds the memory that this takes
NARROWER = np.uint8, np.int16, np.int32, np.float32
HOOKS = "__getstate__", "__reduce__", "__reduce_ex__"


def state_bytes(agent: Any) -> int | None:
    """None if the agent does not pickle. No failure to measure may cost a run its results."""
    try:
        return _measured(agent)
    except Exception:
        return None


def _measured(agent: Any) -> int:
    counter = _Counter()
    with pa.CompressedOutputStream(counter, "zstd") as stream:
        pickler = _Pickler(stream)
        pickler.dump(agent)
        pickler.attributes += getattr(agent, "held_elsewhere", list)()
        tried = set()
        for value in pickler.attributes:  # which may grow meanwhile
            if id(value) not in tried:
                tried.add(id(value))
                with contextlib.suppress(Exception):  # such as an open file, rightly left out
                    pickler.dump(value)
        for array in _outermost(pickler.arrays):
            for chunk in _chunks(array):
                if chunk.any():  # or else it is room that was never filled
                    stream.write(_narrowed(chunk).tobytes())
    return counter.count


class _Counter(io.RawIOBase):
    count = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.count += len(data)
        return len(data)


class _Pickler(cloudpickle.Pickler):
    """Sets the arrays and tensors aside. What it writes is measured, and never loaded."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.arrays: dict[tuple[str, int, int], Any] = {}  # by their device and their addresses
        self.attributes: list[Any] = []  # which a user's class may have left out of its pickle
        self.tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        self.chooses: dict[type, bool] = {}

    def reducer_override(self, one: Any) -> Any:
        if isinstance(one, np.ndarray) and one.dtype.kind in "biuf":
            while isinstance(one.base, np.ndarray) and one.base.dtype.kind in "biuf":
                one = one.base  # a view keeps the whole of it alive
            self.arrays["cpu", *np.lib.array_utils.byte_bounds(one)] = one
            return tuple, ()
        if isinstance(one, self.tensor) and _is_plain(one):
            start, size = one.untyped_storage().data_ptr(), one.untyped_storage().nbytes()
            whole = one.detach()
            if whole.nbytes != size:
                whole = whole.as_strided((size // whole.element_size(),), (1,), 0)
            self.arrays.setdefault((str(one.device), start, start + size), whole)
            return tuple, ()
        if (kind := type(one)) not in self.chooses:
            hooked = any(getattr(kind, hook) is not getattr(object, hook) for hook in HOOKS)
            self.chooses[kind] = hooked and is_users(kind.__module__)
        if self.chooses[kind]:
            self.attributes += getattr(one, "__dict__", {}).values()
        return super().reducer_override(one)


def _is_plain(tensor: Any) -> bool:
    """Any other kind, such as a sparse one, pickles as several of these."""
    torch = sys.modules["torch"]
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_complex()
    return ordinary and tensor.layout == torch.strided and not tensor.is_quantized


def _outermost(arrays: dict[tuple[str, int, int], Any]) -> Iterable[Any]:
    """Less those that lie inside another, as a tensor made from part of an array does."""
    inner, reached = set(), ("", 0)
    for device, start, end in sorted(arrays, key=lambda place: (*place[:2], -place[2])):
        if (device, end) <= reached:
            inner.add((device, start, end))
        reached = max(reached, (device, end))
    return (array for place, array in arrays.items() if place not in inner)


def _chunks(array: Any) -> Iterator[Array]:
    """Pieces of [row, number], in NumPy."""
    if not (size := math.prod(array.shape)):
        return
    if size <= CHUNK:
        if not isinstance(array, np.ndarray):
            if array.is_floating_point() and array.element_size() < 4:  # NumPy has no bfloat16
                array = array.view(getattr(sys.modules["torch"], f"int{8 * array.element_size()}"))
            array = array.numpy(force=True)
        yield np.asarray(array).reshape(len(array) if array.ndim > 1 else 1, -1)
    elif (rows := CHUNK * len(array) // size) == 0:
        for row in array:
            yield from _chunks(row)
    else:
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows])


@np.errstate(all="ignore")
def _narrowed(chunk: Array) -> Array:
    """Bits if all are 0 or 1, and otherwise the first type that loses nothing."""
    bits = chunk.astype(bool, copy=False)
    if bits is chunk or (bits == chunk).all():
        return np.packbits(bits, axis=1 if chunk.shape[1] >= 8 else None)
    for kind in NARROWER:
        if (
            np.dtype(kind).itemsize < chunk.itemsize
            and ((cast := chunk.astype(kind)) == chunk).all()
        ):
            return cast
    return chunk
