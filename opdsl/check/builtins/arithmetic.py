"""The built-in functions that compute: elementwise ones, reductions and products."""

from __future__ import annotations

import contextlib
import math
from typing import Literal

from opdsl.check.builder import Builder
from opdsl.check.builtins.registry import builtin, register
from opdsl.check.operators import operate
from opdsl.check.values import AxisSet, Value, expected, is_integer, is_scalar, leaves
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import OPERATIONS, Bitcast, Cast, Where
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Order, Reduce, SplitMatmul
from opdsl.ir.sizes import ONE, Size
from opdsl.numerics.dtypes import BOOL, F64, I64, U64, DType
from opdsl.numerics.rounding import Rounding
from opdsl.support.errors import Mistake

_COMPARING = "`maximum(a, b)` and `minimum(a, b)` compare two values or more"
_BY_MASK = (
    "`kept, count = compress(x, mask)` moves what a mask selects to the front of each row, "
    "and `where(mask, x, 0)` leaves it in place"
)


def is_own_line(x: Node, axis: Value) -> bool:
    """As in PyTorch, a scalar is a line of one element along the axis 0 or -1."""
    return not x.shape and is_integer(axis) and axis in (0, -1)


def axis_of(x: Node, axis: Value) -> int:
    if not is_integer(axis):
        raise expected("an axis number", axis, _COMPARING)
    if not -x.type.rank <= axis < x.type.rank:
        raise Mistake(f"{x.type} has no axis {axis}")
    return axis % x.type.rank


def index_of(builder: Builder, index: Value) -> Node:
    if not isinstance(index, Node):
        return builder.tensor(index, I64)
    if not index.dtype.is_integer:
        hint = _BY_MASK if index.dtype is BOOL else "write `cast(..., i64, floor)`"
        raise Mistake(f"an index is an integer, not {index.dtype}", hint)
    return index


def _identity(combine: str, dtype: DType) -> float:
    if dtype.is_float:
        return -math.inf if combine == "max" else math.inf
    return dtype.min if combine == "max" else dtype.max


def _axes(x: Node, axis: Value) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.type.rank))
    if isinstance(axis, AxisSet):
        return axis.of_rank(x.type.rank)
    return tuple(sorted({axis_of(x, item) for item in leaves(axis) if not is_own_line(x, item)}))


def _accumulator(what: str, x: Node, acc: DType | None) -> DType:
    if acc is None and x.dtype.bits < 32:
        wide = "f32" if x.dtype.is_float else "i32"
        message = f"`{what}` of {x.dtype} must name its accumulator"
        raise Mistake(message, f"write `{what}(..., acc = {wide})`")
    return acc or x.dtype


# Elementwise


def _register_elementwise(operation: str) -> None:
    def unary(builder: Builder, x: Value) -> Value:
        return operate(builder, operation, [x])

    def binary(builder: Builder, a: Value, b: Value) -> Value:
        return operate(builder, operation, [a, b])

    folds = operation in ("maximum", "minimum")
    register(operation, unary if OPERATIONS[operation].arity == 1 else binary, folds)


for _operation in filter(str.isidentifier, OPERATIONS):
    _register_elementwise(_operation)


@builtin
def where(builder: Builder, condition: Value, a: Value, b: Value) -> Node:
    return builder.apply(
        Where(), builder.tensor(condition, BOOL), *builder.tensors("where", [a, b])
    )


@builtin
def cast(
    builder: Builder,
    x: Value,
    dtype: DType,
    round: Rounding = Rounding.RINT,
    saturate: bool | None = None,
) -> Node:
    if not isinstance(x, Node):
        items = list(leaves(x))
        if not items or not all(is_scalar(item) or isinstance(item, bool | Node) for item in items):
            raise expected("a tensor, a number or a list of them", x)
        if round is Rounding.RINT and saturate is None:
            with contextlib.suppress(Mistake):
                return builder.tensor(x, dtype)
        x = builder.tensor(x, _widest_dtype(x))
    saturate = dtype.is_integer if saturate is None else saturate
    if x.dtype is dtype and not (saturate and dtype.is_float):
        return x
    return builder.apply(Cast(dtype, round, saturate), x)


def _widest_dtype(literal: Value) -> DType:
    items = list(leaves(literal))
    if tensor := next((item for item in items if isinstance(item, Node)), None):
        return tensor.dtype
    if all(isinstance(item, bool) for item in items):
        return BOOL
    if all(isinstance(item, int | Size) for item in items):
        return U64 if any(is_integer(item) and item > I64.max for item in items) else I64
    return F64


@builtin
def bitcast(builder: Builder, x: Node, dtype: DType) -> Node:
    return builder.apply(Bitcast(dtype), x)


# Reductions


def _register_reduction(combine: Literal["sum", "prod", "max", "min"]) -> None:
    def reduce(
        builder: Builder, x: Node, axes: tuple[int, ...], keepdims: bool, acc: DType
    ) -> Node:
        kept = builder.apply(Reduce(combine, axes, acc), x)
        dropped = tuple(size for at, size in enumerate(x.shape) if at not in axes)
        return kept if keepdims else builder.reshaped(kept, dropped)

    def extreme(
        builder: Builder,
        x: Value,
        axis: Value = None,
        keepdims: bool = False,
        initial: Value = None,
    ) -> Value:
        if not isinstance(x, Node):
            raise expected("a tensor", x, _COMPARING)
        if is_own_line(x, axis) and not (keepdims or builder.span.source.in_library):
            hint = f"{_COMPARING}; to reduce a scalar, write the axis as a list"
            raise Mistake(f"{x.type} has no axis {axis}", hint)
        axes = _axes(x, axis)
        found = reduce(builder, x, axes, keepdims, x.dtype)
        if builder.span.source.in_library and initial == _identity(combine, x.dtype):
            # It changes no value, and so costs a kernel no step. An empty integer axis would.
            for size in (x.shape[at] for at in axes if not x.dtype.is_float):
                builder.require_of_kernel(size, f"`{combine}` over an empty axis")
            return found
        if initial is not None:
            if x.dtype.is_float and not x.dtype.has_infinity:
                raise Mistake(f"`{combine}` of {x.dtype} takes no `initial`", "cast it first")
            return operate(builder, f"{combine}imum", [found, initial])
        for at in axes:
            builder.ordered(ONE, x.shape[at], f"`{combine}` over an empty axis")
        return found

    def accumulating(
        builder: Builder,
        x: Node,
        axis: Value = None,
        keepdims: bool = False,
        acc: DType | None = None,
    ) -> Node:
        return reduce(builder, x, _axes(x, axis), keepdims, _accumulator(combine, x, acc))

    register(combine, extreme if combine in ("max", "min") else accumulating)


for _combine in ("sum", "prod", "max", "min"):
    _register_reduction(_combine)


@builtin
def cumsum(
    builder: Builder, x: Node, axis: int, acc: DType | None = None, order: Order = Order.EXACT
) -> Node:
    if is_own_line(x, axis):
        return builder.reshaped(cumsum(builder, builder.reshaped(x, (ONE,)), 0, acc, order), ())
    return builder.apply(Cumsum(axis_of(x, axis), _accumulator("cumsum", x, acc), order), x)


@builtin
def matmul(builder: Builder, a: Node, b: Node, acc: DType | None = None) -> Node:
    return builder.apply(Matmul(_accumulator("matmul", a, acc)), a, b)


@builtin
def grouped_matmul(
    builder: Builder, a: Node, b: Node, ends: Value, acc: DType | None = None
) -> Node:
    last = index_of(builder, ends)
    kind = SplitMatmul if (a.type.rank, b.type.rank, last.type.rank) == (2, 2, 1) else GroupedMatmul
    primitive = kind(_accumulator("grouped_matmul", a, acc), builder.diagnostic(""))
    return builder.apply(primitive, a, b, last)
