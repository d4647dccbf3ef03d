"""Lets a tile leave out a choice that changes nothing at its place, as inside a causal mask."""

from __future__ import annotations

from collections.abc import Callable

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Elementwise, Where
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import larger
from opdsl.kernel.loops.masks import slack_of
from opdsl.kernel.loops.spans import Span
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.values import TILE, Amended, count_of
from opdsl.numerics.dtypes import BOOL, F32, I64


def unless_idle(graph: Graph, element: Node, value: Node, legal: Callable[[Node], Node]) -> Node:
    """`value` is that of an element of the loop IR, and `legal` gives those of its operands."""
    if element.dtype is BOOL and element.primitive in (Elementwise("&"), Elementwise("|")):
        return _unless_uniform(graph, element, value, legal)
    if not isinstance(element.primitive, Where) or value.dtype is not F32:
        return value
    mask, a, b = map(legal, element.operands)
    for truth, usual, other in ((True, a, b), (False, b, a)):
        if not graph.forms[mask] and isinstance(other.primitive, Elementwise):
            amended = other
        elif graph.forms[mask] == TILE and not graph.forms[other]:
            amended = value
        else:
            continue
        slack = slack_of(element.operands[0], truth, _in_tile)
        if slack and graph.forms[usual] == TILE and usual in amended.operands:
            is_needed = graph.compare(graph.constant(slack, I64), "<", 0)
            return graph.add(Amended(), F32, is_needed, usual, amended)
    return value


def _unless_uniform(
    graph: Graph, element: Node, value: Node, legal: Callable[[Node], Node]
) -> Node:
    """Beside a mask of data, one of positions is worked out only in tiles that its edge cuts."""
    for own, other in (element.operands, element.operands[::-1]):
        all_true, all_false = (slack_of(own, truth, _in_tile) for truth in (True, False))
        is_of_data = not any(slack_of(other, truth, _in_tile) for truth in (True, False))
        if all_true and all_false and is_of_data and graph.forms[legal(own)] == TILE:
            is_cut = graph.compare(graph.constant(larger(all_true, all_false), I64), "<", 0)
            uniform = graph.reformed(graph.compare(graph.constant(all_true, I64), ">=", 0), TILE)
            mask = graph.add(Amended(), BOOL, is_cut, uniform, legal(own))
            return graph.add(element.primitive, BOOL, mask, legal(other))
    return value


def _in_tile(axis: str) -> Span:
    return Span(Size.of(axis), Size.of(axis) + count_of(axis) - 1, ONE)
