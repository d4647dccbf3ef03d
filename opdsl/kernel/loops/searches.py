"""Finds where positions are looked up among the ends of groups, as by `searchsorted`.

The answer is the same for a whole stretch of positions, and so is whatever follows from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import axes_in, coefficient
from opdsl.kernel.loops.nest import Access, Position, Read, Reduction, Stage
from opdsl.numerics.dtypes import I32


@dataclass(frozen=True)
class Search:
    """The first index of `among` at which `ends` lies beyond `position`, or else their count."""

    position: Size  # it rises by 1 along `axis`
    axis: str
    ends: Node
    among: str
    is_inclusive: bool  # an end belongs to its own group


@dataclass(frozen=True)
class Course:
    """How an index seems to run along each stretch of a search. The kernel checks it."""

    search: Search
    rises: bool  # by 1. Otherwise it stays


def search_of(node: Node, stage: Stage) -> Search | None:
    match node.primitive, node.operands:
        case Reduction("minimum", (among,)), (Node(Where(), (test, place, otherwise)),):
            count = stage.extents[among]
        case _:
            return None
    match otherwise.primitive, test:
        case Constant((int() | Size() as beyond,)), Node(
            Compare("<" | "<=" as relation), (Node(Position(position)), ends)
        ) if Size.of(beyond) == count and place.primitive == Position(Size.of(among)):
            axes = [*axes_in(position)]
        case _:
            return None
    is_plain = len(axes) == 1 and axes != [among] and coefficient(position, axes[0]) == ONE
    if not (is_plain and node.dtype is I32 and stage.free[ends] == {among}):
        return None
    return Search(position, axes[0], ends, among, relation == "<=")


def course_of(index: Node, stage: Stage) -> Course | None:
    rises: dict[Node, int | None] = {}
    found = None
    for node in walk([index]):
        own = [rises[x] for x in node.operands]
        if search := search_of(node, stage):
            found, rises[node] = search, 0
        else:
            rises[node] = None if None in own else _rise(node, [x or 0 for x in own])
    if not found or stage.free[index] != {found.axis} or rises[index] not in (0, 1):
        return None
    return Course(found, rises[index] == 1)


def _rise(node: Node, operands: Sequence[int]) -> int | None:
    match node.primitive:
        case Position(index) if len(axes := axes_in(index)) == 1:
            return coefficient(index, *axes).constant
        case Position(index) | Read(Access(address=index)) if axes_in(index):
            return None
        case Elementwise("+"):
            return sum(operands)
        case Elementwise("-"):
            return operands[0] - operands[1]
        case Elementwise("minimum" | "maximum") | Where():  # as by which an index is clipped
            return max(operands[-2:], key=abs)
        case Compare():
            return 0
    return None if any(operands) else 0
