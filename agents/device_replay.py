"""The replay memory, held on a GPU."""

import math
from typing import Any

import numpy as np
import torch

from crlbench import Array

from .replay import Replay


class DeviceReplay(Replay):
    """A record is one row of bytes, so adding it is one copy and a batch is one gather.

    The table never moves, as a CUDA graph needs.
    """

    def __init__(self, capacity: int, device: str) -> None:
        super().__init__(capacity)
        self.device = device
        self.table: torch.Tensor | None = None  # [slot, run, byte]

    def add(self, *record: Array) -> None:
        if self.table is None:
            fields = [(f"f{i}", x.dtype, x.shape[1:]) for i, x in enumerate(record)]
            self.row = np.zeros(len(record[0]), np.dtype(fields, align=True))
            self.kinds = [torch.tensor(x).dtype for x in record]
            shape = (self.capacity, len(self.row), self.row.itemsize)
            self.table = torch.zeros(shape, dtype=torch.uint8, device=self.device)
        for i, field in enumerate(record):
            self.row[f"f{i}"] = field
        as_bytes = self.row.view(np.uint8).reshape(len(self.row), -1)
        self.table[self.next_slot].copy_(torch.from_numpy(as_bytes))
        self.added += 1

    def gather(self, slots: Any) -> list[Any]:
        assert self.table is not None and self.row.dtype.fields is not None
        rows = self.table[slots, torch.arange(len(slots), device=self.device)[:, None]]
        columns = []
        for (field, start, *_), kind in zip(
            self.row.dtype.fields.values(), self.kinds, strict=True
        ):
            size = math.prod(field.shape) * kind.itemsize
            columns.append(
                rows[..., start : start + size].view(kind).view(*slots.shape, *field.shape)
            )
        return columns
