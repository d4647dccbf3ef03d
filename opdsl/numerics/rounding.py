"""Rounding of exact values, in each of the hardware's modes."""

from __future__ import annotations

from enum import Enum

import numpy as np

from opdsl.numerics.dtypes import Array, DType


class Rounding(Enum):
    RINT = "rint"  # nearest, ties to even
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"  # nearest, ties away from zero
    TRUNC = "trunc"
    ODD = "odd"  # toward zero, then set the last bit if anything was dropped


_IN_NUMPY: dict[Rounding, np.ufunc] = {
    Rounding.RINT: np.rint,
    Rounding.FLOOR: np.floor,
    Rounding.CEIL: np.ceil,
    Rounding.TRUNC: np.trunc,
}


def _grows(mode: Rounding, negative: Array, odd: Array, dropped: Array) -> Array:
    """Whether a truncated magnitude goes up by one, given the fraction that was dropped."""
    match mode:
        case Rounding.RINT:
            return np.asarray((dropped > 0.5) | ((dropped == 0.5) & odd))
        case Rounding.ROUND:
            return dropped >= 0.5
        case Rounding.FLOOR:
            return (dropped > 0) & negative
        case Rounding.CEIL:
            return (dropped > 0) & ~negative
        case Rounding.TRUNC:
            return np.zeros_like(negative)
        case Rounding.ODD:
            return (dropped > 0) & ~odd


def to_whole(values: Array, mode: Rounding) -> Array:
    """Floats rounded to whole numbers, still as floats."""
    if mode in _IN_NUMPY:
        return np.asarray(_IN_NUMPY[mode](values))
    dropped, kept = np.modf(np.abs(values))
    grows = _grows(mode, np.signbit(values), np.fmod(kept, 2) == 1, dropped)
    return np.asarray(np.copysign(kept + grows, values))


def to_format(values: Array, dtype: DType, mode: Rounding) -> Array:
    """f64 values rounded to those of a narrower float, with IEEE 754's overflow, still as f64."""
    if dtype.table:
        rounded = _on_ladder(values, dtype.table.ladder, dtype.mantissa_bits, mode)
    else:
        exponent = np.maximum(np.frexp(values)[1] - 1, 1 - dtype.max_exponent)
        spacing = np.ldexp(1.0, exponent - dtype.mantissa_bits)
        rounded = np.abs(to_whole(values / spacing, mode)) * spacing
    # A mode that would round the excess away from zero overflows to infinity; the others stop.
    away = _grows(mode, np.signbit(values), np.asarray(True), np.asarray(0.75))
    limit = np.where(away | np.isinf(values), np.inf, dtype.max)
    return np.asarray(np.copysign(np.where(rounded > dtype.max, limit, rounded), values))


def _on_ladder(values: Array, ladder: Array, mantissa_bits: int, mode: Rounding) -> Array:
    """The magnitudes of `values`, each moved to one of the two rungs around it."""
    magnitudes = np.clip(np.abs(values), ladder[0], ladder[-1])
    rung = np.searchsorted(ladder[1:-1], magnitudes, side="right")
    dropped = (magnitudes - ladder[rung]) / np.diff(ladder)[rung]
    # Without a mantissa, every significand is 1.
    odd = np.asarray((rung % 2 == 1) | (mantissa_bits == 0))
    rounded = ladder[rung + _grows(mode, np.signbit(values), odd, dropped)]
    return np.where(np.isfinite(values), rounded, np.abs(values))


def largest_magnitude(integers: Array) -> int:
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))


def odd_f32_bits(values: Array) -> Array:
    """The bits of floats as f32, rounded to odd: enough is kept to round again, in any mode."""
    nearest = values.astype(np.float32, copy=False)
    if values.itemsize <= 4:
        return nearest.view(np.uint32)
    again = nearest.astype(np.float64)
    truncated = nearest.view(np.uint32) - (np.abs(again) > np.abs(values))
    return np.asarray(truncated | (again != values))


def integers_to_f64(values: Array, mode: Rounding) -> Array:
    if values.itemsize < 8 or largest_magnitude(values) <= 2**53:
        return values.astype(np.float64)
    negative = values < 0
    magnitude = np.asarray(np.abs(values)).astype(np.uint64)  # right for the lowest i64 too
    excess = np.frexp((magnitude >> np.uint64(53)).astype(np.float64))[1]
    kept = magnitude >> excess.astype(np.uint64)
    dropped = np.ldexp((magnitude - (kept << excess.astype(np.uint64))).astype(np.float64), -excess)
    grows = _grows(mode, negative, (kept & np.uint64(1)).astype(bool), dropped)
    rounded = np.ldexp(kept.astype(np.float64) + grows, excess)
    return np.where(negative, -rounded, rounded)
