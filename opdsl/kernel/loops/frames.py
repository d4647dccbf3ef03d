"""Finds the elements that are taps of windows on an image, which padding may frame.

Tracing spells one as a read at the nearest place inside, and a choice between that and the padding.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import larger
from opdsl.kernel.loops.nest import Position, Read
from opdsl.numerics.dtypes import BF16, F16, F32, DType


@dataclass(frozen=True)
class Tap:
    """It is `fill` if one of its places is outside the image."""

    read: Read
    places: Mapping[str, Size]  # for each symbol of the read
    lengths: Mapping[str, Size]  # of the image, for the symbols whose place may be outside
    fill: Node | None


def tap_of(node: Node) -> Tap | None:
    """It may be widened to f32, before or after it is framed."""
    node, inside, fill = unwidened(node), None, None
    if isinstance(node.primitive, Where):
        inside, node, fill = node.operands[0], unwidened(node.operands[1]), node.operands[2]
    if not isinstance(read := node.primitive, Read):
        return None
    places, lengths, moved = dict[str, Size](), dict[str, Size](), set[tuple[Node, ...]]()
    for name, index in zip(read.symbols, node.operands, strict=True):
        place = index
        if nearest := nearest_in(index):
            place, lengths[name] = nearest
            moved.add((place, index))
        if not isinstance(place.primitive, Position):
            return None
        places[name] = place.primitive.index
    gaps = _gaps_in(inside, lengths) if inside else set()
    return Tap(read, places, lengths, fill) if gaps == moved else None


def unwidened(node: Node, *, narrow: Collection[DType] = (F16, BF16)) -> Node:
    is_exact = isinstance(cast := node.primitive, Cast) and not cast.loses_values(node)
    is_widened = is_exact and node.dtype is F32 and node.operands[0].dtype in narrow
    return node.operands[0] if is_widened else node


def _size_of(node: Node) -> Size | None:
    match node.primitive:
        case Constant((int() | Size() as value,)):
            return Size.of(value)
    return None


def nearest_in(index: Node) -> tuple[Node, Size] | None:
    """The place that it moves into an axis, and the length of that."""
    match index:
        case Node(Elementwise("maximum"), (Node(Elementwise("minimum"), (place, high)), low)):
            last = _size_of(high)
            return (place, last + 1) if last is not None and _size_of(low) == ZERO else None
    return None


def _gaps_in(inside: Node, lengths: Mapping[str, Size]) -> set[tuple[Node, ...]] | None:
    """The pairs that must be equal for it to hold, if it asks no more of an image with elements."""
    if inside.primitive != Compare("==") or _size_of(inside.operands[1]) != ZERO:
        return None
    if_empty, pairs = {larger(ONE - x, 0) for x in lengths.values()}, set()
    for term in _terms(inside.operands[0]):
        match term:
            case Node(Elementwise("abs"), (Node(Elementwise("-"), pair),)):
                pairs.add(pair)
            case _ if _size_of(term) not in if_empty:
                return None
    return pairs or None


def _terms(node: Node) -> Iterator[Node]:
    if node.primitive == Elementwise("+"):
        for operand in node.operands:
            yield from _terms(operand)
    else:
        yield node
