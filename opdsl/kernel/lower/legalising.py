"""Rewrites each pointwise step in the dtypes and operations that the chip has, or refuses it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.kernel.errors import Unsupported
from opdsl.kernel.loops.nest import Exactly
from opdsl.kernel.lower import casting
from opdsl.kernel.lower.graph import NATIVE, Graph, is_infinity_or_nan, number_in, suits_scalar_unit
from opdsl.kernel.lower.recipes import RECIPES
from opdsl.kernel.target.operations import ARITHMETIC, BITWISE, MATH_LIBRARY, SHIFTS
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.dtypes import BOOL, F16, F32, I16, I32, I64, U8, U16, U32, U64, DType
from opdsl.numerics.rounding import Rounding

_EXACT = ("maximum", "minimum", "abs", "negative", "floor", "ceil", "trunc", "rint")
_SIGN_BLIND = ("+", "-", "*", "negative", "<<", "^", *BITWISE)


def legal(graph: Graph, primitive: Primitive, dtype: DType, operands: Sequence[Node]) -> Node:
    """What the vector unit cannot do goes to the scalar unit, if that can."""
    is_scalar = suits_scalar_unit(primitive, dtype, operands)
    if (
        is_scalar
        and not isinstance(primitive, Bitcast)
        and not any(graph.forms[x] for x in operands)
    ):
        return graph.add(primitive, dtype, *operands)
    try:
        return _on_vector_unit(graph, primitive, dtype, operands)
    except Unsupported:
        if not is_scalar or BOOL in (operand.dtype for operand in operands):
            raise
    return graph.on_scalar_unit(primitive, dtype, *operands)


def applied(graph: Graph, operation: str, *operands: Node) -> Node:
    return legal(graph, Elementwise(operation), operands[0].dtype, operands)


def compared(graph: Graph, a: Node, relation: str, b: Node) -> Node:
    return legal(graph, Compare(relation), BOOL, (a, b))


def chosen(graph: Graph, mask: Node, a: Node, b: Node) -> Node:
    return legal(graph, Where(), a.dtype, (mask, a, b))


def _on_vector_unit(
    graph: Graph, primitive: Primitive, dtype: DType, operands: Sequence[Node]
) -> Node:
    x = operands[0]
    match primitive:
        case Cast():
            return _cast(graph, primitive, x)
        case Exactly():
            return (
                graph.convert(x, dtype)
                if dtype.holds(x.dtype)
                else casting.narrowed(graph, x, dtype)
            )
        case Compare(relation):
            return _compare(graph, x, relation, operands[1])
        case Where():
            return _where(graph, *operands)
        case Elementwise(operation):
            return _elementwise(graph, operation, operands)
    return graph.bitcast(casting.from_bool(graph, x, U8) if x.dtype is BOOL else x, dtype)


def _cast(graph: Graph, cast: Cast, x: Node) -> Node:
    dtype = cast.dtype
    if x.dtype is BOOL:
        return casting.from_bool(graph, x, dtype)
    if dtype is BOOL:
        return compared(graph, x, "!=", graph.constant(0, x.dtype))
    if x.dtype is U64 and dtype is F32 and cast.round is Rounding.RINT:
        return _from_u64(graph, x)
    if dtype.holds(x.dtype) and not (cast.saturate and x.dtype.is_float):
        return graph.convert(x, dtype)
    if cast.saturate:
        return casting.saturating(graph, x, dtype, cast.round)
    if dtype.is_integer:
        return casting.wrapping(graph, x, dtype, cast.round)
    if not x.dtype.is_float and x.dtype.max <= dtype.max:
        return graph.convert(x, dtype, cast.round)
    return casting.overflowing(graph, x, dtype, cast.round)


def _from_u64(graph: Graph, x: Node) -> Node:
    """One that is no i64 is halved first. Its last bit stays, to break a tie."""
    one, signed = graph.constant(1, U64), graph.bitcast(x, I64)
    half = applied(graph, "|", applied(graph, ">>", x, one), applied(graph, "&", x, one))
    doubled = applied(
        graph, "*", graph.convert(graph.bitcast(half, I64), F32), graph.constant(2, F32)
    )
    plain = graph.convert(signed, F32)
    return chosen(graph, compared(graph, plain, "<", graph.constant(0, F32)), doubled, plain)


def _compare(graph: Graph, a: Node, relation: str, b: Node) -> Node:
    dtype, is_equality = a.dtype, relation in ("==", "!=")
    if dtype is I32 or (is_equality and dtype in (U32, I16, U16)):
        # Only floats compare. A difference is 0 as a float just if it is 0 as an integer.
        a, b = graph.as_integer(a), graph.as_integer(b)
        if not is_equality:
            extreme = graph.apply("minimum" if "<" in relation else "maximum", a, b)
            is_strict = relation in ("<", ">")
            a, relation, b = (extreme, "!=", b) if is_strict else (extreme, "==", a)
        difference = a if number_in(b) == 0 else graph.apply("-", a, b)
        gap = graph.convert(difference, F32 if a.dtype is I32 else F16)
        return graph.is_nonzero(gap) if relation == "!=" else graph.compare(gap, "==", 0)
    if not F32.holds(dtype):
        raise graph.lacks(f"comparison of {dtype}")
    if F16.holds(dtype) and not any(is_infinity_or_nan(x) or graph.was_narrowed(x) for x in (a, b)):
        return graph.compare(graph.widened(a), relation, graph.widened(b))
    return graph.compare(graph.in_f32(a), relation, graph.in_f32(b))


def _where(graph: Graph, mask: Node, a: Node, b: Node) -> Node:
    dtype = a.dtype
    if dtype is BOOL:
        return graph.apply("|", graph.apply("&", mask, a), graph.apply("&", graph.invert(mask), b))
    if dtype.bits in (16, 32):
        return graph.select(mask, a, b)
    if dtype.bits == 64:
        return graph.joined(
            (graph.select(mask, *pair) for pair in zip(*map(graph.halves, (a, b)), strict=True)),
            dtype,
        )
    if dtype.is_float and dtype.bits == 8:
        return graph.bitcast(_where(graph, mask, graph.bitcast(a, U8), graph.bitcast(b, U8)), dtype)
    return casting.narrowed(graph, graph.select(mask, graph.in_f32(a), graph.in_f32(b)), dtype)


def _elementwise(graph: Graph, operation: str, operands: Sequence[Node]) -> Node:
    dtype = operands[0].dtype
    divisor = number_in(operands[1]) if operation in ("//", "%") and dtype.is_integer else None
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        if operation == "%":
            return _elementwise(graph, "&", [operands[0], graph.constant(divisor - 1, dtype)])
        if graph.arch.has_shifts:
            places = graph.constant(divisor.bit_length() - 1, dtype)
            return _elementwise(graph, ">>", [operands[0], places])
    if dtype.is_integer and dtype.bits <= 8 and operation in (*BITWISE, *SHIFTS, "^"):
        words = [graph.convert(graph.in_f32(x), I32) for x in operands]
        if (word := _native(graph, operation, words)) is not None:
            return casting.wrapping(graph, word, dtype, Rounding.RINT)
    if dtype in (U16, U32) and operation in _SIGN_BLIND:
        signed = [graph.as_integer(x) for x in operands]
        return graph.bitcast(_elementwise(graph, operation, signed), dtype)
    if (native := _native(graph, operation, operands)) is not None:
        return native
    is_small = dtype is not F32 and F32.holds(dtype)
    is_known = operation in (*ARITHMETIC, *RECIPES, *MATH_LIBRARY, "negative")
    if not (is_small and is_known) or (dtype.is_integer and (dtype.bits > 8 or operation == "**")):
        raise graph.lacks(f"`{operation}` of {dtype}")
    wide = _elementwise(graph, operation, [graph.in_f32(x) for x in operands])
    if operation in ("maximum", "minimum") or (dtype.is_float and operation in _EXACT):
        return casting.narrowed(graph, wide, dtype)
    if dtype.is_float:
        return casting.overflowing(graph, wide, dtype)
    return casting.wrapping(graph, graph.narrowed(wide, I32), dtype, Rounding.RINT)


def _native(graph: Graph, operation: str, operands: Sequence[Node]) -> Node | None:
    """The operation in its own dtype, if the chip has it."""
    (a, *rest), dtype = operands, operands[0].dtype
    number = number_in(rest[0]) if rest else None
    if dtype is F16 and (is_saturated(F16, graph.arch) or any(map(is_infinity_or_nan, operands))):
        return None
    if dtype in (BOOL, I16, I32):
        if operation == "^":
            both = graph.invert(graph.apply("&", *operands))
            return graph.apply("&", graph.apply("|", *operands), both)
        if operation in BITWISE:
            return graph.invert(a) if operation == "invert" else graph.apply(operation, *operands)
    if operation in SHIFTS and dtype in (I16, I32, U16, U32) and graph.arch.has_shifts:
        is_constant = number is not None and 0 <= number < dtype.bits
        return graph.apply(operation, *operands) if is_constant else None
    if dtype not in NATIVE:
        return None
    if operation == "negative":
        return graph.apply("*", a, -1)
    if operation == "abs" and dtype.is_integer:
        return graph.apply("maximum", a, graph.apply("*", a, -1))
    if operation == "/" and number and _is_power_of_two(number, dtype):
        return graph.apply("*", a, 1 / number)
    if operation == "/" and dtype is F16 and "Div" in graph.arch.algorithms:
        return None  # only the algorithm for f32 rounds correctly
    if dtype is F32 and operation in RECIPES:
        return RECIPES[operation](graph, *operands)
    has_call = dtype is F32 and operation in MATH_LIBRARY and graph.arch.has_math_library
    if has_call or (operation in ARITHMETIC and dtype in ARITHMETIC[operation].dtypes):
        return graph.apply(operation, *operands)
    return None


def _is_power_of_two(number: float, dtype: DType) -> bool:
    """And one whose reciprocal is exact."""
    fraction, exponent = math.frexp(abs(number))
    return fraction == 0.5 and abs(exponent) < dtype.max_exponent
