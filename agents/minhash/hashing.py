"""From a set of facts to a key, in unsigned 32-bit arithmetic.

token  = mix(id)
sig_k  = min over the tokens of mix(token ⊕ e_k)
tag    = fold(sig; g)                                  tells the slots of a bin apart
bin_t  = fold(table t's band of sig; b_t) mod B        where fold(w; s) = ⊕_j mix(w_j ⊕ s)
"""

from dataclasses import dataclass

import numpy as np
from numba import uint32

from crlbench import Array

from ..networks.jit import jit


@jit()
def mix(x: int) -> int:
    """MurmurHash3's finaliser. Without the casts, numba would widen each step to 64 bits."""
    x = uint32(x)
    x = uint32(uint32(x ^ (x >> 16)) * 0x85EBCA6B)
    x = uint32(uint32(x ^ (x >> 13)) * 0xC2B2AE35)
    return uint32(x ^ (x >> 16))


@jit()
def fold(words: Array, seed: int) -> int:
    total = uint32(0)
    for j in range(len(words)):
        total = uint32(total ^ mix(words[j] ^ seed))
    return total


@jit()
def signature(ids: Array, seeds: Array) -> Array:
    least = np.full(len(seeds), 0xFFFFFFFF, np.uint32)
    for i in range(len(ids)):
        if ids[i]:
            token = mix(ids[i])
            for k in range(len(seeds)):
                least[k] = min(least[k], mix(token ^ seeds[k]))
    return least


@jit()
def _keys(ids: Array, entry_seeds: Array, table_seeds: Array, tag_seed: int, bins: int) -> Array:
    keys = np.empty((len(ids), 1 + len(table_seeds)), np.uint32)
    band = len(entry_seeds) // len(table_seeds)
    for n in range(len(ids)):
        sig = signature(ids[n], entry_seeds)
        keys[n, 0] = fold(sig, tag_seed)
        for t in range(len(table_seeds)):
            keys[n, 1 + t] = fold(sig[t * band : (t + 1) * band], table_seeds[t]) % bins
    return keys


@dataclass(frozen=True)
class MinHash:
    entry_seeds: Array  # e: one for each entry of the signature
    table_seeds: Array  # b
    tag_seed: int  # g
    bins: int  # B

    @classmethod
    def draw(cls, rng: np.random.Generator, tables: int, band: int, bins: int) -> "MinHash":
        # Equal seeds would give equal entries, which cancel in a fold.
        seeds = rng.choice(2**32, tables * band + tables + 1, replace=False).astype(np.uint32)
        return cls(seeds[: tables * band], seeds[tables * band : -1], int(seeds[-1]), bins)

    def __call__(self, ids: Array) -> Array:
        """A key, (tag, bin in each table), for each row of fact ids. An id of 0 is no fact."""
        ids = np.asarray(ids)
        if ids.ndim != 2 or ids.dtype.kind not in "iu":
            raise ValueError(f"Ids must be integers, [batch, fact], not {ids.dtype} {ids.shape}.")
        ids = np.ascontiguousarray(ids, np.uint32)
        return _keys(ids, self.entry_seeds, self.table_seeds, self.tag_seed, self.bins)
