"""The functions that lower straight to primitives."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Literal

from opdsl.check import lists as lists  # which registers its functions
from opdsl.check.builder import Builder
from opdsl.check.builtin_registry import BUILTINS as BUILTINS
from opdsl.check.builtin_registry import Items, builtin, register
from opdsl.check.operators import operate
from opdsl.check.values import Value, expected, is_integer, is_scalar, leaves
from opdsl.ir.nodes import Node, Phrase
from opdsl.ir.primitives.elementwise import OPERATIONS, Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import (
    Argsort,
    Combine,
    Gather,
    Outside,
    Scatter,
    SearchSorted,
    Side,
)
from opdsl.ir.primitives.movement import (
    Broadcast,
    Concat,
    Expand,
    Insert,
    Pad,
    Transpose,
    View,
    Windows,
)
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Order, Reduce, SplitMatmul
from opdsl.ir.primitives.sources import Iota, RandomBits, Relation
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, stretched
from opdsl.numerics.dtypes import BOOL, F64, I64, U32, U64, DType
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


def _axis(x: Node, axis: Value) -> int:
    if not is_integer(axis):
        raise expected("an axis number", axis, _COMPARING)
    if not -x.type.rank <= axis < x.type.rank:
        raise Mistake(f"{x.type} has no axis {axis}")
    return axis % x.type.rank


def _identity(combine: str, dtype: DType) -> float:
    if dtype.is_float:
        return -math.inf if combine == "max" else math.inf
    return dtype.min if combine == "max" else dtype.max


def _axes(x: Node, axis: Value) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.type.rank))
    return tuple(sorted({_axis(x, item) for item in leaves(axis) if not is_own_line(x, item)}))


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
    return builder.apply(Cumsum(_axis(x, axis), _accumulator("cumsum", x, acc), order), x)


@builtin
def matmul(builder: Builder, a: Node, b: Node, acc: DType | None = None) -> Node:
    return builder.apply(Matmul(_accumulator("matmul", a, acc)), a, b)


@builtin
def grouped_matmul(
    builder: Builder, a: Node, b: Node, ends: Value, acc: DType | None = None
) -> Node:
    last = _index(builder, ends)
    kind = SplitMatmul if (a.type.rank, b.type.rank, last.type.rank) == (2, 2, 1) else GroupedMatmul
    primitive = kind(_accumulator("grouped_matmul", a, acc), builder.diagnostic(""))
    return builder.apply(primitive, a, b, last)


# Movement


@builtin
def reshape(builder: Builder, x: Node, shape: Items) -> Node:
    known = builder.shape(tuple(size for size in shape if size != -1))
    if len(shape) - len(known) > 1:
        raise Mistake("only one size can be -1")
    if len(known) < len(shape):
        at, others = shape.index(-1), builder.count(known)
        builder.ordered(ONE, others, "cannot infer -1 beside a size of 0")
        known = (*known[:at], builder.count(x.shape) // others, *known[at:])
    return builder.reshaped(x, known)


@builtin
def transpose(builder: Builder, x: Node, axes: Items) -> Node:
    order = tuple(_axis(x, axis) for axis in axes)
    return x if order == tuple(range(x.type.rank)) else builder.apply(Transpose(order), x)


@builtin
def swapaxes(builder: Builder, x: Node, a: int, b: int) -> Node:
    if is_own_line(x, a) and is_own_line(x, b):
        return x
    a, b = _axis(x, a), _axis(x, b)
    axes = tuple({a: b, b: a}.get(axis, axis) for axis in range(x.type.rank))
    return transpose(builder, x, axes)


@builtin
def moveaxis(builder: Builder, x: Node, axis: int, to: int) -> Node:
    if is_own_line(x, axis) and is_own_line(x, to):
        return x
    axes = list(range(x.type.rank))
    axes.insert(_axis(x, to), axes.pop(_axis(x, axis)))
    return transpose(builder, x, tuple(axes))


@builtin
def view(builder: Builder, x: Node, dtype: DType) -> Node:
    rows = builder.reshaped(x, x.shape or (ONE,))
    return rows if dtype is x.dtype else builder.apply(View(dtype), rows)


@builtin
def broadcast(builder: Builder, x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else builder.apply(Broadcast(shape), x)


@builtin
def expand(builder: Builder, x: Node, shape: Shape) -> Node:
    return _expanded(
        builder, x, shape, ("cannot expand ", *_phrase(x.shape), " to ", *_phrase(shape))
    )


def broadcast_together(builder: Builder, a: Value, b: Value = None) -> Items:
    tensors = builder.tensors("broadcast_together", [x for x in leaves((a, b)) if x is not None])
    rank = max(x.type.rank for x in tensors)
    columns = zip(*((ONE,) * (rank - x.type.rank) + x.shape for x in tensors), strict=True)
    shape = tuple(functools.reduce(stretched, dict.fromkeys(sizes)) for sizes in columns)
    shapes = dict.fromkeys(x.shape for x in tensors)
    _, *listed = (part for each in shapes for part in (" and ", *_phrase(each)))
    message = ("the shapes ", *listed, " do not broadcast together")
    return tuple(_expanded(builder, x, shape, message) for x in tensors)


register("broadcast_together", broadcast_together, folds=True)


def _expanded(builder: Builder, x: Node, shape: Shape, message: Phrase) -> Node:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    doubtful = [(size, wanted) for size, wanted in pairs if size not in (ONE, wanted)]
    if x.type.rank > len(shape) or any(None not in (a.constant, b.constant) for a, b in doubtful):
        raise Mistake("".join(map(str, message)))
    for size, wanted in doubtful:
        fits = (builder.apply(Relation(size, "==", each)) for each in (ONE, wanted))
        builder.require(builder.apply(Elementwise("|"), *fits), message)
    return builder.apply(Expand(shape), x) if doubtful else broadcast(builder, x, shape)


def _phrase(shape: Shape) -> Phrase:
    return ("[", *[part for size in shape for part in (", ", size)][1:], "]")


@builtin
def windows(
    builder: Builder, x: Node, axis: int, size: Value, stride: Value = 1, dilation: Value = 1
) -> Node:
    primitive = Windows(_axis(x, axis), *builder.shape((size, stride, dilation)))
    builder.ordered(ONE, primitive.stride, "a stride is 1 or more")
    reach, length = primitive.reach, x.shape[primitive.axis]
    message = ("a window that spans ", reach, " does not fit in ", length)
    if reach.is_at_least(length + 1):
        raise Mistake("".join(map(str, message)))
    if not length.is_at_least(reach):
        builder.require(builder.apply(Relation(reach, "<=", length)), message)
    return builder.apply(primitive, x)


@builtin
def padded(builder: Builder, x: Node, shape: Shape) -> Node:
    shape = x.shape[: max(0, x.type.rank - len(shape))] + shape
    return x if shape == x.shape else builder.apply(Pad(shape), x)


@builtin
def insert(builder: Builder, x: Node, into: Node, at: Items = ()) -> Node:
    start = (ZERO,) * (x.type.rank - len(at)) + tuple(map(builder.size, at))
    return builder.apply(Insert(start), x, into)


def _parts(builder: Builder, what: str, tensors: Items) -> list[Node]:
    if not tensors:
        raise Mistake(f"`{what}` has nothing to join")
    return builder.tensors(what, tensors)


@builtin
def concat(builder: Builder, tensors: Items, axis: int = 0) -> Node:
    parts = _parts(builder, "concat", tensors)
    return builder.apply(Concat(_axis(parts[0], axis)), *parts)


@builtin
def stack(builder: Builder, tensors: Items, axis: int = 0) -> Node:
    parts = _parts(builder, "stack", tensors)
    at = _axis(builder.reshaped(parts[0], (ONE, *parts[0].shape)), axis)
    slices = (builder.reshaped(x, (*x.shape[:at], ONE, *x.shape[at:])) for x in parts)
    return concat(builder, tuple(slices), at)


# Indexing


def _index(builder: Builder, index: Value) -> Node:
    if not isinstance(index, Node):
        return builder.tensor(index, I64)
    if not index.dtype.is_integer:
        hint = _BY_MASK if index.dtype is BOOL else "write `cast(..., i64, floor)`"
        raise Mistake(f"an index is an integer, not {index.dtype}", hint)
    return index


@builtin
def take_along(
    builder: Builder,
    x: Node,
    index: Value,
    axis: int,
    outside: Outside = Outside.ERROR,
    fill: Value = None,
) -> Node:
    index = _index(builder, index)
    if is_own_line(x, axis) and not index.shape:
        return take(builder, builder.reshaped(x, (ONE,)), index, 0, outside, fill)
    axis = _axis(x, axis)
    taken = builder.apply(Gather(axis, builder.diagnostic(""), outside), x, index)
    if fill is None:
        return taken
    if outside is not Outside.SKIP:
        raise Mistake("`fill` stands for an index that is skipped", "write `outside = skip`")
    wide = cast(builder, index, I64)
    bounds = ((">=", 0), ("<", x.shape[axis]))
    tests = (builder.apply(Compare(how), wide, builder.tensor(end, I64)) for how, end in bounds)
    return where(builder, builder.apply(Elementwise("&"), *tests), taken, fill)


@builtin
def take(
    builder: Builder,
    x: Node,
    index: Value,
    axis: int = 0,
    outside: Outside = Outside.ERROR,
    fill: Value = None,
) -> Node:
    """A `take_along` on the index's last axis, with everything else broadcast."""
    axis = _axis(x, axis)
    index = _index(builder, index)
    before, after, listed = x.shape[:axis], x.shape[axis + 1 :], index.shape or (ONE,)
    spare = (ONE,) * (len(listed) - 1)
    table = builder.reshaped(x, (*before, *spare, *x.shape[axis:]))
    places = builder.reshaped(index, (ONE,) * len(before) + listed + (ONE,) * len(after))
    taken = take_along(builder, table, places, axis + len(spare), outside, fill)
    return builder.reshaped(taken, before + index.shape + after)


@builtin
def scatter(
    builder: Builder,
    values: Value,
    into: Node,
    index: Value,
    axis: int = 0,
    combine: Combine = Combine.LAST,
    outside: Outside = Outside.ERROR,
) -> Node:
    index = _index(builder, index)
    if is_own_line(into, axis) and not index.shape:
        line, place = (builder.reshaped(each, (ONE,)) for each in (into, index))
        return builder.reshaped(scatter(builder, values, line, place, 0, combine, outside), ())
    put = builder.tensor(values, into.dtype)
    put = builder.reshaped(put, (ONE,) * (into.type.rank - put.type.rank) + put.shape)
    primitive = Scatter(_axis(into, axis), builder.diagnostic(""), outside, combine)
    return builder.apply(primitive, into, index, put)


@builtin
def argsort(builder: Builder, x: Node, axis: int = -1, descending: bool = False) -> Node:
    if is_own_line(x, axis):
        return builder.tensor(0, I64)
    return builder.apply(Argsort(_axis(x, axis), descending), x)


@builtin
def searchsorted(builder: Builder, sorted: Value, values: Value, side: Side = Side.LEFT) -> Node:
    return builder.apply(SearchSorted(side), *builder.tensors("searchsorted", [sorted, values]))


# Sources


@builtin
def full(builder: Builder, shape: Shape, value: Value, dtype: DType) -> Node:
    return broadcast(builder, builder.tensor(value, dtype), shape)


@builtin
def arange(builder: Builder, count: Value, dtype: DType = I64) -> Value:
    (size,) = builder.shape((count,))
    return cast(builder, builder.apply(Iota(size)), dtype)


@builtin
def random_bits(builder: Builder, like: Node, word: DType | None = None) -> Node:
    if builder.drawing is None:
        raise Mistake(
            "random values can be drawn only for an input or a `draw`",
            "write `input x: f32[N] ~ uniform(-1, 1)`",
        )
    word = word or (U64 if like.dtype.bits == 64 else U32)
    if word.kind != "unsigned" or word.bits < 8:
        raise Mistake(f"a random word is u8, u16, u32 or u64, not {word}")
    builder.drawing.draws += 1
    draw = builder.drawing.draws - 1
    return builder.apply(RandomBits(builder.drawing.tensor, draw, like.type, word))


@builtin
def redraw(builder: Builder, like: Node) -> Node:
    if builder.drawing is None:
        raise Mistake("only an input has a distribution to draw from again")
    if builder.drawing.is_in_distribution:
        raise Mistake("a distribution cannot draw from itself", "`redraw` goes in an `as` clause")
    return builder.drawing.distribution(like.type)
