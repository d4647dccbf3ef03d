"""The stores that write a tensor to memory.

Steps that only place a tensor, as a layout's do, are taken off it and put on the destination. So a
join or a padding becomes one store for each part, and each walks its own part alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from opdsl.ir.nodes import Node, Reversible, walk
from opdsl.ir.primitives.movement import Broadcast, Concat, Insert, Pad, Reshape, Slice, Transpose
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.sizes import ONE, ZERO, Shape, product
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.nest import Axes, Exactly, Read, Store
from opdsl.kernel.loops.records import by_fields
from opdsl.kernel.loops.tracing import Tracer


def stores_of(tracer: Tracer, node: Node, destination: Node, is_kept_there: bool) -> list[Store]:
    """`destination` is a view of a memory, of the shape of `node`."""
    is_computed = is_kept_there or node not in tracer.kept
    if is_computed and node.dtype.bits >= 8 and (parts := list(_parts(tracer, node, destination))):
        try:
            return [store for part in parts for store in stores_of(tracer, *part, False)]
        except Unfusable as unfusable:
            if not {*unfusable.nodes} & {*walk(view for _, view in parts)}:
                raise

    def store(index: Shape, axes: Axes) -> Store:
        value = (tracer.computed if is_computed else tracer.element)(node, index)
        try:
            tracer.require_affine([target := tracer.element(destination, index)], axes)
        except Unfusable:
            if node.dtype.bits < 8:  # its rows would not start on bytes
                raise Unfusable(node) from None
            tracer.require_affine([value], axes)  # a split for the value may serve both
            raise Unfusable(destination) from None
        tracer.require_affine([value], axes)
        if value.dtype is not target.dtype:
            value = tracer.add(Exactly(target.dtype), target.dtype, value)
        return Store(cast(Read, target.primitive).access, axes, (value,))

    pieces = tracer.domains.pieces(node.shape, (), store)
    return [field for _, each in pieces for field in by_fields(each, tracer)]


def _parts(tracer: Tracer, node: Node, destination: Node) -> Iterator[tuple[Node, Node]]:
    match node.primitive:
        case Reshape() | Transpose():
            back = cast(Reversible, node.primitive).inverse(node, destination)
            yield node.operands[0], tensors.made(back.primitive, destination)
        case Slice(axis, step=-1) if _is_scan_turned_back(node, axis):
            yield node.operands[0], tensors.made(node.primitive, destination)
        case Concat(axis):
            start = ZERO
            for part in node.operands:
                yield part, tensors.sliced(destination, axis, start, part.shape[axis])
                start += part.shape[axis]
        case Pad(shape):
            zeros = tensors.made(Broadcast(shape), tensors.constant(0, node.dtype))
            yield from _framed(tracer, node.operands[0], (ZERO,) * len(shape), zeros, destination)
        case Insert(corner):
            yield from _framed(tracer, node.operands[0], corner, node.operands[1], destination)


def _is_scan_turned_back(node: Node, axis: int) -> bool:
    """It can only be walked from its start. Whole rows are as quick to store in either order."""
    (x,) = node.operands
    steps = (each.primitive for each in walk([x]))
    is_scanned = any(isinstance(y, tensors.Accumulate | Scan) and y.axis == axis for y in steps)
    return is_scanned and x.shape == node.shape and product(x.shape[axis + 1 :]) != ONE


def _framed(
    tracer: Tracer, inner: Node, corner: Shape, frame: Node, destination: Node
) -> Iterator[tuple[Node, Node]]:
    """The inner tensor, and the boxes of the frame around it."""
    margins = []
    for axis, (start, size) in enumerate(zip(corner, inner.shape, strict=True)):
        room = frame.shape[axis]
        for at, count in ((ZERO, start), (start + size, room - start - size)):
            if not tracer.facts.are_equal(count + ONE, ONE):
                margins.append(
                    tuple(tensors.sliced(x, axis, at, count) for x in (frame, destination))
                )
        frame, destination = (tensors.sliced(x, axis, start, size) for x in (frame, destination))
    yield inner, destination
    yield from ((part, view) for part, view in margins)
