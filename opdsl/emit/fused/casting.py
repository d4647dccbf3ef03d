"""A spec's cast in the chip's instructions, which saturate whatever the spec says."""

from __future__ import annotations

import math

import numpy as np

from opdsl.emit.fused.elements import Convert
from opdsl.emit.fused.graph import Graph
from opdsl.ir.nodes import Node
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, I32, DType
from opdsl.numerics.rounding import Rounding


def whole(graph: Graph, x: Node, rounding: Rounding) -> Node:
    """An f32 rounded to a whole number."""
    if graph.arch.rounds_in_f32 and rounding is not Rounding.ODD:
        return graph.add(Convert(rounding.name), F32, x)
    has_fraction = graph.compare(graph.apply("abs", x), "<", 2**23)
    return graph.select(has_fraction, graph.convert(graph.convert(x, I32, rounding), F32), x)


def saturating(graph: Graph, x: Node, dtype: DType, rounding: Rounding) -> Node:
    """The chip does so by itself for integers. For floats that depends on a control register."""
    if dtype.is_integer or not x.dtype.is_float:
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
    """To f16 or bf16, with the infinities and NaN that the chip's cast may have saturated."""
    result = graph.convert(x, dtype, rounding)
    wide = graph.convert(x, F32)  # inexact only for integers far beyond the range of f16
    halfway = dtype.max + 2.0 ** (dtype.max_exponent - dtype.mantissa_bits - 1)
    just_past = float(np.nextafter(np.float32(dtype.max), np.float32(math.inf)))
    up, down = {
        Rounding.RINT: (halfway, halfway),
        Rounding.ROUND: (halfway, halfway),
        Rounding.CEIL: (just_past, math.inf),
        Rounding.FLOOR: (math.inf, just_past),
    }.get(rounding, (math.inf, math.inf))
    result = graph.select(graph.compare(wide, ">=", up), math.inf, result)
    result = graph.select(graph.compare(wide, "<=", -down), -math.inf, result)
    return graph.select(graph.compare(wide, "==", wide), result, math.nan)


def from_bool(graph: Graph, mask: Node, dtype: DType) -> Node:
    number = graph.in_f32(mask) if dtype.bits >= 32 else graph.widened(mask)
    return mask if dtype is BOOL else graph.narrowed(number, dtype)
