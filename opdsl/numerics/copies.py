"""Copies of transposed arrays, which NumPy reads in an order that keeps missing the cache."""

from __future__ import annotations

import numpy as np

from opdsl.numerics.dtypes import Array

_FEWEST = 1 << 15  # elements
_FAR = 256  # bytes
_STRIP = 32  # places on the last axis


def copy_into(target: Array, source: Array) -> None:
    """They have one shape."""
    if not is_transposed(source):
        target[...] = source
        return
    for start in range(0, source.shape[-1], _STRIP):
        target[..., start : start + _STRIP] = source[..., start : start + _STRIP]


def copied(x: Array) -> Array:
    """In row-major order."""
    copy_into(result := np.empty(x.shape, x.dtype), x)
    return result


def row_major(x: Array) -> Array:
    return x if x.flags.c_contiguous else copied(x)


def is_transposed(x: Array) -> bool:
    """Whether it is large, and neighbours on its last axis lie far apart."""
    return (
        x.size >= _FEWEST
        and x.size // _STRIP >= x.shape[-1] > _STRIP
        and abs(x.strides[-1]) >= _FAR
        and x.itemsize in x.strides
    )
