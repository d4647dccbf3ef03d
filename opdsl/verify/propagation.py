"""Carries bounds through a graph, on just the blocks that hold an element in doubt."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from opdsl.golden.capacity import memory_bytes
from opdsl.golden.sweeps import Sweep, plan_sweeps
from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.blocks import Block, contains, extents, relative, whole
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.dtypes import Array
from opdsl.verify.bounds import Bound, Precision, Site
from opdsl.verify.rules import RULES

BLOCK_SIZE = 1 << 16


def check_memory(elements: int) -> None:
    """For so many in f64. The system would rather kill the process than refuse it memory."""
    if 8 * elements > memory_bytes():
        raise MemoryError


class Propagation:
    def __init__(self, root: Node, bindings: Bindings, precision: Precision) -> None:
        self._root, self._bindings, self._precision = root, bindings, precision

    @functools.cached_property
    def whole(self) -> Bound:
        return self._whole_of(self._root)

    def bounds_at(self, positions: Array) -> Iterator[tuple[Array, Bound]]:
        """Bounds for row-major positions, in groups; with each, which of the positions it has."""
        if self._sweep.count == 1:
            shape = self.whole.held.shape
            at = np.unravel_index(positions, shape) if shape else ()
            yield np.arange(len(positions)), self.whole.at(at)
            return
        tiling = self._sweep.tilings[self._root]
        places = np.stack(np.unravel_index(positions, tiling.shape))
        tiles = np.ravel_multi_index(tuple(places // np.array(tiling.tile)[:, None]), tiling.counts)
        order = np.argsort(tiles, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1):
            first, last = places[:, group].min(1), places[:, group].max(1)
            block = tuple(map(slice, first.tolist(), (last + 1).tolist()))
            inside = tuple(places[:, group] - first[:, None])
            yield group, self._bound_of(self._root, block, self._shared).at(inside)

    @functools.cached_property
    def _sweep(self) -> Sweep:
        return plan_sweeps([self._root], self._bindings, BLOCK_SIZE)[-1]

    @functools.cached_property
    def _shared(self) -> dict[Node, Bound]:
        """What every block needs whole."""
        return {node: self._whole_of(node) for node in self._sweep.held}

    def _whole_of(self, node: Node) -> Bound:
        return self._bound_of(node, whole(self._bindings.sizes(node.shape)), {})

    def _bound_of(self, root: Node, wanted: Block, known: Mapping[Node, Bound]) -> Bound:
        helds = {node: bound.held for node, bound in known.items()}
        steps = BlockInterpreter([root], self._bindings, helds).trace([wanted])
        for step in steps:
            if not isinstance(step.node.primitive, Tensor):  # an input stays in its file
                check_memory(math.prod(extents(step.block)))
        uses_left = Counter(operand for step in steps for operand in step.node.operands)
        found: dict[Node, list[tuple[Block, Bound]]] = defaultdict(list)
        found.update({node: [(whole(each.held.shape), each)] for node, each in known.items()})

        def bound(node: Node, block: Block) -> Bound:
            for outer, each in found[node]:
                if contains(outer, block):
                    return each if outer == block else each.at(relative(block, outer))
            return Bound(node.dtype, np.empty(extents(block), node.dtype.carrier))

        for node, block, needed in steps:
            operands = list(map(bound, node.operands, needed))
            site = Site(node, block, operands, self._bindings, self._precision)
            found[node].append((block, RULES[type(node.primitive)](site)))
            for operand in node.operands:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    del found[operand]
        return bound(root, wanted)
