"""Finds the windows that have an element in their midst, as a residual around a convolution has.

What a tile loads for those windows then holds that element too.
"""

from __future__ import annotations

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.frames import nearest_in
from opdsl.kernel.loops.indices import by_variable, substituted, total
from opdsl.kernel.loops.nest import Position, Read, Stage
from opdsl.kernel.loops.spans import taps_of


def windows_around(centre: Node, stage: Stage, facts: Facts) -> dict[Node, dict[str, str]]:
    """The read of each, and the axis that stands for each of its symbols at the centre."""
    own, taps, found = centre.primitive, taps_of(stage), dict[Node, dict[str, str]]()
    if not (taps and isinstance(own, Read)) or own.symbols or stage.free[centre] & taps:
        return found
    for node in stage.elements:
        read = node.primitive
        if isinstance(read, Read) and read.symbols and read.access.memory == own.access.memory:
            pairs = zip(read.symbols, node.operands, strict=True)
            axes = {x: y for x, index in pairs if (y := _covered_axis(index, stage, facts))}
            address = substituted(read.access.address, {x: Size.of(y) for x, y in axes.items()})
            if address == own.access.address:
                found[node] = axes
    return found


def _covered_axis(index: Node, stage: Stage, facts: Facts) -> str | None:
    """The axis that moves the window, if the taps lie on both sides of each of its indices."""
    place, length = nearest_in(index) or (index, None)
    if not isinstance(place.primitive, Position):
        return None
    strides, first = by_variable(place.primitive.index)
    taps = {str(x): strides.pop(x) for x in taps_of(stage) & strides.keys()}
    last = first + total(stride * (stage.extents[x] - 1) for x, stride in taps.items())
    match [*strides.items()]:
        case [(str(axis), stride)] if stride == ONE and taps and axis in stage.extents:
            spare = ZERO if length is None else length - stage.extents[axis]
            return (
                axis if all(map(facts.is_natural, [-first, last, spare, *taps.values()])) else None
            )
    return None
