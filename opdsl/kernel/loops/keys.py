"""Finds the axis that the steps between two products can walk in blocks, as attention's keys."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Along, Node
from opdsl.ir.primitives.indexing import Gather, Scatter
from opdsl.ir.primitives.movement import Broadcast, Concat
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import broadcast_index
from opdsl.kernel.loops.online import can_merge, exponential_in


@dataclass(frozen=True)
class Keys:
    length: Size
    axes: Mapping[Node, int]  # of each step that has the axis
    totals: Sequence[Node]  # the steps that reduce it
    late: Collection[Node]  # those, and the steps that need them


def keys_in(steps: Collection[Node], sinks: Collection[Node]) -> Keys | None:
    """The terms of a product, if those are exponentials, and only totals of them are needed."""
    for node in (x for x in steps if type(x.primitive) is Matmul and x.operands[0] in steps):
        term = node.operands[0]
        if term.shape[-1] == ONE or not (axes := _spread(term, steps)):
            continue
        users = [x for x in steps if x not in axes and not axes.keys().isdisjoint(x.operands)]
        late = {*users}
        for step in steps:
            late |= {step} if late.intersection(step.operands) else set()
        are_totals = all(_is_total(x, axes) and can_merge(x, late) for x in users)
        is_softmax = term in late and exponential_in(term, late)
        if are_totals and is_softmax and axes.keys().isdisjoint(sinks):
            return Keys(term.shape[-1], axes, users, late)
    return None


def _spread(term: Node, steps: Collection[Node]) -> dict[Node, int] | None:
    """Where each step has the last axis of `term`. None unless all keep its indices apart."""
    links: dict[tuple[Node, int], list[tuple[Node, int]]] = {}
    for pair in (pair for node in steps for pair in _links(node)):
        if pair[0][0] in steps and pair[1][0] in steps:
            links.setdefault(pair[0], []).append(pair[1])
            links.setdefault(pair[1], []).append(pair[0])
    found = [(term, term.type.rank - 1)]
    for place in found:
        found += [x for x in dict.fromkeys(links.get(place, ())) if x not in found]
    axes = dict(found)
    for node, axis in axes.items():
        if isinstance(node.primitive, Concat | Scatter | Gather) and node.primitive.axis == axis:
            return None
        for at, x in enumerate(node.operands):
            if x in axes and kept_axes(node, at).get(axes[x]) != axis:
                return None
        passed = any(axis in kept_axes(node, at).values() for at in range(len(node.operands)))
        if not passed and not isinstance(node.primitive, Broadcast):
            return None
    return axes if len(axes) == len(found) else None


def _links(node: Node) -> Iterator[tuple[tuple[Node, int], tuple[Node, int]]]:
    for at, x in enumerate(node.operands):
        yield from (((x, axis), (node, to)) for axis, to in kept_axes(node, at).items())
    if type(node.primitive) is Matmul:
        a, b = node.operands
        yield (a, a.type.rank - 1), (b, b.type.rank - 2)


def _is_total(node: Node, axes: Mapping[Node, int]) -> bool:
    last = node.operands[0].type.rank - 1
    is_reduction = isinstance(node.primitive, Reduce) and node.primitive.axes == (last,)
    is_product = type(node.primitive) is Matmul
    return (is_reduction or is_product) and axes.get(node.operands[0]) == last


def kept_axes(node: Node, at: int) -> dict[int, int]:
    """For each axis of an operand that passes straight to the result, its place there."""
    shape = node.operands[at].shape
    if node.primitive.is_pointwise:
        places = broadcast_index(tuple(map(Size.of, range(node.type.rank))), shape)
        needs = [Along(place.constant or 0) for place in places]
    else:
        needs = [x if isinstance(x, Along) else Along(-1) for x in node.primitive.needs(node, at)]
    if isinstance(step := node.primitive, Scatter):  # its indices count along the whole axis
        needs[step.axis] = Along(-1)
    straight = (
        (axis, x.axis) for axis, x in enumerate(needs) if x == Along(x.axis) and x.axis >= 0
    )
    return {axis: to for axis, to in straight if shape[axis] == node.shape[to] != ONE}
