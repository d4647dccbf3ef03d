"""Casts that no chain of the chip's instructions rounds once, by way of those that one does."""

from __future__ import annotations

import math

from opdsl.ir.primitives.elementwise import Cast
from opdsl.kernel.lower.terms import (
    Term,
    constant,
    joined,
    maximum,
    minimum,
    power_of_two,
    where,
    with_sign,
)
from opdsl.kernel.target.conversions import usual_rounding
from opdsl.numerics.dtypes import BF16, F4E1M2, F4E2M1, F8E8M0, F32, F64, HIF8, I32, U8, U32, DType
from opdsl.numerics.rounding import Rounding


def detour(x: Term, cast: Cast) -> Term | None:
    source, dtype, rounding, saturate = x.dtype, cast.dtype, cast.round, cast.saturate
    if F64 in (source, dtype):
        return None
    if source.is_integer and dtype.is_integer:
        return _between_integers(x, dtype, saturate)
    if dtype is F32:
        return _from_integer(x, rounding) if source.is_integer else None
    # With bits to spare, rounding to odd leaves a second rounding right.
    door = BF16 if dtype in (F4E2M1, F4E1M2) and rounding is Rounding.RINT else F32
    if source is not door:
        return x.to(door, Rounding.ODD).cast(dtype, rounding, saturate)
    if dtype is F8E8M0:
        return _to_exponent(x, rounding, saturate)
    if dtype.is_integer and (dtype.bits == 64 or dtype is U32):
        return _to_wide_integer(x.whole(rounding), dtype, saturate)
    if rounding is usual_rounding(dtype):
        return None
    held = x.whole(rounding) if dtype.is_integer else _rounded(x, dtype, rounding)
    return held.cast(dtype, usual_rounding(dtype), saturate)


def _between_integers(x: Term, dtype: DType, saturate: bool) -> Term | None:
    source = x.dtype
    if saturate and not dtype.holds(source):
        x = maximum(x, dtype.min) if dtype.min > source.min else x
        return (minimum(x, dtype.max) if dtype.max < source.max else x).wrapped(dtype)
    if source.bits < 32:
        return x.to(F32).to(I32).wrapped(dtype)
    if dtype.bits == 64:
        return joined(x, x >> 31 if source is I32 else constant(0, I32), dtype)
    return None


def _from_integer(x: Term, rounding: Rounding) -> Term | None:
    if x.dtype.bits < 32:
        return None
    if x.dtype.min == 0:
        # One beyond the signed range is halved first. Its last bit stays, to break a tie.
        doubled = (x >> 1 | x & 1).signed.to(F32, rounding) * 2
        return where(x.signed < 0, doubled, x.signed.to(F32, rounding))
    if rounding is not Rounding.ODD:
        return None
    below = x.to(F32, Rounding.FLOOR)
    return where(below.signed & 1 != 0, below, x.to(F32, Rounding.CEIL))


def _to_wide_integer(whole: Term, dtype: DType, saturate: bool) -> Term:
    low = whole.wrapped(I32)
    high = (whole * 2.0**-32).whole(Rounding.FLOOR).wrapped(I32)
    bits = low.unsigned if dtype is U32 else joined(low, high, dtype)
    bottom, top = (dtype.min, dtype.max + 1) if saturate else (-math.inf, math.inf)
    return where(whole >= float(top), dtype.max, where(whole <= float(bottom), dtype.min, bits))


def _rounded(x: Term, dtype: DType, rounding: Rounding) -> Term:
    """To the values of a narrower float, or past its largest, and still as an f32."""
    if dtype is BF16:  # a chip that has it lacks only `odd`
        return ((x.signed | (x.signed & 0xFFFF) + 0xFFFF) & ~0xFFFF).bitcast(F32)
    exponent = minimum((abs(x).signed >> 23) - 127, 126)
    mantissa_bits, skipped = constant(dtype.mantissa_bits, I32), constant(0, F32)
    if dtype is HIF8:
        for is_beyond in (abs(exponent) > 3, abs(exponent) > 7, exponent < -15):
            mantissa_bits = where(is_beyond, mantissa_bits - 1, mantissa_bits)
        # Without a mantissa, it is the exponent that makes a code even.
        is_even = (abs(exponent + 19) <= 2) & (exponent & 1 != 0)
        skipped = where(is_even, with_sign(constant(1, F32), x), 0)
    least = math.log2(dtype.table.ladder[1]) if dtype.table else -24
    place = maximum(exponent - mantissa_bits, int(least))
    steps = (x * power_of_two(-place) - skipped).whole(rounding) + skipped
    size = abs(steps) * power_of_two(place)
    stops = {Rounding.FLOOR: x > 0, Rounding.CEIL: x < 0, Rounding.TRUNC: x == x}
    stops[Rounding.ODD] = stops[Rounding.TRUNC]
    if rounding in stops:
        size = where(stops[rounding] & (abs(x) < math.inf), minimum(size, dtype.max), size)
    return with_sign(size, x)


def _to_exponent(x: Term, rounding: Rounding, saturate: bool) -> Term:
    """Its least value is the largest subnormal power, whose binade is stretched to match."""
    code = minimum(abs(x).signed, 0xFF << 23)
    code = where(code < 1 << 23, maximum(code * 2 - (1 << 23), 0), code)
    lifts = {Rounding.RINT: 1 << 22, Rounding.ROUND: 1 << 22, Rounding.CEIL: (1 << 23) - 1}
    field = code + lifts.get(rounding, 0) >> 23
    field = where(x == x, minimum(field, 0xFE), field) if saturate else field
    return field.exactly(U8).bitcast(F8E8M0)
