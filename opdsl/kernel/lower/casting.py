"""A spec's cast in the chip's instructions, which saturate integers and let floats overflow."""

from __future__ import annotations

import bisect
import functools
import math

import numpy as np

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.lower.graph import Graph, number_in
from opdsl.kernel.lower.values import Convert
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I16, I32, U1, Array, DType
from opdsl.numerics.rounding import Rounding

_INFINITY_CODE = 0x7F800000


def by_instructions(graph: Graph, cast: Cast | Exactly, x: Node) -> Node:
    """Raises `Unsupported` if that takes a detour."""
    dtype = cast.dtype
    if x.dtype is BOOL:
        return from_bool(graph, x, dtype)
    if isinstance(cast, Exactly):
        return graph.convert(x, dtype) if dtype.holds(x.dtype) else narrowed(graph, x, dtype)
    if dtype.holds(x.dtype) and not (cast.saturate and x.dtype.is_float):
        return graph.convert(x, dtype)
    if cast.saturate:
        return saturating(graph, x, dtype, cast.round)
    if dtype.is_integer:
        return wrapping(graph, x, dtype, cast.round)
    if not x.dtype.is_float and x.dtype.max <= dtype.max:
        return graph.convert(x, dtype, cast.round)
    return overflowing(graph, x, dtype, cast.round)


def whole(graph: Graph, x: Node, rounding: Rounding) -> Node:
    """An f32 rounded to a whole number. A result of 0 may have lost its sign."""
    if rounding is Rounding.ODD:
        below = whole(graph, x, Rounding.FLOOR)
        half = graph.apply("*", below, 0.5)
        is_even = graph.compare(whole(graph, half, Rounding.FLOOR), "==", half)
        return graph.select(is_even, whole(graph, x, Rounding.CEIL), below)
    if graph.arch.rounds_in_f32:
        return graph.add(Convert(rounding.name), F32, x)
    has_fraction = graph.compare(graph.apply("abs", x), "<", 2**23)
    return graph.select(has_fraction, graph.convert(graph.convert(x, I32, rounding), F32), x)


def saturating(graph: Graph, x: Node, dtype: DType, rounding: Rounding) -> Node:
    """The chip does so itself for a dtype without NaN."""
    if not dtype.has_nan or (x.dtype.is_integer and x.dtype.max <= dtype.max):
        return graph.convert(x, dtype, rounding)
    if x.dtype.bits >= 32 and x.dtype.is_integer and dtype.max <= I16.max:
        x = graph.convert(x, I16)  # the only way from u32 to a float
    wide = graph.convert(x, F32)  # inexact only for integers far beyond the range of f16
    clipped = graph.apply("minimum", graph.apply("maximum", wide, dtype.min), dtype.max)
    if x.dtype.has_nan:
        clipped = graph.select(graph.compare(wide, "==", wide), clipped, 0)
    return graph.convert(clipped, dtype, rounding)


def wrapping(graph: Graph, x: Node, dtype: DType, rounding: Rounding) -> Node:
    """To an integer, keeping the low bits."""
    source, modulus = x.dtype, 2.0**dtype.bits
    if source.is_integer and dtype.bits >= source.bits:
        if dtype.bits == source.bits:
            return graph.bitcast(x, dtype)
        return graph.bitcast(graph.convert(x, BY_SPELLING.get(f"i{dtype.bits}", dtype)), dtype)
    if source.is_integer and source.bits > 32:
        return wrapping(graph, graph.halves(x)[0], dtype, rounding)
    if dtype.min <= source.min and source.max <= dtype.max:
        return graph.convert(x, dtype, rounding)
    if dtype.bits > 32:
        raise graph.lacks(f"cast from {source} to {dtype} that wraps")
    if source.is_integer and source.bits == 32:
        low = graph.convert(graph.apply("&", graph.as_integer(x), int(modulus) - 1), F32)
    else:
        wide = graph.in_f32(x)
        rounded = whole(graph, wide, rounding) if source.is_float else wide
        # Each step is exact. Rounding down would not be for 32 bits, which are signed here.
        toward = Rounding.RINT if dtype.min else Rounding.FLOOR
        laps = whole(graph, graph.apply("*", rounded, 1 / modulus), toward)
        low = graph.apply("-", rounded, graph.apply("*", laps, modulus))
    if dtype.min:
        is_past = graph.compare(low, ">=", modulus / 2)
        low = graph.select(is_past, graph.apply("-", low, modulus), low)
    if source.has_infinity:
        low = graph.select(graph.compare(graph.apply("abs", wide), "==", math.inf), wide, low)
    return graph.convert(low, dtype)


def overflowing(graph: Graph, x: Node, dtype: DType, rounding: Rounding = Rounding.RINT) -> Node:
    """To a float. Where the chip has saturated an infinity or a NaN, it is put back."""
    result = graph.convert(x, dtype, rounding)
    if not is_saturated(dtype, graph.arch) or result is x or number_in(result) is not None:
        return result
    wide = graph.convert(x, F32)
    for is_kept, special in (
        (graph.compare(wide, "<", _first_overflow(1, dtype, rounding)), math.inf),
        (graph.compare(wide, ">", _first_overflow(-1, dtype, rounding)), -math.inf),
        (graph.compare(wide, "==", wide), math.nan),
    ):
        result = graph.select(is_kept, result, special)
    return result


def narrowed(graph: Graph, wide: Node, dtype: DType) -> Node:
    """As `Graph.narrowed`, for a value that may be infinite or NaN."""
    if is_saturated(dtype, graph.arch):
        return graph.standing_for(wide, overflowing(graph, wide, dtype))
    return graph.narrowed(wide, dtype)


@functools.cache
def _first_overflow(sign: int, dtype: DType, rounding: Rounding) -> float:
    """The f32 of that sign and of least magnitude that the spec's cast takes to no finite value."""

    def number(code: int) -> Array:
        return np.array([code | (sign < 0) << 31], "<u4").view("<f4")

    def overflows(code: int) -> bool:
        rounded = convert(number(code), F32, dtype, rounding, saturate=False)
        return not np.isfinite(dtype.decode(rounded)).all()

    return float(number(bisect.bisect(range(_INFINITY_CODE), False, key=overflows)).item())


def from_bool(graph: Graph, mask: Node, dtype: DType) -> Node:
    number = graph.in_f32(mask) if dtype.bits >= 32 else graph.widened(mask)
    if dtype is U1 and graph.forms[mask]:
        return graph.standing_for(number, graph.bitcast(mask, U1))
    return mask if dtype is BOOL else graph.narrowed(number, dtype)
