"""The built-in functions that take or give indices."""

from __future__ import annotations

from opdsl.check.builder import Builder
from opdsl.check.builtins.arithmetic import axis_of, cast, index_of, is_own_line, where
from opdsl.check.builtins.registry import builtin
from opdsl.check.builtins.sources import arange
from opdsl.check.values import Value
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Compare, Elementwise
from opdsl.ir.primitives.indexing import (
    Argsort,
    Combine,
    Gather,
    GroupOfRows,
    Outside,
    Scatter,
    SearchSorted,
    Side,
)
from opdsl.ir.sizes import ONE
from opdsl.numerics.dtypes import I64
from opdsl.support.errors import Mistake


@builtin
def take_along(
    builder: Builder,
    x: Node,
    index: Value,
    axis: int,
    outside: Outside = Outside.ERROR,
    fill: Value = None,
) -> Node:
    index = index_of(builder, index)
    if is_own_line(x, axis) and not index.shape:
        return take(builder, builder.reshaped(x, (ONE,)), index, 0, outside, fill)
    axis = axis_of(x, axis)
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
    axis = axis_of(x, axis)
    index = index_of(builder, index)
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
    index = index_of(builder, index)
    if is_own_line(into, axis) and not index.shape:
        line, place = (builder.reshaped(each, (ONE,)) for each in (into, index))
        return builder.reshaped(scatter(builder, values, line, place, 0, combine, outside), ())
    put = builder.tensor(values, into.dtype)
    put = builder.reshaped(put, (ONE,) * (into.type.rank - put.type.rank) + put.shape)
    primitive = Scatter(axis_of(into, axis), builder.diagnostic(""), outside, combine)
    return builder.apply(primitive, into, index, put)


@builtin
def argsort(builder: Builder, x: Node, axis: int = -1, descending: bool = False) -> Node:
    if is_own_line(x, axis):
        return builder.tensor(0, I64)
    return builder.apply(Argsort(axis_of(x, axis), descending), x)


@builtin
def searchsorted(builder: Builder, sorted: Value, values: Value, side: Side = Side.LEFT) -> Node:
    return builder.apply(SearchSorted(side), *builder.tensors("searchsorted", [sorted, values]))


@builtin
def group_of_rows(builder: Builder, ends: Value, rows: Value) -> Node:
    last = index_of(builder, ends)
    if last.type.rank != 1:
        raise Mistake(f"`group_of_rows` takes one end for each group, not {last.type}")
    operands = builder.tensors("group_of_rows", [cast(builder, last, I64), arange(builder, rows)])
    return builder.apply(GroupOfRows(Side.RIGHT, builder.diagnostic("")), *operands)
