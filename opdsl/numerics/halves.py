"""To and from the 16-bit floats in vector steps. NumPy converts f16 an element at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from opdsl.numerics.copies import row_major
from opdsl.numerics.dtypes import BF16, F16, Array, DType

_FEWEST = 1 << 12  # fewer do not repay the steps
_CHUNK = 1 << 17  # so that the steps' arrays stay in the cache


def widened(held: Array, dtype: DType, wide: DTypeLike) -> Array:
    """The numbers that `held` stands for, in a type that holds them, and in row-major order."""
    if held.size < _FEWEST or dtype not in (F16, BF16):
        return np.asarray(dtype.decode(held), wide, order="C")
    return _in_chunks(_from_bf16 if dtype is BF16 else _from_f16, held, wide)


def looked_up(table: Array, held: Array) -> Array:
    """`table` at the bits of each element."""

    def take(codes: Array, out: Array) -> None:
        table.take(codes, out=out, mode="wrap")  # the mode with no checks

    return _in_chunks(take, held.view(f"<u{held.itemsize}"), table.dtype)


def to_f16(numbers: Array) -> Array:
    """Floats, rounded to nearest even. A NaN gives any bits."""
    if numbers.size < _FEWEST or numbers.dtype != np.float32:
        return numbers.astype(np.float16, copy=False)
    return _in_chunks(_to_f16, numbers, np.uint16).view(np.float16)


def to_bf16(bits: Array) -> Array:
    """The bits of f32s, rounded to nearest even. A NaN gives any bits."""
    return _in_chunks(_to_bf16, bits, np.uint16)


def _in_chunks(convert: Callable[[Array, Array], None], x: Array, to: DTypeLike) -> Array:
    result = np.empty(x.shape, to)
    source, target = row_major(x).ravel(), result.reshape(-1)
    for at in range(0, source.size, _CHUNK):
        convert(source[at : at + _CHUNK], target[at : at + _CHUNK])
    return result


@functools.cache
def _f16_values(wide: np.dtype[np.generic]) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(wide)


def _from_bf16(codes: Array, out: Array) -> None:
    bits = out.view(np.uint32) if out.itemsize == 4 else np.empty(out.size, np.uint32)
    bits[:] = codes
    bits <<= 16
    if out.itemsize > 4:
        out[:] = bits.view(np.float32)


def _from_f16(numbers: Array, out: Array) -> None:
    """With the fields moved to where an f32 has them, each finite number is 2^-112 of its value."""
    signed, unsigned = numbers.view(np.int16), numbers.view(np.uint16)
    if np.maximum.reduce(signed) >= 0x7C00 or np.maximum.reduce(unsigned) >= 0xFC00:
        _f16_values(out.dtype).take(unsigned, out=out, mode="wrap")
        return
    bits = out.view(np.int32) if out.itemsize == 4 else np.empty(out.size, np.int32)
    bits[:] = signed
    bits <<= 13
    bits &= ~0x70000000  # the copies of the sign
    scaled = bits.view(np.float32)
    scaled *= np.float32(2**112)
    if out.itemsize > 4:
        out[:] = scaled


def _to_bf16(bits: Array, out: Array) -> None:
    rounded = bits >> 16
    rounded &= 1
    rounded += bits
    rounded += 0x7FFF
    rounded >>= 16
    out[:] = rounded


def _to_f16(numbers: Array, out: Array) -> None:
    """Adds to each magnitude an f32 whose last place is the f16's, which rounds it.

    The addend's low bits hold the f16's exponent, so those of the sum are its code.
    """
    has_signs = np.minimum.reduce(numbers.view(np.int32)) < 0
    magnitude = np.abs(numbers) if has_signs else numbers
    if not np.maximum.reduce(magnitude) <= 2**16:
        magnitude = magnitude.clip(np.float32(0), np.float32(2**16))  # quicker than `minimum`
    addend = magnitude.clip(np.float32(2**-14), np.float32(2**16)).view(np.uint32)
    addend >>= 23
    addend *= 2**23 + 2**10
    addend += 13 * 2**23 - 113 * 2**10
    total = addend.view(np.float32)
    total += magnitude
    out[:] = addend
    if has_signs:
        sign = np.signbit(numbers).view(np.uint8).astype(np.uint16)
        sign <<= 15
        out |= sign
