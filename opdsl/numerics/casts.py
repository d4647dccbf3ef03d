"""Conversion between dtypes. Every value that opdsl rounds is rounded here, once."""

from __future__ import annotations

import functools
import math

import numpy as np

from opdsl.numerics.copies import row_major
from opdsl.numerics.dtypes import BF16, BOOL, F8E8M0, F16, F32, F64, Array, DType
from opdsl.numerics.halves import to_bf16, to_f16, widened
from opdsl.numerics.rounding import Rounding, integers_to_f64, odd_f32_bits, to_format, to_whole

_FEWEST_TO_LOOK_UP = 1 << 14  # fewer do not repay the making of a table


def convert(held: Array, source: DType, target: DType, mode: Rounding, saturate: bool) -> Array:
    """`held`, an array of dtype `source`, as an array of dtype `target`."""
    with np.errstate(all="ignore"):
        if source in (F16, BF16):
            numbers = widened(held, source, np.float64 if target is F64 else np.float32)
        else:
            numbers = source.decode(held)
        if target is BOOL:
            return np.asarray(numbers != 0)
        if target.is_float:
            return _to_float(numbers, target, mode, saturate)
        if source.is_float:
            return _float_to_integer(numbers, target, mode, saturate)
        if saturate and not target.holds(source):
            limits = max(source.min, target.min), min(source.max, target.max)
            numbers = np.asarray(numbers).clip(*np.array(limits, source.carrier))
        return target.low_bits(np.asarray(numbers))


def narrow(numbers: Array, dtype: DType) -> Array:
    """A wide intermediate result as `dtype`: floats round to nearest even, integers wrap."""
    numbers = np.asarray(numbers)
    if not dtype.is_float:
        return dtype.low_bits(numbers)
    with np.errstate(all="ignore"):
        return _to_float(numbers, dtype, Rounding.RINT, saturate=False)


def overflows(number: int | float, dtype: DType) -> bool:
    """Whether a finite number, rounded to nearest, lies outside the dtype's range."""
    if not dtype.is_float:
        return not dtype.min <= number <= dtype.max
    if dtype.table:
        if abs(number) >= dtype.table.beyond or (dtype is F8E8M0 and number < 0):
            return True
        return bool(np.isinf(to_format(np.array(float(number)), dtype, Rounding.RINT)))
    half_step: int = 2 ** (dtype.max_exponent - dtype.mantissa_bits - 1)
    return abs(number) >= int(dtype.max) + half_step


def _to_float(numbers: Array, target: DType, mode: Rounding, saturate: bool) -> Array:
    """Takes a short cut to the bits of `_by_definition` where there is one."""
    if numbers.dtype.kind != "f":
        if numbers.itemsize <= 4 and target is F32 and mode is Rounding.RINT:
            return numbers.astype(np.float32)
        # Rounding to odd keeps enough of what f64 drops for the second rounding to be right.
        numbers = integers_to_f64(numbers, mode if target is F64 else Rounding.ODD)
    elif numbers.itemsize == 2:  # NumPy is slow in f16
        numbers = numbers.astype(np.float64 if target is F64 else np.float32)
    if target.table and numbers.size >= _FEWEST_TO_LOOK_UP:
        bits = odd_f32_bits(numbers)
        # The upper half, rounded to odd, still has four bits more than any of these formats.
        upper_half = (bits | (bits & 0xFFFF) + 0xFFFF) >> 16
        return np.asarray(_codes(target, mode, saturate).take(upper_half))
    if target.table or mode is not Rounding.RINT:
        return _by_definition(numbers, target, mode, saturate)
    return to_nearest(numbers, target, saturate)


def to_nearest(numbers: Array, target: DType, saturate: bool = False) -> Array:
    """From f32 or f64 to a float of 16 bits or more. The caller silences NumPy's warnings."""
    if saturate:
        numbers = numbers.astype(np.float64, copy=False) if target is F64 else numbers
        numbers = np.asarray(np.clip(numbers, *np.array([target.min, target.max], numbers.dtype)))
    if target is BF16:
        result = to_bf16(odd_f32_bits(row_major(numbers).ravel())).reshape(numbers.shape)
    else:
        result = to_f16(numbers) if target is F16 else numbers.astype(target.carrier, copy=False)
    if not _has_nan(numbers):
        return result
    return blended(np.isnan(numbers), _nan_becomes(target, saturate), result)


def with_one_nan(numbers: Array) -> Array:
    """These f32s or f64s, or if they have a NaN, a copy in which each is the positive quiet one."""
    if not _has_nan(numbers):
        return numbers
    nan = _nan_becomes(F32 if numbers.itemsize == 4 else F64, saturate=False)
    return blended(np.isnan(numbers), nan, numbers)


def blended(condition: Array, if_true: Array, if_false: Array) -> Array:
    """As `np.where`, which branches on each element: a processor cannot predict that for data."""
    bits = f"<u{if_true.itemsize}"
    result = np.asarray((if_true.view(bits) ^ if_false.view(bits)) * condition.astype(bits))
    result ^= if_false.view(bits)
    return result.view(if_true.dtype)


@functools.cache
def _nan_becomes(target: DType, saturate: bool) -> Array:
    return _by_definition(np.array(np.nan), target, Rounding.RINT, saturate)


def _has_nan(numbers: Array) -> bool:
    """In one pass and with no mask, since a maximum is NaN if any element is."""
    return math.isnan(np.maximum.reduce(numbers, None, initial=0) if numbers.ndim else numbers)


@functools.cache
def _codes(target: DType, mode: Rounding, saturate: bool) -> Array:
    """What each bf16 becomes."""
    return _by_definition(BF16.decode(np.arange(1 << 16)), target, mode, saturate)


def _by_definition(numbers: Array, target: DType, mode: Rounding, saturate: bool) -> Array:
    if target is F8E8M0:
        numbers = np.asarray(np.abs(numbers))
    if saturate:
        numbers = np.asarray(np.clip(numbers.astype(np.float64), target.min, target.max))
    if target.is_coded or (mode is not Rounding.RINT and target is not F64):
        numbers = to_format(numbers.astype(np.float64), target, mode)
    nans = np.isnan(numbers)
    if nans.any():
        # Processors disagree on the sign and payload of a NaN that they produce.
        stand_in = 0 if saturate and target is not F8E8M0 else np.nan
        numbers = np.where(nans, np.array(stand_in, numbers.dtype), numbers)
    return target.encode(numbers)


def _float_to_integer(numbers: Array, target: DType, mode: Rounding, saturate: bool) -> Array:
    # This type holds the numbers, and below 64 bits the target's limits.
    wide = np.float32 if numbers.itemsize <= 4 and target.bits <= 16 else np.float64
    whole = to_whole(numbers.astype(wide, copy=False), mode)
    if saturate and target.bits < 64:
        if _has_nan(whole):
            np.copyto(whole, 0, where=np.isnan(whole))
        limits = np.array([target.min, target.max], wide)
        return np.asarray(whole.clip(*limits, out=whole), target.carrier)
    floor = target.min if saturate else -np.inf
    if max(floor, -(2.0**62)) <= whole.min(initial=0) and whole.max(initial=0) < 2.0**62:
        return target.low_bits(whole.astype(np.int64))
    whole = whole.astype(np.float64, copy=False)
    low_bits = np.fmod(np.where(np.isfinite(whole), whole, 0), 2.0**64)
    magnitude = np.asarray(np.abs(low_bits)).astype(np.uint64)
    wrapped = target.low_bits(np.where(low_bits < 0, -magnitude, magnitude))
    # The largest value of a 64-bit integer is no f64, but the one above it is.
    too_high = whole >= float(target.max + 1) if saturate else whole == np.inf
    too_low = whole < float(target.min) if saturate else whole == -np.inf
    lowest, highest = np.array([target.min, target.max], target.carrier)
    return np.where(too_high, highest, np.where(too_low, lowest, wrapped))
