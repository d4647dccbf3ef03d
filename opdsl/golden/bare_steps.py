"""Turns the steps of a graph into bare NumPy calls, wherever the bits of a NaN cannot show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdsl.ir.nodes import Bindings, Need, Node, Primitive, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, broadcast_needs
from opdsl.ir.primitives.indexing import Argsort
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.movement import View
from opdsl.ir.primitives.quick_steps import Step, bare_step
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Pieces, Reduce
from opdsl.numerics.dtypes import Array

# These give the same result for every NaN.
_BLIND = Elementwise | Cast | Compare | Reduce | Pieces | Cumsum | Matmul | GroupedMatmul | Argsort
_READING_BITS = Bitcast | View | Iteration
_FEWEST_TO_SKIP = 1 << 15  # elements
_NEUTRAL: dict[object, int] = {np.multiply: 1, np.divide: 1, np.subtract: 0}


@dataclass(frozen=True)
class Bare(Primitive):
    name = "bare"
    is_pointwise = True
    compute: Step

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        if operands[0].size >= _FEWEST_TO_SKIP and self._changes_nothing(operands):
            return operands[0]
        return self.compute(*operands)

    def evaluate_in_place(self, node: Node, operands: Sequence[Array]) -> Array | None:
        if not (isinstance(self.compute, np.ufunc) and node.dtype is node.operands[0].dtype):
            return None
        if operands[0].size >= _FEWEST_TO_SKIP and self._changes_nothing(operands):
            return operands[0]
        return np.asarray(self.compute(*operands, out=operands[0]))

    def _changes_nothing(self, operands: Sequence[Array]) -> bool:
        """A guard often scales every row by 1, or takes 0 off it."""
        x, other = operands[0], operands[-1]
        if self.compute not in _NEUTRAL or 8 * other.size > x.size:
            return False
        is_neutral = (other == _NEUTRAL[self.compute]) & ~np.signbit(other)
        return bool(is_neutral.all()) and np.broadcast(x, other).shape == x.shape

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return broadcast_needs(node.operands[operand].shape, node.shape)


def with_bare_steps(roots: Sequence[Node], bindings: Bindings) -> list[Node]:
    nodes, shown = walk(roots), set(roots)
    for node in reversed(nodes):
        passes_on = node in shown and not isinstance(node.primitive, _BLIND)
        if passes_on or isinstance(node.primitive, _READING_BITS):
            shown.update(node.operands)
    made: dict[Node, Node] = {}
    for node in nodes:
        may_be_bare = node.shape and not (node in shown and node.dtype.is_float)
        step = bare_step(node, math.prod(bindings.sizes(node.shape))) if may_be_bare else None
        operands = tuple(made[operand] for operand in node.operands)
        made[node] = Node(Bare(step) if step else node.primitive, operands, node.type)
    return [made[root] for root in roots]
