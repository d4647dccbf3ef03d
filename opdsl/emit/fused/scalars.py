"""Scalars of dims and attrs, which the host works out once. The chip has no f64 to do it in."""

from __future__ import annotations

import math

import numpy as np

from opdsl.emit import cpp
from opdsl.emit.fused.elements import HostScalar
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant, Relation
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import BOOL, F32, F64, DType
from opdsl.numerics.rounding import Rounding

_SAME_NAME = "abs floor ceil trunc rint sqrt exp expm1 log log1p log2 log10 sin cos tanh erf erfc"
_FLOAT_OPERATIONS = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in "+-*/"},
    **{name: f"std::{name}({{}})" for name in _SAME_NAME.split()},
    "**": "std::pow({}, {})",
    "negative": "(- {})",
}


def is_literal(node: Node) -> bool:
    """Whether it is computed from numbers alone."""
    return all(
        isinstance(leaf.primitive, Constant)
        and not any(isinstance(value, Size) and value.dims for value in leaf.primitive.values)
        for leaf in walk([node])
        if not leaf.operands
    )


def value_of(literal: Node) -> int | float:
    value: int | float = literal.dtype.decode(interpret([literal], Bindings({}))[0]).item()
    return value


def float_literal(value: float, dtype: DType, infinity: str, nan: str) -> str:
    if math.isfinite(value):
        return repr(float(value)) if dtype is F64 else f"{np.float32(value)!s}f"
    return nan if math.isnan(value) else "-" * (value < 0) + infinity


def on_the_host(node: Node) -> HostScalar | None:
    """The node as a float, if plain C++ computes it from the dims and attrs as the spec does."""
    spelt: dict[Node, str] = {}
    nodes = walk([node])
    for each in nodes:
        text = _spell(each, [spelt[operand] for operand in each.operands])
        if text is None:
            return None
        spelt[each] = text
    attrs = sorted({each.primitive.attr for each in nodes if isinstance(each.primitive, Attribute)})
    return HostScalar(spelt[node], tuple(attrs))


def _spell(node: Node, operands: list[str]) -> str | None:
    dtype = node.dtype
    if dtype.is_float and dtype not in (F32, F64):
        return None
    match node.primitive:
        case Attribute(name):
            return f"{name}Attr"
        case Constant((Size() as size,)):
            return f"static_cast<{cpp.scalar(dtype)}>({cpp.size(size)})"
        case Constant() if dtype.is_float:
            return float_literal(value_of(node), dtype, "INFINITY", "NAN")
        case Constant() if dtype.bits < 64:
            return str(int(value_of(node)))
        case Relation(left, relation, right):
            return f"({cpp.size(left)} {relation} {cpp.size(right)})"
        case Compare(relation) if node.operands[0].dtype is not BOOL:
            return f"({operands[0]} {relation} {operands[1]})"
        case Where() if dtype.is_float:
            return "({} ? {} : {})".format(*operands)
        case Cast(round=Rounding.RINT, saturate=False) if dtype.is_float:
            return f"static_cast<{dtype.cpp}>({operands[0]})"
        case Elementwise(operation) if dtype.is_float and operation in _FLOAT_OPERATIONS:
            return _FLOAT_OPERATIONS[operation].format(*operands)
    return None
