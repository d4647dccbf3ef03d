"""A plan is one block's work as a straight line of NumPy calls, which reads no graph as it runs."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdsl.golden import tuning
from opdsl.golden.simplify import Known, Lookup
from opdsl.golden.tuning import Instruction
from opdsl.ir.block_interpreter import Step
from opdsl.ir.blocks import Block, Sizes, contains, extents, relative, volume, whole
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise
from opdsl.ir.primitives.indexing import Argsort, Gather, Scatter
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.ir.primitives.movement import Concat, Insert, Pad, View
from opdsl.ir.primitives.quick_steps import Compute, quick_step
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Pieces, Reduce
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.casts import with_one_nan
from opdsl.numerics.dtypes import F32, F64, Array

# These give the same result for every NaN.
_BLIND = Elementwise | Cast | Compare | Reduce | Pieces | Cumsum | Matmul | GroupedMatmul | Argsort
_READING_BITS = Bitcast | View | Iteration
# The result of one of these shares no memory with an operand.
_MAKING_ARRAYS = (
    Elementwise | Compare | Reduce | Matmul | GroupedMatmul | Argsort | Gather | Scatter | Lookup
) | (Concat | Insert | Pad)
_HELD, _TENSORS = 0, 1  # the places of a plan's two arguments


class Plan:
    """Threads may share it."""

    def __init__(
        self,
        steps: Sequence[Step],
        results: Sequence[tuple[Node, Block]],
        bindings: Bindings,
        owns_results: bool,
    ) -> None:
        """If it owns its results, each is a row-major array that shares no memory."""
        builder = _Builder(bindings, _showing_nans(steps, [root for root, _ in results]))
        for step in steps:
            builder.add(step)
        places = [builder.place_of(root, block) for root, block in results]
        code = builder.code
        self._results = tuning.tune(code, places, owns_results)
        self._constants = [each.constant for each in code][2:]
        spent = tuning.last_reads(code, self._results)
        self._calls = [
            (each.compute, each.reads, place, spent[place])
            for place, each in enumerate(code)
            if each.compute
        ]

    @staticmethod
    def of_whole(roots: Sequence[Node], bindings: Bindings) -> Plan:
        """It leaves out no part of a node, and so meets every error that `interpret` does."""
        steps = []
        for node in walk(roots):
            block = whole(bindings.sizes(node.shape))
            needed = [whole(bindings.sizes(x.shape)) for x in node.operands]
            if volume(block) and not node.primitive.is_pointwise:
                rule = node.primitive.operand_block
                needed = [rule(node, place, block, bindings) for place in range(len(needed))]
            steps.append(Step(node, block, needed))
        results = [(root, whole(bindings.sizes(root.shape))) for root in roots]
        return Plan(steps, results, bindings, owns_results=True)

    def __call__(self, held: Mapping[Node, Array], tensors: Mapping[str, Array]) -> list[Array]:
        """`held` has the whole value of each node that is read but has no step."""
        values: list[Any] = [held, tensors, *self._constants]
        value_at = values.__getitem__
        with np.errstate(all="ignore"):
            for compute, reads, place, spent in self._calls:
                values[place] = compute(*map(value_at, reads))
                for each in spent:
                    values[each] = None
        return list(map(value_at, self._results))


def _showing_nans(steps: Sequence[Step], roots: Sequence[Node]) -> set[Node]:
    """The nodes of which it could show which NaN they hold."""
    shown = set(roots)
    for node, _, _ in reversed(steps):
        passes_on = node in shown and not isinstance(node.primitive, _BLIND)
        if passes_on or isinstance(node.primitive, _READING_BITS):
            shown.update(node.operands)
    return shown


@dataclass
class _Builder:
    bindings: Bindings
    showing_nans: set[Node]
    code: list[Instruction] = field(default_factory=lambda: [Instruction(), Instruction()])
    _places: dict[Node, list[tuple[Block, int]]] = field(default_factory=lambda: defaultdict(list))
    _loops: dict[Node, tuple[Block, int]] = field(default_factory=dict)  # where their results are

    def add(self, step: Step) -> None:
        node, block, needed = step
        if isinstance(node.primitive, Known | Tensor):
            return
        if isinstance(node.primitive, Result) and node.operands[0] in self._loops:
            lanes, place = self._loops[node.operands[0]]
            if lanes == needed[0]:
                pick = functools.partial(_result, node.primitive.index, extents(block))
                self._record(node, block, Instruction(pick, (place,)))
                return
        reads = tuple(map(self.place_of, node.operands, needed))
        if isinstance(loop := node.primitive, Iteration) and volume(block):
            run = Instruction(loop.prepared(node, block, self.bindings), reads, node)
            self._loops[node] = block, (place := self._append(run))
            pack = functools.partial(
                loop.records_of, node=node, block=block, bindings=self.bindings
            )
            self._record(node, block, Instruction(pack, (place,), is_new=True))
            return
        constants = [self.code[place].constant for place in reads]
        usual = self._usual(node, block)
        compute = (
            quick_step(node, block, self.bindings, usual, constants) if volume(block) else usual
        )
        is_quick = compute is not usual
        makes_array = (
            isinstance(node.primitive, _MAKING_ARRAYS) or _is_new_cast(node) or compute is np.where
        )
        may_be_view = isinstance(node.primitive, Gather) and is_quick
        made = Instruction(compute, reads, node, is_new=makes_array and not may_be_view)
        place = self._record(node, block, made)
        is_arithmetic = isinstance(node.primitive, _BLIND) and node.dtype in (F32, F64)
        if is_quick and is_arithmetic and node in self.showing_nans:
            self._places[node].pop()
            self._record(node, block, Instruction(with_one_nan, (place,), keeps_elements=True))

    def place_of(self, node: Node, block: Block) -> int:
        if isinstance(node.primitive, Known):
            part = np.asarray(node.primitive.values.held[block])
            return self._append(Instruction(constant=part, shape=part.shape))
        around = [each for each in self._places[node] if contains(each[0], block)]
        if not volume(block) and not any(outer == block for outer, _ in around):
            empty = np.empty(extents(block), node.dtype.carrier)
            return self._append(Instruction(constant=empty, shape=empty.shape))
        if not around:
            outer, fetch = whole(self.bindings.sizes(node.shape)), _fetch(node)
            around = [(outer, self._record(node, outer, fetch))]
        outer, place = min(around, key=lambda each: volume(each[0]))
        if outer == block:
            return place
        crop = operator.itemgetter(relative(block, outer))
        return self._record(node, block, Instruction(crop, (place,)))

    def _usual(self, node: Node, block: Block) -> Compute:
        primitive, bindings = node.primitive, self.bindings
        if not volume(block):
            return lambda *operands: np.asarray(primitive.evaluate(node, operands, bindings))
        return lambda *xs: np.asarray(primitive.evaluate_block(node, xs, block, bindings))

    def _record(self, node: Node, block: Block, instruction: Instruction) -> int:
        instruction.shape = extents(block)
        self._places[node].append((block, place := self._append(instruction)))
        return place

    def _append(self, instruction: Instruction) -> int:
        self.code.append(instruction)
        return len(self.code) - 1


def _result(index: int, shape: Sizes, values: Sequence[Array]) -> Array:
    return values[index] if values[index].shape == shape else np.broadcast_to(values[index], shape)


def _fetch(node: Node) -> Instruction:
    if isinstance(node.primitive, Tensor):
        return Instruction(operator.itemgetter(node.primitive.tensor), (_TENSORS,))
    return Instruction(operator.itemgetter(node), (_HELD,))


def _is_new_cast(node: Node) -> bool:
    return isinstance(node.primitive, Cast) and node.dtype.bits != node.operands[0].dtype.bits >= 8
