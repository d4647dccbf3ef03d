"""Where a formula may reach 0 sooner than the spec's, or later, with no effect beyond rounding.

A logarithm or a comparison would show the difference. So would an infinite factor, which makes NaN
of 0 and infinity of anything else.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise, Where
from opdsl.kernel.loops.nest import Reduction, Stage
from opdsl.kernel.lower.graph import number_in
from opdsl.numerics.dtypes import F16
from opdsl.numerics.rounding import Rounding


class Tails:
    def __init__(self, stage: Stage, read_back: Collection[str]) -> None:
        """Anything may become of the memories that the kernel reads back."""
        kept = (store for store in stage.stores if store.access.memory.name in read_back)
        self._counted = {value for store in kept for value in store.values}
        self._factors = defaultdict[Node, set[Node]](set)  # that multiply each, sooner or later
        for node in reversed(stage.elements):
            self._pass_on(node)

    def may_move(self, node: Node, argument: Node) -> bool:
        """The tail of a function of `argument`. At an infinite one, every formula is past it."""
        spreading = walk([argument], _spreading_infinity)
        return node not in self._counted and self._factors[node] <= {*spreading}

    def _pass_on(self, node: Node) -> None:
        match node.primitive, node.operands:
            case Cast(dtype, Rounding.RINT), _ if dtype is F16:
                return  # which has no numbers as small as a tail's
            case _ if node in self._counted or not node.dtype.is_float:
                self._counted.update(node.operands)
            case Elementwise("*"), (a, b):
                self._factors[a] |= _infinite_with(b)
                self._factors[b] |= _infinite_with(a)
            case Elementwise("/"), (_, divisor) if number_in(divisor):
                pass
            case Reduction("+"), _ if not self._factors[node]:
                pass  # else a term would meet the factors of other places
            case Elementwise("+" | "-" | "negative") | Where() | Cast(), _:
                pass
            case _:
                self._counted.update(node.operands)
        for operand in node.operands:
            self._factors[operand] |= self._factors[node]


def _infinite_with(factor: Node) -> set[Node]:
    """It is finite if these are."""
    if (number := number_in(factor)) is not None and math.isfinite(number):
        return set()
    match factor.primitive, factor.operands:
        case Elementwise("*"), (a, b) if _shrinks(a) or _shrinks(b):
            return _infinite_with(a) | _infinite_with(b)
        case Elementwise("/"), (a, b) if abs(number_in(b) or 0) >= 1:
            return _infinite_with(a)
    return {factor}


def _shrinks(factor: Node) -> bool:
    return abs(number_in(factor) or math.inf) <= 1


def _spreading_infinity(node: Node) -> tuple[Node, ...]:
    """The operands that it is not finite without."""
    match node.primitive:
        case Elementwise("+" | "-" | "*" | "negative"):
            return node.operands
        case Elementwise("/"):
            return node.operands[:1]
    return ()
