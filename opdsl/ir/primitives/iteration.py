"""What loops and scans share: one node runs the body, and one more stands for each result.

The first node's value is a record of all results for each index of the body's lanes. It is thus a
tensor like any other, which can be cut into blocks, held in memory and shared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import field

import numpy as np

from opdsl.errors import Diagnostic
from opdsl.ir.blocks import Block, extents, spanning, volume, whole
from opdsl.ir.bodies import Body, Lanes, Medium, Turn, V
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
from opdsl.ir.primitives.reductions import Matmul
from opdsl.ir.sizes import ZERO, Shape, Size, ceil_div, product
from opdsl.numerics.dtypes import F64, U64, Array, DType
from opdsl.records import record


@record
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

    @property
    def lane_axes(self) -> list[int]:
        return [self.lanes.index(lane) for lane in range(len(self.lanes) - self.lanes.count(None))]

    @property
    def own_shape(self) -> Shape:
        """Of its part of one record."""
        return tuple(n for n, lane in zip(self.type.shape, self.lanes, strict=True) if lane is None)

    def within(self, records: Array, bindings: Bindings) -> Array:
        """A view of this result."""
        own, width = bindings.sizes(self.own_shape), _width(self.type.dtype)
        start = self.offset.evaluate(bindings.dims) // width
        if records.strides[-1] != records.itemsize:
            records = records.copy()
        part = records.view(self.type.dtype.carrier)[..., start : start + math.prod(own)]
        return np.moveaxis(
            part.reshape(records.shape[:-1] + own), range(records.ndim - 1), self.lane_axes
        )


def _width(dtype: DType) -> int:
    return np.dtype(dtype.carrier).itemsize


@record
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

    def results(self) -> list[Result]:
        """In a record the widest come first, so that each is aligned."""
        results, offset = {}, ZERO
        outcomes = sorted(enumerate(self.outcomes()), key=lambda each: -_width(each[1][0].dtype))
        for index, (tensor, lanes) in outcomes:
            results[index] = Result(index, tensor, lanes, offset)
            offset += product(results[index].own_shape) * _width(tensor.dtype)
        return [results[index] for index in sorted(results)]

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        results = self.results()
        length = sum((product(x.own_shape) * _width(x.type.dtype) for x in results), ZERO)
        lanes = (results[0].type.shape[axis] for axis in results[0].lane_axes)
        return TensorType(U64, (*lanes, ceil_div(length, _width(U64))))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        records = np.zeros(extents(block), U64.carrier)
        if records.size:
            values = self.run(operands, block[:-1], bindings, _Arrays(bindings))
            for result, value in zip(self.results(), values, strict=True):
                result.within(records, bindings)[...] = value
        return records

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        lanes = self.body.lanes[self.body.parameters[operand]]
        return [Whole(axis) if lane is None else Along(lane) for axis, lane in enumerate(lanes)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return (*self.body.cover(block[:-1], bindings), *whole(bindings.sizes(node.shape[-1:])))


def with_bodies(nodes: Sequence[Node]) -> list[Node]:
    """`nodes`, and those in their bodies but for the parameters."""

    def inside(node: Node) -> Sequence[Node]:
        if not isinstance(node.primitive, Iteration):
            return ()
        return node.primitive.body.nodes[len(node.primitive.body.parameters) :]

    return walk(nodes, inside)


class _Arrays:
    minds_limits = True

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings

    def step(self, node: Node, block: Block) -> Callable[[Sequence[Array], Turn], Array]:
        evaluate, bindings = node.primitive.evaluate_block, self._bindings
        if not volume(block):
            return lambda *_: np.empty(extents(block), node.dtype.carrier)
        if isinstance(node.primitive, Matmul) and node.dtype.is_float:
            return self._product(node, block)
        return lambda operands, _: np.asarray(evaluate(node, operands, block, bindings))

    def _product(self, node: Node, block: Block) -> Callable[[Sequence[Array], Turn], Array]:
        """A factor that is the same array on every turn is widened once."""
        factors = tuple(Node(x.primitive, (), TensorType(F64, x.shape)) for x in node.operands)
        wide = Node(node.primitive, factors, node.type)
        latest: dict[int, tuple[Array, Array]] = {}

        def compute(operands: Sequence[Array], _: Turn) -> Array:
            for place, held in enumerate(operands):
                if place not in latest or latest[place][0] is not held:
                    numbers = node.operands[place].dtype.decode(held)
                    latest[place] = held, np.asarray(numbers, np.float64, order="C")
            widened = [each for _, each in latest.values()]
            return wide.primitive.evaluate_block(wide, widened, block, self._bindings)

        return compute

    def moved(self, values: Sequence[Array], move: Callable[[Sequence[Array]], Array]) -> Array:
        return move(values)

    def given(self, held: Array, dtype: DType) -> Array:
        return held

    def held(self, value: Array) -> Array:
        return value
