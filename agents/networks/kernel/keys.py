"""From grids of bits to the distinct 3×3 windows at each position."""

from typing import Any

import numpy as np

from ..jit import compiled, inlined
from .memory import Trace

WORD = 63  # bits of a key in its first integer; only eight or more channels reach the second
FIRST_WORD = 2**WORD - 1


@compiled
def pack(values: Any, channels: int, cells: Any) -> bool:
    """Turn each cell's `values` into its bits, and say whether they were all 0 or 1."""
    others = 0
    for i in range(len(values)):
        others += (values[i] != 0) & (values[i] != 1)
    for cell in range(len(cells)):
        bits, first = 0, np.uint64(cell * channels)
        for channel in range(channels):
            bits |= (values[first + np.uint64(channel)] != 0) << channel
        cells[cell] = bits
    return others == 0


@inlined
def read_windows(cells: Any, channels: int, windows: Any) -> None:
    batch, height, width = cells.shape
    for sample in range(batch):
        for x in range(width - 2):
            above = np.int64(0)  # the two rows before
            for y in range(height):
                row = np.int64(cells[sample, y, x])
                row |= np.int64(cells[sample, y, x + 1]) << channels
                row |= np.int64(cells[sample, y, x + 2]) << 2 * channels
                if y >= 2:
                    position = (y - 2) * (width - 2) + x
                    windows[position, sample, 0] = (above | row << 6 * channels) & FIRST_WORD
                    windows[position, sample, 1] = row >> WORD - 6 * channels
                above = above >> 3 * channels | row << 3 * channels


@inlined
def group_keys(trace: Trace, batch: int) -> None:
    windows, table, keys, last = trace.windows, trace.table, trace.keys, trace.last
    for slot in range(len(table)):
        table[slot] = -1
    total = 0
    for position in range(len(windows)):
        trace.start[position] = first = total
        for sample in range(batch):
            low, high = windows[position, sample, 0], windows[position, sample, 1]
            slot = ((low + high) * 0x2545F4914F6CDD1D >> 44) & (len(table) - 1)
            # Indices below `first` are left from other positions, and count as empty.
            while table[slot] >= first and (
                keys[table[slot], 0] != low or keys[table[slot], 1] != high
            ):
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] < first:
                table[slot], keys[total, 0], keys[total, 1], last[total] = total, low, high, -1
                total += 1
            trace.earlier[position, sample] = last[table[slot]]
            last[table[slot]] = sample
            trace.key_of[position, sample] = table[slot]
    trace.start[len(windows)] = total
