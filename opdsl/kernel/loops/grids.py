"""Rows that are gathered at one index and at even distances from it, as a point's neighbours are.

The scalar unit then reads the index once, and one copy brings several of them.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import substituted, variables_in
from opdsl.kernel.loops.nest import Read, Stage

_USUAL_DIM = 100  # by which distances are put in order. Any order gives the right rows


@dataclass(frozen=True)
class Grid:
    first: Read
    steps: tuple[tuple[int, Size], ...]  # how many rows lie how far apart, from the fastest
    place: int  # of one read among them


def grid_of(node: Node, stage: Stage, facts: Facts) -> Grid | None:
    """None for a read that is alone, or unless the reads at its index fill a grid."""
    own, reads = cast(Read, node.primitive), dict[Size, Read]()
    for other in (x.primitive for x in stage.elements if x.operands == node.operands):
        if isinstance(other, Read) and other.access.memory == own.access.memory:
            names = dict(zip(other.symbols, map(Size.of, own.symbols), strict=True))
            reads[substituted(other.access.address, names) - own.access.address] = other
    is_plain = own.access.memory.dtype.bits >= 16 and not own.access.strip
    if len(reads) < 2 or not is_plain or any(map(variables_in, reads)):
        return None
    first = min(reads, key=_usual)
    gaps, found, steps = {gap - first for gap in reads}, [Size.of(0)], []
    while rest := gaps - {*found}:
        step = min(rest, key=_usual)
        count = next(n for n in itertools.count(1) if not {x + step * n for x in found} <= rest)
        found = [x + step * n for n in range(count) for x in found]
        if count < 2 or len(found) != len({*found}) or not facts.is_natural(step):
            return None
        steps.append((count, step))
    return Grid(reads[first], tuple(steps), found.index(-first))


def _usual(gap: Size) -> tuple[int, str]:
    return gap.evaluate(dict.fromkeys(gap.dims, _USUAL_DIM)), str(gap)
