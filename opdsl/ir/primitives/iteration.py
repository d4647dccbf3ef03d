"""What loops and scans share: one node runs the body, and one more stands for each result.

The first node's value is a record of all results for each index of the body's lanes. It is thus a
tensor like any other, which can be cut into blocks, held in memory and shared.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opdsl.ir.blocks import Block, extents, spanning, volume, whole
from opdsl.ir.nodes import (
    Along,
    Bindings,
    Need,
    Node,
    Obligations,
    Primitive,
    TensorType,
    Whole,
    walk,
)
from opdsl.ir.primitives.bodies import Body, Lanes, Medium, Turn, V
from opdsl.ir.primitives.elementwise import Bitcast
from opdsl.ir.primitives.movement import View
from opdsl.ir.primitives.quick_steps import Compute, quick_step, remembering_factors
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.sizes import ZERO, Shape, Size, ceil_div, product
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BY_SPELLING, F32, F64, Array, DType
from opdsl.support.errors import Diagnostic


@dataclass(frozen=True)
class Result(Primitive):
    """One result of its operand, a loop or a scan."""

    name = "result"
    index: int
    type: TensorType
    lanes: Lanes = field(repr=False)
    offset: Size = field(repr=False)  # in a record, in bytes

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return self.type

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.within(operands[0], bindings)

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        others = [axis for axis, lane in enumerate(self.lanes) if lane is None]
        return spanning(block, others, bindings.sizes(node.shape))

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [*map(Along, self.lane_axes), Whole(0)]

    @functools.cached_property
    def lane_axes(self) -> list[int]:
        return [self.lanes.index(lane) for lane in range(len(self.lanes) - self.lanes.count(None))]

    @functools.cached_property
    def own_shape(self) -> Shape:
        """Of its part of one record."""
        return tuple(n for n, lane in zip(self.type.shape, self.lanes, strict=True) if lane is None)

    def within(self, records: Array, bindings: Bindings) -> Array:
        """A view of this result."""
        own, width = bindings.sizes(self.own_shape), _width(self.type.dtype)
        start = bindings.sizes([self.offset])[0] // width
        if records.strides[-1] != records.itemsize:
            records = records.copy()
        part = records.view(self.type.dtype.carrier)[..., start : start + math.prod(own)]
        return part.reshape(records.shape[:-1] + own).transpose(self._places_in_records)

    @functools.cached_property
    def _places_in_records(self) -> list[int]:
        """For each of its axes. There the lanes come first."""
        others = itertools.count(len(self.lane_axes))
        return [next(others) if lane is None else lane for lane in self.lanes]


def _width(dtype: DType) -> int:
    return np.dtype(dtype.carrier).itemsize


@dataclass(frozen=True)
class Iteration(Primitive):
    """Runs a body. Each operand has the axes of the parameter at its place."""

    body: Body
    site: Diagnostic

    def outcomes(self) -> list[tuple[TensorType, Lanes]]:
        return [(result.type, self.body.lanes[result]) for result in self.body.results]

    def run(
        self, operands: Sequence[V], lanes: Block, bindings: Bindings, medium: Medium[V]
    ) -> list[V]:
        """Each result, on a part of the lanes."""
        raise NotImplementedError

    @functools.cached_property
    def results(self) -> list[Result]:
        """In a record the widest come first, so that each is aligned."""
        results, offset = {}, ZERO
        outcomes = sorted(enumerate(self.outcomes()), key=lambda each: -_width(each[1][0].dtype))
        for index, (tensor, lanes) in outcomes:
            results[index] = Result(index, tensor, lanes, offset)
            offset += product(results[index].own_shape) * _width(tensor.dtype)
        return [results[index] for index in sorted(results)]

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        results = self.results
        length = sum((product(x.own_shape) * _width(x.type.dtype) for x in results), ZERO)
        lanes = (results[0].type.shape[axis] for axis in results[0].lane_axes)
        word = max(_width(result.type.dtype) for result in results)
        return TensorType(BY_SPELLING[f"u{8 * word}"], (*lanes, ceil_div(length, word)))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        if not volume(block):
            return np.zeros(extents(block), node.dtype.carrier)
        return self.records_of(
            self.prepared(node, block, bindings)(*operands), node, block, bindings
        )

    def prepared(self, node: Node, block: Block, bindings: Bindings) -> Callable[..., list[Array]]:
        """From the operands to each result of a block. It keeps its steps between calls."""
        quick, exact = _Arrays(bindings, is_quick=True), _Arrays(bindings, is_quick=False)

        def values_of(*operands: Array) -> list[Array]:
            values = self._quick_values(node, operands, block[:-1], quick)
            return values or self.run(operands, block[:-1], bindings, exact)

        return values_of

    def records_of(
        self, values: Sequence[Array], node: Node, block: Block, bindings: Bindings
    ) -> Array:
        records = np.zeros(extents(block), node.dtype.carrier)
        for result, value in zip(self.results, values, strict=True):
            result.within(records, bindings)[...] = value
        return records

    def _quick_values(
        self, node: Node, operands: Sequence[Array], lanes: Block, medium: _Arrays
    ) -> list[Array] | None:
        """None if it could show that quick steps have made another NaN."""
        if self._reads_bits:
            return None
        values = self.run_quickly(operands, lanes, medium.bindings, medium)
        dtypes = [result.dtype for result in self.body.results]
        if not any(map(_has_nan, values, dtypes)):
            return values
        # Steps make just one NaN, so any other in a result would have come in as an operand.
        given = zip(operands, node.operands, strict=True)
        if any(_settled(x, each.dtype).tobytes() != x.tobytes() for x, each in given):
            return None
        return list(map(_settled, values, dtypes))

    def run_quickly(
        self, operands: Sequence[Array], lanes: Block, bindings: Bindings, medium: Medium[Array]
    ) -> list[Array]:
        """As `run`, by any short cut that changes only the bits of NaNs."""
        return self.run(operands, lanes, bindings, medium)

    @functools.cached_property
    def _reads_bits(self) -> bool:
        steps = with_bodies(self.body.nodes)
        return any(isinstance(node.primitive, Bitcast | View) for node in steps)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        lanes = self.body.lanes[self.body.parameters[operand]]
        return [Whole(axis) if lane is None else Along(lane) for axis, lane in enumerate(lanes)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return (*self.body.cover(block[:-1], bindings), *whole(bindings.sizes(node.shape[-1:])))


def _has_nan(held: Array, dtype: DType) -> bool:
    return dtype.is_float and bool(np.count_nonzero(np.isnan(dtype.decode(held))))


def _settled(held: Array, dtype: DType) -> Array:
    return narrow(dtype.decode(held), dtype) if _has_nan(held, dtype) else held


def with_bodies(nodes: Sequence[Node]) -> list[Node]:
    """`nodes`, and those in their bodies but for the parameters."""

    def inside(node: Node) -> Sequence[Node]:
        if not isinstance(node.primitive, Iteration):
            return ()
        return node.primitive.body.nodes[len(node.primitive.body.parameters) :]

    return walk(nodes, inside)


@dataclass(frozen=True)
class _Arrays:
    bindings: Bindings
    is_quick: bool
    minds_limits: bool = True
    _steps: dict[Node, tuple[Block, Compute]] = field(default_factory=dict)  # the latest of each

    def step(self, node: Node, block: Block) -> Compute:
        is_product = isinstance(node.primitive, Matmul) and node.dtype in (F32, F64)
        if self.is_quick and is_product and volume(block):
            return remembering_factors(node)
        if (latest := self._steps.get(node)) is None or latest[0] != block:
            latest = self._steps[node] = block, self._new_step(node, block)
        return latest[1]

    def _new_step(self, node: Node, block: Block) -> Compute:
        def usual(*operands: Array) -> Array:
            return np.asarray(node.primitive.evaluate_block(node, operands, block, self.bindings))

        if not volume(block):
            return lambda *_: np.empty(extents(block), node.dtype.carrier)
        return quick_step(node, block, self.bindings, usual) if self.is_quick else usual

    def begin(self, turn: Turn) -> None:
        pass

    def moved(self, values: Sequence[Array], move: Callable[[Sequence[Array]], Array]) -> Array:
        return move(values)

    def given(self, held: Array, dtype: DType) -> Array:
        return held

    def held(self, value: Array) -> Array:
        return value
