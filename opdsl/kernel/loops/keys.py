"""Finds the axis that the steps between two products can walk in blocks, as attention's keys."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Along, Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.indexing import Gather, Scatter
from opdsl.ir.primitives.movement import Broadcast, Concat, View
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import broadcast_index
from opdsl.kernel.loops.online import can_merge, exponential_in
from opdsl.numerics.dtypes import F32


@dataclass(frozen=True)
class Settled(View):
    """A tensor that one sweep over the keys leaves in memory for the next."""


@dataclass(frozen=True)
class Keys:
    length: Size
    axes: Mapping[Node, int]  # of each step that has the axis
    totals: Sequence[Node]  # the steps that reduce it
    late: Collection[Node]  # those, and the steps that need them
    unmerged: Sequence[Node]  # the totals that need a sweep of their own, after the others


def keys_in(
    steps: Collection[Node], sinks: Collection[Node], settled: Collection[Node]
) -> Iterator[Keys]:
    """The axes of a softmax, along which only totals are needed.

    It must feed a product, or be a sweep of one that does. A later sweep needs `settled`.
    """
    for_later = walk(settled, lambda x: x.operands if x in steps else ())
    products = (x for x in steps if type(x.primitive) is Matmul)
    for node in (*products, *(x for x in reversed([*steps]) if isinstance(x.primitive, Reduce))):
        term, is_product = node.operands[0], not isinstance(node.primitive, Reduce)
        if term not in steps or term.shape[-1] == ONE or not (axes := _spread(term, steps)):
            continue
        users = [x for x in steps if x not in axes and not axes.keys().isdisjoint(x.operands)]
        late = after(users, steps)
        if not axes.keys().isdisjoint(sinks) or not all(_is_total(x, axes, late) for x in users):
            continue
        sources = walk([term], lambda x: x.operands if x.primitive.is_pointwise else ())
        is_later_sweep = any(isinstance(x.primitive, Settled) for x in sources)
        weights = [
            *(x for x in sources if x in axes and x in late),
            *(x.operands[0] for x in users),
        ]
        has_softmax = any(exponential_in(x, late) or _is_late_power(x, late) for x in weights)
        if is_later_sweep or (has_softmax if is_product else node in for_later):
            inside = after([x for x in steps if not x.primitive.is_pointwise], steps)
            unmerged = [x for x in users if not can_merge(x, late, inside)]
            yield Keys(term.shape[-1], axes, users, late, unmerged)


def _is_late_power(node: Node, late: Collection[Node]) -> bool:
    """An exponential of something less its row's maximum, though in no form that can merge."""
    if node.primitive != Elementwise("exp") or node not in late:
        return False
    sources = walk([node], lambda x: x.operands if x.primitive.is_pointwise else ())
    return any(getattr(x.primitive, "combine", "") == "max" for x in sources if x in late)


def after(firsts: Collection[Node], steps: Collection[Node]) -> set[Node]:
    """Those, and the steps that need them."""
    found = {*firsts}
    for step in steps:
        found |= {step} if found.intersection(step.operands) else set()
    return found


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


def _is_total(node: Node, axes: Mapping[Node, int], late: Collection[Node]) -> bool:
    (term, *others), step = node.operands, node.primitive
    last = term.type.rank - 1
    is_reduction = isinstance(step, Reduce) and step.axes == (last,) and step.combine != "prod"
    is_product = type(step) is Matmul and not any(x in late for x in others)
    return (is_reduction or is_product) and axes.get(term) == last and node.dtype is F32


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
