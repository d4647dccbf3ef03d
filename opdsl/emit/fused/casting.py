"""A spec's cast in the chip's instructions, which saturate whatever the spec says."""

from __future__ import annotations

import bisect
import math

import numpy as np

from opdsl.emit.fused.elements import Convert
from opdsl.emit.fused.graph import Graph
from opdsl.ir.nodes import Node
from opdsl.numerics.casts import convert, narrow
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I32, U8, Array, DType
from opdsl.numerics.rounding import Rounding

_INFINITY_CODE = 0x7F800000


def whole(graph: Graph, x: Node, rounding: Rounding) -> Node:
    """An f32 rounded to a whole number."""
    if graph.arch.rounds_in_f32 and rounding is not Rounding.ODD:
        return graph.add(Convert(rounding.name), F32, x)
    has_fraction = graph.compare(graph.apply("abs", x), "<", 2**23)
    return graph.select(has_fraction, graph.convert(graph.convert(x, I32, rounding), F32), x)


def saturating(graph: Graph, x: Node, dtype: DType, rounding: Rounding) -> Node:
    """The chip always does so for a dtype without NaN. For the rest a control register decides."""
    if not dtype.has_nan or not x.dtype.is_float:
        return graph.convert(x, dtype, rounding)
    wide = graph.in_f32(x)
    clipped = graph.apply("minimum", graph.apply("maximum", wide, dtype.min), dtype.max)
    return graph.convert(graph.select(graph.compare(wide, "==", wide), clipped, 0), dtype, rounding)


def wrapping(graph: Graph, x: Node, dtype: DType, rounding: Rounding) -> Node:
    """To an integer, keeping the low bits."""
    source, modulus = x.dtype, 2.0**dtype.bits
    if source.is_integer and dtype.bits >= source.bits:
        signed = BY_SPELLING[f"i{dtype.bits}"]
        return graph.bitcast(graph.convert(x, signed) if dtype.bits > source.bits else x, dtype)
    if source.is_integer and source.bits > 32:
        raise graph.lacks(f"cast from {source} to {dtype} that wraps; let it saturate")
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


def overflowing(graph: Graph, x: Node, dtype: DType, rounding: Rounding) -> Node:
    """To a narrow float, with the infinities and NaN that the chip's cast may have saturated."""
    wide = graph.convert(x, F32)  # inexact only for integers far beyond the range of f16
    result = graph.convert(x, dtype, rounding)
    is_byte = dtype.bits == 8  # which `Select` takes only as a number
    codes = graph.widened(graph.bitcast(result, U8)) if is_byte else graph.as_integer(result)
    for special, test in (
        (math.inf, graph.compare(wide, ">=", _first_overflow(1, dtype, rounding))),
        (-math.inf, graph.compare(wide, "<=", _first_overflow(-1, dtype, rounding))),
        (math.nan, graph.compare(wide, "!=", wide)),
    ):
        code = narrow(np.array([special]), dtype).view("u1" if is_byte else "<i2").item()
        codes = graph.select(test, code, codes)
    return graph.bitcast(graph.convert(codes, U8) if is_byte else codes, dtype)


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
    return mask if dtype is BOOL else graph.narrowed(number, dtype)
