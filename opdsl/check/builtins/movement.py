"""The built-in functions that rearrange elements."""

from __future__ import annotations

import functools

from opdsl.check.builder import Builder
from opdsl.check.builtins.arithmetic import axis_of, is_own_line
from opdsl.check.builtins.registry import Items, builtin, register
from opdsl.check.values import Value, leaves
from opdsl.ir.nodes import Node, Phrase
from opdsl.ir.primitives.elementwise import Elementwise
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
from opdsl.ir.primitives.sources import Relation
from opdsl.ir.sizes import ONE, ZERO, Shape, stretched
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Mistake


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
    order = tuple(axis_of(x, axis) for axis in axes)
    return x if order == tuple(range(x.type.rank)) else builder.apply(Transpose(order), x)


@builtin
def swapaxes(builder: Builder, x: Node, a: int, b: int) -> Node:
    if is_own_line(x, a) and is_own_line(x, b):
        return x
    a, b = axis_of(x, a), axis_of(x, b)
    axes = tuple({a: b, b: a}.get(axis, axis) for axis in range(x.type.rank))
    return transpose(builder, x, axes)


@builtin
def moveaxis(builder: Builder, x: Node, axis: int, to: int) -> Node:
    if is_own_line(x, axis) and is_own_line(x, to):
        return x
    axes = list(range(x.type.rank))
    axes.insert(axis_of(x, to), axes.pop(axis_of(x, axis)))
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
    primitive = Windows(axis_of(x, axis), *builder.shape((size, stride, dilation)))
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
    return builder.apply(Concat(axis_of(parts[0], axis)), *parts)


@builtin
def stack(builder: Builder, tensors: Items, axis: int = 0) -> Node:
    parts = _parts(builder, "stack", tensors)
    at = axis_of(builder.reshaped(parts[0], (ONE, *parts[0].shape)), axis)
    slices = (builder.reshaped(x, (*x.shape[:at], ONE, *x.shape[at:])) for x in parts)
    return concat(builder, tuple(slices), at)
