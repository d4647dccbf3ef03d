"""Carries bounds through a graph, on just the blocks that hold an element in doubt."""

from __future__ import annotations

import functools
import math
import mmap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from opdsl.golden.arrays import mapping_of
from opdsl.golden.capacity import memory_bytes
from opdsl.golden.sweeps import Sweep, plan_sweeps
from opdsl.ir.block_interpreter import BlockInterpreter, Step
from opdsl.ir.blocks import Block, Tiling, contains, extents, hull, relative, whole
from opdsl.ir.nodes import Bindings, Node, Primitive, walk
from opdsl.ir.primitives.reductions import Cumsum, Matmul, Order, Reduce
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.dtypes import Array
from opdsl.verify.bounds.intervals import Bound, Parts, Precision, Site
from opdsl.verify.bounds.scans import Scans

BLOCK_SIZE = 1 << 16
_MOST_BLOCKS = 8  # a sum or a reduction of more takes its terms in parts
_MOST_MEMORIES = 256  # that the terms of a sum would fill. More would never be got through
_FEWEST_TERMS = 256  # or its result, which is kept, would not be small


class Rules(Protocol):
    def of_block(self, site: Site) -> Bound: ...

    def of_parts(self, site: Site, parts: Parts) -> Bound:
        """A reduction or a matmul, given its operands in parts that follow each other."""


def check_memory(elements: int) -> None:
    """For so many in f64. The system would rather kill the process than refuse it memory."""
    if 8 * elements > memory_bytes():
        raise MemoryError


@dataclass(frozen=True)
class _InParts(Primitive):
    """Stands for a long sum or extreme. It has no operands, so no block needs all the terms."""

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
        shape = self.bindings.sizes(node.operands[0].shape if node.operands else ())
        most = _MOST_BLOCKS * BLOCK_SIZE
        match node.primitive:
            case Reduce(combine, axes) as reduce if combine != "prod":
                is_many = reduce.term_count(shape) >= _FEWEST_TERMS
                return is_many and math.prod(shape[min(axes) :]) > most
            case Matmul() if node.dtype.is_float:
                return shape[-1] > most and math.prod(self.bindings.sizes(node.shape)) < BLOCK_SIZE
            case Cumsum(axis=axis, order=Order.EXACT) if node.dtype.is_float:
                return axis == len(shape) - 1 and shape[-1] > most and node.dtype.bits >= 16
        return False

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
        self._scanned: dict[tuple[Node, int], Scans] = {}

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
        tiling = self._tiling(root)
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

    def _in_parts(self, node: Node, block: Block) -> Bound:
        """From whole blocks of the result."""
        terms = max(math.prod(self._plan.bindings.sizes(x.shape)) for x in node.operands)
        check_memory(terms // _MOST_MEMORIES)
        shape = self._plan.bindings.sizes(node.shape)
        if isinstance(node.primitive, Cumsum):
            results, part_of = Tiling.in_runs(shape, BLOCK_SIZE), self._running_sum
        elif isinstance(node.primitive, Matmul):
            results, part_of = Tiling(shape, shape), self._reduction
        else:
            results, part_of = Tiling(shape, self._tiling(node.operands[0]).tile), self._reduction
        numbers = results.numbers_in(block)
        outer = hull(results.block(numbers[0]), results.block(numbers[-1]))

        def join(arrays: Sequence[Array]) -> Array:
            joined = np.empty(extents(outer), arrays[0].dtype)
            for number, array in zip(numbers, arrays, strict=True):
                joined[relative(results.block(number), outer)] = array
            return joined

        parts = [part_of(node, results, number) for number in numbers]
        return Bound.combining(parts, join).at(relative(block, outer))

    def _tiling(self, node: Node) -> Tiling:
        return self._plan.sweep(node).tilings[node]

    def _site(self, node: Node, block: Block, operands: Sequence[Bound] = ()) -> Site:
        return Site(node, block, operands, self._plan.bindings, self._plan.precision)

    def _reduction(self, node: Node, results: Tiling, number: int) -> Bound:
        """It is small, and is kept."""
        if (node, number) not in self._reduced:
            block = results.block(number)
            parts = (list(map(self._block_of, node.operands, x)) for x in self._runs(node, block))
            self._reduced[node, number] = self._rules.of_parts(self._site(node, block), parts)
        return self._reduced[node, number]

    def _runs(self, node: Node, block: Block) -> Iterator[Sequence[Block]]:
        """The blocks of the operands, for one run of terms after another."""
        bindings = self._plan.bindings
        if not isinstance(node.primitive, Matmul):
            terms = self._tiling(node.operands[0])
            needed = node.primitive.operand_block(node, 0, block, bindings)
            yield from ([terms.block(number)] for number in terms.numbers_in(needed))
            return
        a, b = (bindings.sizes(x.shape) for x in node.operands)
        lines = max(math.prod(a), math.prod(b)) // a[-1]
        for (run,) in Tiling.in_runs(a[-1:], max(BLOCK_SIZE // lines, _FEWEST_TERMS)).blocks():
            yield [(*whole(a[:-1]), run), (*whole(b[:-2]), run, *whole(b[-1:]))]

    def _running_sum(self, node: Node, results: Tiling, number: int) -> Bound:
        """Only where each part of a line ends is kept, so that the next can go on from there."""
        first = number
        while first % results.counts[-1] and (node, first - 1) not in self._scanned:
            first -= 1
        for each in range(first, number + 1):
            scans = self._scanned[node, each - 1].copy() if each % results.counts[-1] else Scans()
            block = results.block(each)
            site = self._site(node, block, [self._block_of(node.operands[0], block)])
            bound = self._rules.of_block(replace(site, scans=scans))
            self._scanned[node, each] = scans
        return bound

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
                result = self._in_parts(node.primitive.reduction, block)
            else:
                operands = list(map(bound, node.operands, needed))
                result = self._rules.of_block(self._site(node, block, operands))
            found[node].append((block, result))
            for operand in node.operands:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    del found[operand]
        return bound(root, wanted)
