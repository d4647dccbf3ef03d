"""Products of MX operands: small floats, of which each 32 terms share a power of two."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import Bitcast, Elementwise
from opdsl.ir.primitives.movement import Broadcast, Pad, Slice, Transpose
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.sizes import ZERO, Size, ceil_div
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.digits import digits_of
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import broadcast_index, dot
from opdsl.kernel.loops.matrices import narrowest
from opdsl.kernel.loops.nest import Access, Memory
from opdsl.kernel.target.cube import MX_GROUP, MX_PAIR
from opdsl.numerics.dtypes import F8E8M0, F16, U8


@dataclass(frozen=True)
class Microscaled(Matmul):
    """After the elements come the codes of each operand's scales, as [..., pairs, lines, 2]."""


def microscaled(sums: Node, facts: Facts) -> Node | None:
    a, b = (_parted(x, x.type.rank - 1 - at, facts) for at, x in enumerate(sums.operands))
    if not (a and b):
        return None
    return replace(sums, primitive=Microscaled(sums.dtype), operands=(a[0], b[0], a[1], b[1]))


def scales_in(codes: Memory, batch: tuple[Size, ...], line: Size, term: Size) -> Access:
    """A pair is one element of 16 bits."""
    pairs = replace(codes, dtype=F16, shape=codes.shape[:-1])
    index = broadcast_index((*batch, term // MX_PAIR, line), pairs.shape)
    return Access(pairs, dot(index, pairs.strides))


def _parted(operand: Node, axis: int, facts: Facts) -> tuple[Node, Node] | None:
    """Its elements, and the codes of their scales. `axis` is that of the terms."""
    if operand.primitive != Elementwise("*"):
        return None
    for elements, factors in itertools.permutations(operand.operands):
        scales = narrowest(factors)
        if (
            scales.dtype is F8E8M0
            and elements.shape[-2:] == scales.shape[-2:] == operand.shape[-2:]
        ):
            own = axis - operand.type.rank + scales.type.rank
            found = digits_of(scales, Broadcast, facts)
            last = found[1][own][-1:] if found else ()
            if last and last[0].axis is None and facts.divides(Size.of(MX_GROUP), last[0].extent):
                return elements, _in_pairs(scales, own)
    return None


def _in_pairs(scales: Node, axis: int) -> Node:
    """A last pair is filled up with 0, whatever the spec's tensor has there."""
    terms, rank = scales.shape[axis], scales.type.rank
    each = tensors.made(Slice(axis, ZERO, ceil_div(terms, MX_GROUP), MX_GROUP), scales)
    before, pairs, after = scales.shape[:axis], ceil_div(terms, MX_PAIR), scales.shape[axis + 1 :]
    codes = tensors.made(Pad((*before, pairs * 2, *after)), tensors.made(Bitcast(U8), each))
    codes = tensors.reshaped(codes, [*before, pairs, Size.of(2), *after])
    line = rank if after else rank - 2
    return tensors.made(Transpose((*range(rank - 2), axis, line, axis + 1)), codes)
