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
from opdsl.golden.instructions import Instruction
from opdsl.golden.simplify import Known, Lookup
from opdsl.ir.block_interpreter import Step
from opdsl.ir.blocks import Block, Sizes, contains, extents, relative, volume, whole
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise
from opdsl.ir.primitives.indexing import Argsort, Gather, Scatter
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.ir.primitives.movement import Concat, Insert, Pad, View
from opdsl.ir.primitives.quick_steps import Compute, quick_step
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Pieces, Reduce
from opdsl.ir.primitives.scans import running_extreme
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.casts import with_one_nan
from opdsl.numerics.dtypes import F32, F64, Array

# These give the same result for every NaN.
_BLIND = Elementwise | Cast | Compare | Reduce | Pieces | Cumsum | Matmul | GroupedMatmul | Argsort
_READING_BITS = Bitcast | View | Iteration
_MAKING_ARRAYS = (
    Elementwise | Compare | Lookup | Reduce | Matmul | GroupedMatmul | Argsort | Scatter
) | (Concat | Insert | Pad)
_MAY_FAIL = Gather | Scatter | GroupedMatmul | Iteration
_AT_HAND = Known | Tensor
_HELD, _TENSORS = 0, 1  # the places of a plan's two arguments


class Plan:
    """Threads may share it."""

    def __init__(
        self,
        steps: Sequence[Step],
        results: Sequence[tuple[Node, Block]],
        bindings: Bindings,
        owns_results: bool,
        is_native: bool,
    ) -> None:
        """If it owns its results, each is a row-major array that shares no memory."""
        builder = _Builder(bindings, _showing_nans(steps, [root for root, _ in results]))
        for step in steps:
            builder.add(step)
        places = [builder.place_of(root, block) for root, block in results]
        code = builder.code
        self._results = tuning.tune(code, places, owns_results, is_native)
        self._constants = [each.constant for each in code[2:]]
        spent = tuning.last_reads(code, self._results)
        self._calls = [
            (each.compute, each.reads, place, spent[place])
            for place, each in enumerate(code)
            if each.compute
        ]

    @staticmethod
    def of_whole(roots: Sequence[Node], bindings: Bindings, is_native: bool) -> Plan:
        """It leaves out no part of a node, and so meets every error that `interpret` does."""
        steps, blocks = [], dict[Node, Block]()
        for node in walk(roots):
            blocks[node] = block = whole(bindings.sizes(node.shape))
            needed = [blocks[x] for x in node.operands]
            if not node.primitive.is_pointwise and volume(block):
                rule = node.primitive.operand_block
                needed = [rule(node, place, block, bindings) for place in range(len(needed))]
            steps.append(Step(node, block, needed))
        results = [(root, blocks[root]) for root in roots]
        return Plan(steps, results, bindings, owns_results=True, is_native=is_native)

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
        primitive, shape = node.primitive, extents(block)
        if isinstance(primitive, _AT_HAND):
            return
        if isinstance(primitive, Result) and (run := self._loops.get(node.operands[0])):
            lanes, place = run
            if lanes == needed[0]:
                self._record(node, block, self._result_of(place, node, primitive.index, shape))
                return
        reads = tuple(map(self.place_of, node.operands, needed))
        if 0 in shape:
            self._record(node, block, Instruction(self._usual(node, None), reads, shape, node))
        elif isinstance(primitive, Iteration):
            self._add_loop(primitive, node, block, reads)
        else:
            self._record(node, block, self._instruction(node, block, shape, reads))

    def _instruction(
        self, node: Node, block: Block, shape: Sizes, reads: tuple[int, ...]
    ) -> Instruction:
        usual, constants = self._usual(node, block), [self.code[at].constant for at in reads]
        compute = quick_step(node, block, self.bindings, usual, constants)
        made = Instruction(compute, reads, shape, node, _makes_array(node, compute is not usual))
        made.is_new |= compute is np.where
        is_shown = node in self.showing_nans and node.dtype in (F32, F64)
        if is_shown and isinstance(node.primitive, _BLIND):
            if compute is not usual:
                made.dtype = node.dtype
                return Instruction(with_one_nan, (self._append(made),), shape, keeps_elements=True)
            made.settles_nans = True
        return made

    def _add_loop(self, loop: Iteration, node: Node, block: Block, reads: tuple[int, ...]) -> None:
        """Its results are packed into records only if something needs those."""
        place = self._append(
            Instruction(loop.prepared(node, block, self.bindings), reads, (), node)
        )
        self._loops[node] = block, place
        pack = functools.partial(loop.records_of, node=node, block=block, bindings=self.bindings)
        self._record(node, block, Instruction(pack, (place,), extents(block), is_new=True))

    def _result_of(self, place: int, node: Node, index: int, shape: Sizes) -> Instruction:
        """A running extreme has only one, which is a step like any other."""
        loop = self.code[place]
        if (run := loop.compute) and loop.node and running_extreme(loop.node.primitive):
            return Instruction(
                lambda x: _result(index, shape, run(x)), loop.reads, shape, loop.node
            )
        return Instruction(functools.partial(_result, index, shape), (place,), shape, node)

    def place_of(self, node: Node, block: Block) -> int:
        for outer, place in self._places[node]:
            if outer == block:
                return place
        shape = extents(block)
        if 0 in shape:
            empty = np.empty(shape, node.dtype.carrier)
            return self._append(Instruction(shape=shape, constant=empty))
        if isinstance(node.primitive, Known):
            part = np.asarray(node.primitive.values.held[block])
            return self._record(node, block, Instruction(shape=shape, constant=part))
        for outer, place in self._places[node]:
            if contains(outer, block):
                crop = operator.itemgetter(relative(block, outer))
                return self._record(node, block, Instruction(crop, (place,), shape))
        sizes = self.bindings.sizes(node.shape)
        self._record(node, whole(sizes), _fetch(node, sizes))
        return self.place_of(node, block)

    def _usual(self, node: Node, block: Block | None) -> Compute:
        """No block stands for the whole."""
        primitive, bindings = node.primitive, self.bindings
        if block is None:
            return lambda *operands: np.asarray(primitive.evaluate(node, operands, bindings))
        return lambda *xs: np.asarray(primitive.evaluate_block(node, xs, block, bindings))

    def _record(self, node: Node, block: Block, instruction: Instruction) -> int:
        instruction.dtype = node.dtype
        self._places[node].append((block, place := self._append(instruction)))
        return place

    def _append(self, instruction: Instruction) -> int:
        if (node := instruction.node) and not running_extreme(node.primitive):
            instruction.may_fail = isinstance(node.primitive, _MAY_FAIL)
        self.code.append(instruction)
        return len(self.code) - 1


def _result(index: int, shape: Sizes, values: Sequence[Array]) -> Array:
    return values[index] if values[index].shape == shape else np.broadcast_to(values[index], shape)


def _fetch(node: Node, shape: Sizes) -> Instruction:
    if isinstance(node.primitive, Tensor):
        return Instruction(operator.itemgetter(node.primitive.tensor), (_TENSORS,), shape)
    return Instruction(operator.itemgetter(node), (_HELD,), shape)


def _makes_array(node: Node, is_quick: bool) -> bool:
    """Whether its step's result is sure to share no memory with an operand."""
    if isinstance(node.primitive, Cast):
        return node.dtype.bits != node.operands[0].dtype.bits >= 8
    if isinstance(node.primitive, Gather):
        return not is_quick  # which takes one place as a view
    return isinstance(node.primitive, _MAKING_ARRAYS)
