"""Gathers that a pass down the rows can do in passing, since it loads the same lines."""

from __future__ import annotations

import math
from dataclasses import replace

from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.indices import substituted
from opdsl.kernel.loops.nest import (
    Position,
    Read,
    Reduction,
    Stage,
    bound_axes,
    element,
    takes_a_loop,
)
from opdsl.kernel.loops.tensors import compared, where
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.numerics.dtypes import F32, I32


def with_picks_in_passes(stage: Stage, schedule: Schedule) -> Stage:
    """Each such gather becomes a reduction of `where(axis == index, line, -inf)`."""
    picks = {x: y for x in stage.elements if (y := _as_reduction(x, stage, schedule))}
    if not picks:
        return stage
    table, new = NodeTable(), dict[Node, Node]()
    for node in walk(stage.elements, lambda x: [picks[x]] if x in picks else x.operands):
        if node in picks:
            new[node] = new[picks[node]]
        else:
            new[node] = table.add(replace(node, operands=tuple(new[x] for x in node.operands)))
    stores = (replace(x, values=tuple(new[value] for value in x.values)) for x in stage.stores)
    return replace(stage, stores=tuple(stores))


def _as_reduction(node: Node, stage: Stage, schedule: Schedule) -> Node | None:
    """Of a gather's f32. A maximum leaves that as it is, where a sum would lose the sign of 0."""
    gather = node.operands[0] if isinstance(node.primitive, Cast) else node
    match gather.primitive, gather.operands:
        case Read(access, (symbol,), (limit,)), (index,) if node.dtype is F32:
            is_of_job = stage.free[node] == {*stage.outer} and schedule.column_of(stage.free[index])
        case _:
            return None
    if not is_of_job or any(map(takes_a_loop, walk([index]))):
        return None
    for total in (x for x in stage.elements if isinstance(x.primitive, Reduction)):
        axis = schedule.row_of(bound_axes(total))
        if axis and bound_axes(total) == {axis} and stage.extents[axis] == limit:
            address = substituted(access.address, {symbol: Size.of(axis)})
            read = Read(replace(access, address=address))
            if line := next((x for x in walk([total]) if x.primitive == read), None):
                is_hit = compared(element(Position(Size.of(axis)), I32), "==", index)
                wide = line if node is gather else replace(node, operands=(line,))
                return element(Reduction("maximum", (axis,)), F32, where(is_hit, wide, -math.inf))
    return None
