"""Lets a tile leave out a choice that changes nothing at its place, as inside a causal mask.

Where such a mask alone settles a tile, the tile leaves out all the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import larger
from opdsl.kernel.loops.masks import slack_of
from opdsl.kernel.loops.nest import Stage
from opdsl.kernel.loops.spans import Span
from opdsl.kernel.loops.tensors import constant
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.values import TILE, Amended, count_of
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.numerics.dtypes import BOOL, F32, I64

_MANY_STEPS = 12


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
        elif graph.forms[mask] and not graph.forms[other]:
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


class Shortcut(NamedTuple):
    """Where `mask` has that truth, the element is `value`, which has no operands."""

    element: Node
    mask: Node
    truth: bool
    value: Node


def shortcut_of(stage: Stage, schedule: Schedule) -> Shortcut | None:
    """If a mask of rows and columns may settle all that a stage spends many steps on."""
    (store, *others), tiled = stage.stores, {*schedule.rows, *schedule.columns}
    (element, *parts), steps = store.values, [x for x in stage.elements if stage.free[x] >= tiled]
    is_plain = store.is_pointwise and not (others or parts or schedule.layers)
    if not (is_plain and len(tiled) == 2 and len(steps) >= _MANY_STEPS):
        return None
    while len(element.operands) == 1:
        (element,) = element.operands
    found = []
    match element.primitive, element.operands:
        case Elementwise("&" | "|" as operation), operands if element.dtype is BOOL:
            truth = operation == "|"
            found = [Shortcut(element, x, truth, constant(truth, BOOL)) for x in operands]
        case Where(), (mask, a, b) if element.dtype is F32:
            sides = ((True, a), (False, b))
            found = [
                Shortcut(element, mask, *x) for x in sides if isinstance(x[1].primitive, Constant)
            ]
    usable = (x for x in found if x.mask in steps and slack_of(x.mask, x.truth, _in_tile))
    return next(usable, None)


def unless_settled(
    graph: Graph, shortcut: Shortcut, value: Node, legal: Callable[[Node], Node]
) -> Node:
    slack = slack_of(shortcut.mask, shortcut.truth, _in_tile)
    assert slack
    is_needed = graph.compare(graph.constant(slack, I64), "<", 0)
    settled = graph.reformed(legal(shortcut.value), TILE)
    return graph.add(Amended(), value.dtype, is_needed, settled, value)


def _in_tile(axis: str) -> Span:
    return Span(Size.of(axis), Size.of(axis) + count_of(axis) - 1, ONE)
