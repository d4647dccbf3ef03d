"""One element of each column, taken from the tiles that a pass down the rows loads anyway.

A gather would have the scalar unit fetch each, and a comparison would go over the whole tile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Compare, Where
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.nest import Position, Reduction, Stage
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower.graph import Graph, number_in
from opdsl.kernel.lower.legalising import chosen, compared
from opdsl.kernel.lower.values import COLUMNS, TILE, TILE_COLS, count_of
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.numerics.dtypes import F32, I32


class Pick(NamedTuple):
    """A reduction of `where(axis == place, value, nothing)`."""

    axis: str
    place: Node
    value: Node
    nothing: Node


def pick_of(node: Node, stage: Stage, schedule: Schedule) -> Pick | None:
    """If the reduction is down the tile's rows, and has at most one term in each column."""
    match node.primitive, node.operands:
        case Reduction(operation, (axis,)), (
            Node(Where(), (Node(Compare("=="), sides), value, other)),
        ):
            indices = [x for x in sides if x.primitive != Position(Size.of(axis))]
        case _:
            return None
    is_down = axis in schedule.rows and schedule.column_of(stage.free[node])
    is_one = len(indices) == 1 and axis not in stage.free[indices[0]]
    is_alone = node.dtype in (F32, I32) and number_in(other) == neutral(operation, node.dtype)
    return Pick(axis, indices[0], value, other) if is_down and is_one and is_alone else None


def picked(graph: Graph, pick: Pick, legal: Callable[[Node], Node]) -> Node:
    """For each column, its term if this tile has that."""
    index = graph.reformed(legal(pick.place), COLUMNS)
    if column := graph.schedule.column_of(graph.axes[index]):
        index = graph.without_gaps(index, column, 0)
    row = graph.apply("+", index, -Size.of(pick.axis))
    safe = graph.apply("minimum", graph.apply("maximum", row, 0), count_of(pick.axis) - 1)

    def offsets(size: int) -> Node:
        return graph.apply(
            "+", graph.apply("*", safe, TILE_COLS * size), graph.lanes(COLUMNS, step=size)
        )

    terms = graph.picked(graph.reformed(legal(pick.value), TILE), COLUMNS, offsets)
    return chosen(graph, compared(graph, safe, "==", row), terms, legal(pick.nothing))
