"""The largest or smallest along axes, in passes that NumPy does in vector steps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opdsl.numerics.dtypes import Array

_FEW_TERMS = 32
_WINDOW = 16  # a power of two


def picked(pick: np.ufunc, a: Array, b: Array) -> Array:
    """`pick(a, b)`, which takes vector steps only if neither repeats along the last axis."""
    if a.shape[-1:] == b.shape[-1:] or max(a.size, b.size) < _WINDOW**2:
        return np.asarray(pick(a, b))
    repeating, other = (a, b) if a.shape[-1:] < b.shape[-1:] else (b, a)
    result = np.empty(np.broadcast(a, b).shape, a.dtype)
    result[...] = repeating
    return np.asarray(pick(result, other, out=result))


def extreme_of(numbers: Array, pick: np.ufunc, axes: tuple[int, ...]) -> Array:
    """Of one term or more, with the axes kept. +0 counts as above -0, and a NaN gives any NaN."""
    extreme = _reduced(numbers, pick, axes)
    if numbers.dtype.kind == "f" and np.count_nonzero(extreme == 0):
        # Of all floats, -0 has the lowest bits as a signed integer, and +0 as an unsigned one.
        best_zero = numbers.dtype.type(0.0 if pick is np.maximum else -0.0)
        bits = numbers.view(f"{'u' if pick is np.maximum else 'i'}{numbers.itemsize}")
        has_best = _reduced(bits, np.minimum, axes) == best_zero.view(bits.dtype)
        return np.where(extreme == 0, np.where(has_best, best_zero, -best_zero), extreme)
    return extreme


def extremes_at(into: Array, pick: np.ufunc, places: Array, amounts: Array) -> Array:
    """Of each float of `into` and the amounts that have its place. +0 counts as above -0."""
    extremes, best_zero = into.copy(), 0.0 if pick is np.maximum else -0.0
    pick.at(extremes, places, amounts)
    has_best, is_best = (
        (x == 0) & (np.signbit(x) == np.signbit(best_zero)) for x in (into, amounts)
    )
    has_best[places[is_best]] = True
    return np.where(has_best & (extremes == 0), best_zero, extremes)


def _reduced(numbers: Array, pick: np.ufunc, axes: tuple[int, ...]) -> Array:
    """NumPy's own reduction is slow along short lines."""
    shape, first = numbers.shape, min(axes, default=0)
    count = math.prod([shape[axis] for axis in axes])
    if count == 1 or numbers.size < _FEW_TERMS * count:
        return np.asarray(pick.reduce(numbers, axes, keepdims=True))
    if numbers.flags.c_contiguous and count == math.prod(shape[first:]):
        kept = shape[:first] + (1,) * (len(shape) - first)
        if count < _FEW_TERMS:
            return np.asarray(pick.reduce(numbers.reshape(-1, count).T.copy())).reshape(kept)
        return pick.reduceat(numbers.ravel(), np.arange(0, numbers.size, count)).reshape(kept)
    if count <= min(_FEW_TERMS, numbers.size // _FEW_TERMS**2):
        return _by_terms(numbers, pick, axes)
    return np.asarray(pick.reduce(numbers, axes, keepdims=True))


def _by_terms(numbers: Array, pick: np.ufunc, axes: Sequence[int]) -> Array:
    """One term of every element at a time."""
    terms = np.moveaxis(numbers, axes, range(len(axes)))
    first, second, *others = (terms[at] for at in np.ndindex(terms.shape[: len(axes)]))
    extreme = pick(first, second)
    for term in others:
        pick(extreme, term, out=extreme)
    return np.expand_dims(extreme, tuple(axes))


def has_negative_zero(numbers: Array) -> bool:
    bits = numbers.view(f"i{numbers.itemsize}")
    return numbers.dtype.kind == "f" and bits.min(initial=0) == np.iinfo(bits.dtype).min


def running_extremes(numbers: Array, pick: np.ufunc, axis: int) -> Array:
    """In a new array. Of +0 and -0 it may take either."""
    shape = (
        math.prod(numbers.shape[:axis]),
        numbers.shape[axis],
        math.prod(numbers.shape[axis + 1 :]),
    )
    lines = np.asarray(numbers, _narrowest(numbers), order="C").reshape(shape)
    return _running(lines, pick).astype(numbers.dtype, copy=False).reshape(numbers.shape)


def _narrowest(numbers: Array) -> np.dtype[np.generic]:
    """Places in a tensor come as i64, and seldom need it."""
    if numbers.dtype != np.int64 or numbers.size < _WINDOW**3:
        return numbers.dtype
    # As unsigned, a negative number keeps all its bits.
    bits = int(np.maximum.reduce(numbers.view(np.uint64), None)).bit_length()
    return np.dtype(np.uint16 if bits <= 16 else np.uint32 if bits <= 32 else np.int64)


def _running(lines: Array, pick: np.ufunc) -> Array:
    """Along axis 1. A few shifts cover a window, and every window's last place carries the rest."""
    _, length, run = lines.shape
    buffers = np.empty_like(lines), np.empty_like(lines)
    for level in range(max(min(length, _WINDOW) - 1, 1).bit_length()):
        shift, wider = 1 << level, buffers[level % 2]
        flat = lines.ravel()
        pick(flat[: -shift * run], flat[shift * run :], out=wider.ravel()[shift * run :])
        wider[:, :shift] = lines[:, :shift]  # where the shift reached into another line
        lines = wider
    if length > _WINDOW:
        carried = _running(lines[:, _WINDOW - 1 :: _WINDOW].copy(), pick)
        later = lines[:, _WINDOW:]
        pick(carried.repeat(_WINDOW, 1)[:, : length - _WINDOW], later, out=later)
    return lines
