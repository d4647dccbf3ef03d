"""A roll by a size, as a slice of two copies of its tensor. It is then read in runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.movement import Concat, Slice
from opdsl.ir.primitives.sources import Iota
from opdsl.ir.sizes import ONE, product
from opdsl.kernel.loops.indices import is_known_to_host, larger
from opdsl.kernel.loops.tensors import made, size_in, unshaped

_MOST_CUTS = 4  # each can double the pieces in which a stage is walked
_FURTHEST = 1 << 62  # beyond it, a place may wrap before its remainder is taken


def without_rolls(roots: Sequence[Node]) -> Sequence[Node]:
    slices = {node: part for node in walk(roots) if (part := _as_slice(node))}
    if not 0 < len({(x.start, x.count) for x in slices.values()}) <= _MOST_CUTS:
        return roots
    new: dict[Node, Node] = {}
    for node in walk(roots):
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        if part := slices.get(node):
            x = new[node].operands[0]
            new[node] = replace(made(part, made(Concat(part.axis), x, x)), name=node.name)
    return [new[root] for root in roots]


def _as_slice(node: Node) -> Slice | None:
    match node.primitive, [*node.operands[:1], *map(unshaped, node.operands[1:])]:
        case Gather(axis), [
            table,
            Node(Elementwise("%"), (Node(Elementwise("+" | "-" as sign), (place, by)), period)),
        ] if table.shape == node.shape and node.dtype.bits >= 8:
            shift, length, index = size_in(by), node.shape[axis], node.operands[1]
        case _:
            return None
    is_line = place.primitive == Iota(length) and product(index.shape) == index.shape[axis] != ONE
    if not (shift and is_known_to_host(shift) and size_in(period) == length and is_line):
        return None
    if abs(shift.constant or 0) > _FURTHEST:
        return None
    shift = shift if sign == "+" else -shift
    # At a plain distance, the tensor and its roll share a copy. An empty axis is never read.
    for start, distance in ((shift, shift), (shift + length, -shift)):
        if distance == ONE or (distance.is_at_least(0) and length.is_at_least(distance)):
            return Slice(axis, start, length, 1)
    return Slice(axis, shift % larger(length, 1), length, 1)
