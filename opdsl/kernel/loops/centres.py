"""Finds the windows that have an element in their midst, as a residual around a convolution has.

What a tile loads for those windows then holds that element too.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.frames import nearest_in
from opdsl.kernel.loops.indices import by_variable, divided, substituted, total
from opdsl.kernel.loops.nest import Access, Position, Read, Stage
from opdsl.kernel.loops.spans import taps_of


class Midst(NamedTuple):
    """The place `axis + offset`."""

    axis: str
    offset: Size


def windows_around(centre: Node, stage: Stage, facts: Facts) -> dict[Node, dict[str, Midst]]:
    """The read of each, and what stands for each of its symbols at the centre."""
    own, taps, found = centre.primitive, taps_of(stage), dict[Node, dict[str, Midst]]()
    if not (taps and isinstance(own, Read)) or own.symbols or stage.free[centre] & taps:
        return found
    for node in stage.elements:
        read = node.primitive
        if isinstance(read, Read) and read.symbols and read.access.memory == own.access.memory:
            indices = dict(zip(read.symbols, node.operands, strict=True))
            axes = {x: min(stage.free[index] - taps, default="") for x, index in indices.items()}
            places = _places(read.access, own.access, axes) if all(axes.values()) else None
            if places and all(_covers(indices[x], y, stage, facts) for x, y in places.items()):
                found[node] = places
    return found


def _places(tap: Access, centre: Access, axes: Mapping[str, str]) -> dict[str, Midst] | None:
    """Those at which the one has the address of the other."""
    gap = centre.address - substituted(tap.address, {x: Size.of(y) for x, y in axes.items()})
    for order in itertools.permutations(axes):
        rest, offsets = gap, {}
        for symbol in order:
            offsets[symbol], rest = divided(rest, tap.stride(symbol))
        if rest == ZERO and all(x.constant is not None for x in offsets.values()):
            return {symbol: Midst(axis, offsets[symbol]) for symbol, axis in axes.items()}
    return None


def _covers(index: Node, midst: Midst, stage: Stage, facts: Facts) -> bool:
    """Whether that axis moves the window, and the taps lie on both sides of each such place."""
    place, length = nearest_in(index) or (index, None)
    if not isinstance(place.primitive, Position):
        return False
    (axis, offset), (strides, first) = midst, by_variable(place.primitive.index)
    taps = {str(x): strides.pop(x) for x in taps_of(stage) & strides.keys()}
    last = first + total(stride * (stage.extents[x] - 1) for x, stride in taps.items())
    inside = [] if length is None else [offset, length - stage.extents[axis] - offset]
    naturals = [offset - first, last - offset, *inside, *taps.values()]
    return bool(taps) and strides == {axis: ONE} and all(map(facts.is_natural, naturals))
