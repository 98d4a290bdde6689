"""A pickle whose tensors go to and from the file a piece at a time.

NumPy's arrays do that by themselves. PyTorch makes a copy of each tensor's bytes, and the pickler
keeps them all until it ends. So here the pickle only describes its tensors. Their memory follows
it in the file, and the last eight bytes say how long that part is.
"""

import io
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from .pickling import Pickler, Unpickler

PIECE_BYTES = 2**24
LENGTH_BYTES = 8


class _Described(NamedTuple):
    number: int  # the same for each mention of one tensor
    start: int  # of its memory, which its views share
    size: int
    device: str
    dtype: str
    view: tuple[int, tuple[int, ...], tuple[int, ...]]  # the offset, the shape and the strides
    requires_grad: bool


def dump(state: Any, file: Any, given: Sequence[Any], between_tasks: bool) -> None:
    pickler = _Pickler(file, given, between_tasks)
    pickler.dump(state)
    for _, memory in pickler.memories.values():
        for piece in memory.split(PIECE_BYTES):
            file.write(piece.cpu().numpy())
    file.write(pickler.length.to_bytes(LENGTH_BYTES))


def load(file: BinaryIO, given: Sequence[Any]) -> Any:
    """From the file's present position."""
    return _Unpickler(file, given).load()


class _Pickler(Pickler):
    def __init__(self, file: Any, given: Sequence[Any], between_tasks: bool) -> None:
        super().__init__(file, given, between_tasks)
        self.torch: Any = sys.modules.get("torch")
        self.tensor_type = getattr(self.torch, "Tensor", None)
        self.tensors: list[Any] = []  # kept alive, so that no other object gets one's id
        self.memories: dict[object, tuple[int, Any]] = {}  # each one's start, and its bytes
        self.length = 0

    def persistent_id(self, one: Any) -> Any:
        if type(one) is not self.tensor_type or not self._is_plain(one):
            return super().persistent_id(one)
        self.tensors.append(one)
        storage, device = one.untyped_storage(), str(one.device)
        if (key := (device, storage.data_ptr(), size := storage.nbytes())) not in self.memories:
            memory = self.torch.empty(0, dtype=self.torch.uint8, device=device).set_(storage)
            self.memories[key], self.length = (self.length, memory), self.length + size
        view = one.storage_offset(), tuple(one.shape), one.stride()
        start, dtype = self.memories[key][0], str(one.dtype).removeprefix("torch.")
        return _Described(id(one), start, size, device, dtype, view, one.requires_grad)

    def _is_plain(self, x: Any) -> bool:
        special = x.is_quantized or x.is_nested or x.is_conj() or x.is_neg() or vars(x)
        usual = x.layout == self.torch.strided and x.device.type in ("cpu", "cuda")
        return usual and not special and x.numel() > 0


class _Unpickler(Unpickler):
    def __init__(self, file: BinaryIO, given: Sequence[Any]) -> None:
        super().__init__(file, given)
        self.file = file
        self.tensors: dict[int, Any] = {}
        self.memories: dict[int, Any] = {}

    def persistent_load(self, place: Any) -> Any:
        if not isinstance(place, _Described):
            return super().persistent_load(place)
        import torch

        if place.start not in self.memories:
            self.memories[place.start] = self._read(place)
        if place.number not in self.tensors:
            tensor = torch.empty(0, dtype=getattr(torch, place.dtype), device=place.device)
            tensor.set_(self.memories[place.start].untyped_storage(), *place.view)
            self.tensors[place.number] = tensor.requires_grad_(place.requires_grad)
        return self.tensors[place.number]

    def _read(self, place: _Described) -> Any:
        import torch

        position, end = self.file.tell(), self.file.seek(-LENGTH_BYTES, io.SEEK_END)
        self.file.seek(end - int.from_bytes(self.file.read()) + place.start)
        memory = torch.empty(place.size, dtype=torch.uint8, device=place.device)
        for piece in memory.split(PIECE_BYTES):
            piece.copy_(torch.frombuffer(bytearray(self.file.read(len(piece))), dtype=torch.uint8))
        self.file.seek(position)
        return memory
