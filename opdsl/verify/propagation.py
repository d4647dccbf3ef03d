"""Carries bounds through a graph, on just the blocks that hold an element in doubt."""

from __future__ import annotations

import functools
import math
import mmap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from opdsl.golden.arrays import mapping_of
from opdsl.golden.capacity import memory_bytes
from opdsl.golden.sweeps import Sweep, plan_sweeps
from opdsl.ir.block_interpreter import BlockInterpreter, Step
from opdsl.ir.blocks import Block, Tiling, contains, extents, hull, relative, whole
from opdsl.ir.nodes import Bindings, Node, Primitive, walk
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.dtypes import Array
from opdsl.records import record
from opdsl.verify.bounds import Bound, Precision, Site

BLOCK_SIZE = 1 << 16
_MOST_REDUCED_BLOCKS = 8  # a reduction of more takes its terms in parts
_FEWEST_TERMS = 256  # or its result, which is kept, would not be small


class Rules(Protocol):
    def of_block(self, site: Site) -> Bound: ...

    def of_parts(self, site: Site, parts: Iterable[Bound]) -> Bound:
        """A reduction, given its operand in parts that follow each other."""


def check_memory(elements: int) -> None:
    """For so many in f64. The system would rather kill the process than refuse it memory."""
    if 8 * elements > memory_bytes():
        raise MemoryError


@record
class _InParts(Primitive):
    """Stands for a long reduction. It has no operands, so that no block needs all the terms."""

    reduction: Node


class Plan:
    """How a graph is cut into blocks, whatever is carried through them."""

    def __init__(self, root: Node, bindings: Bindings, precision: Precision) -> None:
        self.bindings, self.precision = bindings, precision
        made: dict[Node, Node] = {}
        for node in walk([root]):
            same = Node(node.primitive, tuple(made[each] for each in node.operands), node.type)
            made[node] = Node(_InParts(same), (), node.type) if self._is_long(node) else same
        self.root = made[root]
        self.sweep = functools.cache(self._sweep)
        self._interpreter = functools.cache(self._interpreter_for)

    def steps(self, root: Node, block: Block, known: Iterable[Node]) -> list[Step]:
        return self._interpreter(root, frozenset(known)).trace([block])

    def _is_long(self, node: Node) -> bool:
        if not isinstance(reduce := node.primitive, Reduce) or reduce.combine == "prod":
            return False
        shape = self.bindings.sizes(node.operands[0].shape)
        return (
            reduce.term_count(shape) >= _FEWEST_TERMS
            and math.prod(shape[min(reduce.axes) :]) > _MOST_REDUCED_BLOCKS * BLOCK_SIZE
        )

    def _sweep(self, root: Node) -> Sweep:
        return plan_sweeps([root], self.bindings, BLOCK_SIZE)[-1]

    def _interpreter_for(self, root: Node, known: frozenset[Node]) -> BlockInterpreter:
        unread = dict.fromkeys(known, np.empty(0))  # tracing looks at no value
        return BlockInterpreter([root], self.bindings, unread)


class Propagation:
    def __init__(self, plan: Plan, rules: Rules) -> None:
        self._plan, self._rules = plan, rules
        self._shared: dict[Node, dict[Node, Bound]] = {}
        self._reduced: dict[tuple[Node, int], Bound] = {}

    @functools.cached_property
    def whole(self) -> Bound:
        return self._whole_of(self._plan.root)

    def of_block(self, block: Block) -> Bound:
        return self._bound_of(self._plan.root, block, {})

    def ends_at(self, positions: Array) -> tuple[Array, Array, Array]:
        """For row-major positions: the low and high ends, and whether there is an interval."""
        low, high = np.empty((2, len(positions)))
        is_computed = np.empty(len(positions), bool)
        for group, bound in self._bounds_at(positions):
            low[group], high[group] = bound.ends[0], bound.ends[-1]
            is_computed[group] = bool(bound.interval)
        return low, high, is_computed

    def _bounds_at(self, positions: Array) -> Iterator[tuple[Array, Bound]]:
        """Bounds in groups; with each, which of the positions it has."""
        root = self._plan.root
        if self._plan.sweep(root).count == 1:
            shape = self.whole.held.shape
            at = np.unravel_index(positions, shape) if shape else ()
            yield np.arange(len(positions)), self.whole.at(at)
            return
        tiling = self._plan.sweep(root).tilings[root]
        places = np.stack(np.unravel_index(positions, tiling.shape))
        tiles = np.ravel_multi_index(tuple(places // np.array(tiling.tile)[:, None]), tiling.counts)
        order = np.argsort(tiles, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1):
            first, last = places[:, group].min(1), places[:, group].max(1)
            block = tuple(map(slice, first.tolist(), (last + 1).tolist()))
            yield group, self._block_of(root, block).at(tuple(places[:, group] - first[:, None]))

    def _whole_of(self, node: Node) -> Bound:
        return self._bound_of(node, whole(self._plan.bindings.sizes(node.shape)), {})

    def _block_of(self, root: Node, block: Block) -> Bound:
        if root not in self._shared:  # what every block needs whole
            held = filter(self._plan.sweep(root).held.__contains__, walk([root]))
            self._shared[root] = {node: self._whole_of(node) for node in held}
        bound = self._bound_of(root, block, self._shared[root])
        for mapping in filter(None, map(mapping_of, self._plan.bindings.tensors.values())):
            mapping.madvise(mmap.MADV_DONTNEED)  # pages that have been read count as memory
        return bound

    def _reduction(self, node: Node, block: Block) -> Bound:
        """From whole blocks of the result, which are cut as the operand's are, and kept."""
        terms = self._plan.sweep(node.operands[0]).tilings[node.operands[0]]
        results = Tiling(self._plan.bindings.sizes(node.shape), terms.tile)
        found = []
        for number in results.numbers_in(block):
            part = results.block(number)
            if (node, number) not in self._reduced:
                self._reduced[node, number] = self._reduced_block(node, part, terms)
            found.append((part, self._reduced[node, number]))
        outer = hull(found[0][0], found[-1][0])

        def join(arrays: Sequence[Array]) -> Array:
            joined = np.empty(extents(outer), arrays[0].dtype)
            for (inner, _), array in zip(found, arrays, strict=True):
                joined[relative(inner, outer)] = array
            return joined

        return Bound.combining([bound for _, bound in found], join).at(relative(block, outer))

    def _reduced_block(self, node: Node, block: Block, terms: Tiling) -> Bound:
        (x,), plan = node.operands, self._plan
        needed = node.primitive.operand_block(node, 0, block, plan.bindings)
        parts = (self._block_of(x, terms.block(number)) for number in terms.numbers_in(needed))
        return self._rules.of_parts(Site(node, block, (), plan.bindings, plan.precision), parts)

    def _bound_of(self, root: Node, wanted: Block, known: Mapping[Node, Bound]) -> Bound:
        plan = self._plan
        steps = plan.steps(root, wanted, known)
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
            if isinstance(node.primitive, _InParts):
                result = self._reduction(node.primitive.reduction, block)
            else:
                operands = list(map(bound, node.operands, needed))
                site = Site(node, block, operands, plan.bindings, plan.precision)
                result = self._rules.of_block(site)
            found[node].append((block, result))
            for operand in node.operands:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    del found[operand]
        return bound(root, wanted)
