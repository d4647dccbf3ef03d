"""Stable sorts. NumPy's own go an element at a time, but its unstable ones take vector steps."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.casts import with_one_nan
from opdsl.numerics.dtypes import Array

_FEWEST_TO_PACK = 1 << 11
_LONGEST_NETWORK, _FEWEST_FOR_NETWORK = 8, 1 << 12


def stable_order(keys: Array, axis: int, descending: bool) -> Array:
    """Equal keys keep their order in both directions. NaN is above everything."""
    place_bits = (keys.shape[axis] - 1).bit_length()
    is_worth_packing = keys.size >= _FEWEST_TO_PACK and keys.itemsize > 1
    if is_worth_packing and (ranks := _ranks(keys, 64 - place_bits)) is not None:
        # With its place in its low bits, no key equals another.
        by_network = keys.shape[axis] <= _LONGEST_NETWORK and keys.size >= _FEWEST_FOR_NETWORK
        along = 0 if by_network else -1
        packed = (~ranks if descending else ranks).swapaxes(axis, along).astype(np.int64, order="C")
        packed <<= place_bits
        places = np.arange(keys.shape[axis])
        packed |= places.reshape(-1, *[1] * (keys.ndim - 1)) if by_network else places
        if by_network:
            _sort_slabs(packed)
        else:
            packed.sort()
        packed &= (1 << place_bits) - 1
        return packed.swapaxes(axis, along)
    if not descending:
        return keys.argsort(axis, "stable").astype(np.int64, copy=False)
    backwards = (slice(None),) * axis + (slice(None, None, -1),)
    from_the_end = keys[backwards].argsort(axis, "stable")
    return np.asarray(keys.shape[axis] - 1 - from_the_end[backwards], np.int64)


def _sort_slabs(slabs: Array) -> None:
    """Along the first axis, by insertion. NumPy would sort one short line after another."""
    for end in range(1, len(slabs)):
        for at in range(end, 0, -1):
            lower = np.minimum(slabs[at - 1], slabs[at])
            np.maximum(slabs[at - 1], slabs[at], out=slabs[at])
            slabs[at - 1] = lower


def _ranks(keys: Array, bits: int) -> Array | None:
    """Signed integers of at most this many bits that order as the keys do, if there are any."""
    if keys.dtype.kind != "f":
        fits = max(-int(keys.min()), int(keys.max())).bit_length() < bits
        return keys.astype(np.int64, copy=False) if fits else None
    if keys.itemsize > 4 or bits < 32:
        return None
    with np.errstate(all="ignore"):
        signed = with_one_nan(np.add(keys, 0, dtype=np.float32)).view(np.int32)  # with no -0
    return np.asarray(signed ^ (signed >> 31 & 0x7FFFFFFF))
