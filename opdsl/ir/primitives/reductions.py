"""Primitives that combine the elements along an axis. Each is computed wide and rounded once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal

import numpy as np

from opdsl.ir.blocks import Block, Sizes, Tiling, aligned, clipped, extents, spanning, whole
from opdsl.ir.nodes import Along, Bindings, Need, Node, Obligations, Primitive, TensorType, Whole
from opdsl.ir.primitives.elementwise import (
    NUMBERS,
    broadcast_needs,
    broadcast_shape,
    common_dtype,
    require_kind,
)
from opdsl.ir.sizes import ONE, Size
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import F16, F64, I64, Array, DType
from opdsl.numerics.extremes import extreme_of
from opdsl.numerics.halves import widened
from opdsl.numerics.long_products import products_of
from opdsl.numerics.products import PANEL, float_product, integer_product
from opdsl.support.errors import Diagnostic, Mistake, OpdslError

# A sum of more terms than this adds up pieces first, so that it never needs all its terms at once.
LONG_SUM = 1 << 20
PIECE = 1 << 16


def _widened(held: Array, dtype: DType) -> Array:
    """As f64, or as integers that wrap at 64 bits; contiguous, so that sums have one order."""
    return widened(held, dtype, np.float64 if dtype.is_float else np.int64)


def _check_accumulator(what: str, operand: DType, acc: DType) -> None:
    require_kind(what, acc, NUMBERS)
    if operand.is_float != acc.is_float or not acc.holds(operand):
        raise Mistake(
            f"`{what}` cannot accumulate {operand} in {acc}",
            "the accumulator must hold every value of the operand; cast the operand or the result",
        )


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduced axes stay, with size 1."""

    name = "reduce"
    combine: Literal["sum", "prod", "max", "min"]
    axes: tuple[int, ...]
    acc: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        if self.combine in ("sum", "prod"):
            _check_accumulator(self.combine, x.dtype, self.acc)
        shape = tuple(ONE if axis in self.axes else size for axis, size in enumerate(x.shape))
        return TensorType(self.acc, shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        if self.combine == "sum" and self.term_count(operands[0].shape) > LONG_SUM:
            total = self.in_pieces(node, operands[0].shape)
            (pieces,) = total.operands
            sums = pieces.primitive.evaluate(pieces, operands, bindings)
            return self.evaluate(total, [sums], bindings)
        return self.combined(operands[0], node.operands[0].dtype)

    def term_count(self, shape: Sizes) -> int:
        return math.prod(shape[axis] for axis in self.axes)

    def in_pieces(self, node: Node, shape: Sizes) -> Node:
        """The same reduction of an operand of this shape, over the results of its pieces."""
        (x,) = node.operands
        cut = Tiling.in_runs(tuple(n if a in self.axes else 1 for a, n in enumerate(shape)), PIECE)
        dtype = (F64 if x.dtype.is_float else I64) if self.combine == "sum" else x.dtype
        counts = (Size.of(cut.counts[a]) if a in self.axes else n for a, n in enumerate(x.shape))
        pieces = Pieces(replace(self, acc=dtype), cut.tile)
        return Node(self, (Node(pieces, (x,), TensorType(dtype, tuple(counts))),), node.type)

    def combined(self, held: Array, dtype: DType) -> Array:
        if self.combine == "prod" and dtype.is_float:
            return narrow(products_of(lines_of(_widened(held, dtype), self.axes)), self.acc)
        if self.combine in ("sum", "prod"):
            reduce = np.add.reduce if self.combine == "sum" else np.multiply.reduce
            return narrow(reduce(_widened(held, dtype), self.axes, keepdims=True), self.acc)
        # NumPy compares f16 an element at a time.
        numbers = widened(held, dtype, np.float32) if dtype is F16 else dtype.decode(held)
        if numbers.size:
            return narrow(extreme_of(numbers, self.pick, self.axes), dtype)
        lowest, highest = (-np.inf, np.inf) if dtype.is_float else (dtype.min, dtype.max)
        initial = lowest if self.combine == "max" else highest
        return narrow(self.pick.reduce(numbers, self.axes, keepdims=True, initial=initial), dtype)

    @property
    def pick(self) -> np.ufunc:
        """Of an extreme."""
        return np.maximum if self.combine == "max" else np.minimum

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Whole(a) if a in self.axes else Along(a) for a in range(node.type.rank)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        """NumPy adds in another order once an axis behind a reduced one is cut down to size 1."""
        parts = list(block)
        for axis in set(range(min(self.axes, default=len(block)), len(block))) - set(self.axes):
            size = node.shape[axis].evaluate(bindings.dims)
            start = min(parts[axis].start, size - 2)
            parts[axis] = clipped(start, max(parts[axis].stop, start + 2), size)
        return tuple(parts)


@dataclass(frozen=True)
class Pieces(Primitive):
    """Reduces each piece of its operand, of the extents `tile`, to one element."""

    reduce: Reduce
    tile: Sizes

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        (x,), axes = operands, self.reduce.axes
        kept = set(range(x.ndim)) - set(axes)
        pieces = Tiling(x.shape, self.tile)
        result = np.empty(pieces.counts, node.dtype.carrier)
        for place in np.ndindex(*(1 if a in kept else n for a, n in enumerate(result.shape))):
            block = spanning(tuple(slice(at, at + 1) for at in place), kept, x.shape)
            piece = x[self._terms(block, x.shape)]
            result[block] = self.reduce.combined(piece, node.operands[0].dtype)
        return result

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return self.reduce.cover(node, block, bindings)

    def operand_block(self, node: Node, operand: int, block: Block, bindings: Bindings) -> Block:
        return self._terms(block, bindings.sizes(node.operands[0].shape))

    def _terms(self, block: Block, shape: Sizes) -> Block:
        parts = zip(block, self.tile, shape, strict=True)
        return tuple(clipped(part.start * step, part.stop * step, n) for part, step, n in parts)


class Order(Enum):
    """The order of a running sum's additions. The hardware's two round after each one."""

    EXACT = "exact"
    LINEBYLINE = "linebyline"
    SKLANSKY = "sklansky"


@dataclass(frozen=True)
class Cumsum(Primitive):
    name = "cumsum"
    axis: int
    acc: DType
    order: Order

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        _check_accumulator(self.name, operands[0].dtype, self.acc)
        return TensorType(self.acc, operands[0].shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        wide = _widened(operands[0], node.operands[0].dtype)
        if self.order is Order.EXACT or not self.acc.is_float:
            return narrow(np.cumsum(wide, self.axis), self.acc)
        lines = np.moveaxis(self._rounded(wide), self.axis, 0).copy()
        if self.order is Order.SKLANSKY:
            self._add_as_sklansky(lines)
        elif self.acc.is_coded:
            for at in range(1, len(lines)):
                lines[at] = self._rounded(lines[at] + lines[at - 1])
        else:
            np.add.accumulate(lines, out=lines)
        return narrow(np.moveaxis(lines, 0, self.axis), self.acc)

    def _add_as_sklansky(self, lines: Array) -> None:
        index = np.arange(len(lines))
        for level in range(max(len(lines) - 1, 0).bit_length()):
            upper = index[index >> level & 1 == 1]
            lines[upper] = self._rounded(lines[upper] + lines[(upper >> level << level) - 1])

    def _rounded(self, numbers: Array) -> Array:
        return self.acc.decode(narrow(numbers, self.acc))

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Along(axis, running=axis == self.axis) for axis in range(node.type.rank)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return spanning(block, [self.axis], bindings.sizes(node.shape))


@dataclass(frozen=True)
class Matmul(Primitive):
    name = "matmul"
    acc: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        a, b = operands
        if min(a.rank, b.rank) < 2:
            raise Mistake(f"`matmul` takes matrices or batches of them, not {a} and {b}")
        _check_accumulator(self.name, common_dtype(self.name, operands), self.acc)
        require.equal(a.shape[-1], b.shape[-2], f"`matmul` cannot contract {a} with {b}")
        batch = broadcast_shape(self.name, [a.shape[:-2], b.shape[:-2]], require)
        return TensorType(self.acc, (*batch, a.shape[-2], b.shape[-1]))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        a, b = operands
        return self.product(a, b, node.operands[0].dtype)

    def product(self, a: Array, b: Array, dtype: DType) -> Array:
        if dtype.is_float:
            return narrow(float_product(_widened(a, dtype), _widened(b, dtype)), self.acc)
        return narrow(integer_product(a, b), self.acc)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        rank = node.type.rank
        matrix: list[Need] = [Whole(0), Along(rank - 1)] if operand else [Along(rank - 2), Whole(0)]
        return broadcast_needs(node.operands[operand].shape[:-2], node.shape[:-2]) + matrix

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        """Whole panels: they fix the order of a float's sums, and BLAS is slow on fewer rows."""
        panels = map(aligned, block[-2:], PANEL, bindings.sizes(node.shape[-2:]))
        return (*block[:-2], *panels)


@dataclass(frozen=True)
class GroupedMatmul(Primitive):
    """Runs of the first operand's rows, each times its own matrix. The third has their ends."""

    name = "grouped_matmul"
    acc: DType
    site: Diagnostic = field(repr=False)  # where to point at a bad end

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        a, b, ends = operands
        if (a.rank, b.rank, ends.rank) != (2, 3, 1):
            shapes = "[M, K], then [groups, K, N] or [K, N], and [groups]"
            raise Mistake(f"`{self.name}` takes {shapes}, not {a}, {b} and {ends}")
        _check_accumulator(self.name, common_dtype(self.name, [a, b]), self.acc)
        require.equal(a.shape[1], b.shape[1], f"`{self.name}` cannot contract {a} with {b}")
        require.equal(b.shape[0], ends.shape[0], f"`{self.name}` needs an end for each of {b}")
        return TensorType(self.acc, (a.shape[0], b.shape[2]))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        (a, b, ends), dtype = operands, node.operands[0].dtype
        result = np.zeros(extents(block), np.float64 if dtype.is_float else np.int64)
        a = _widened(a, dtype) if dtype.is_float else a
        for group, rows in self.runs(ends, block[0], bindings.sizes(node.shape)[0]):
            if dtype.is_float:
                result[rows] = float_product(a[rows], _widened(b[group], dtype))
            else:
                result[rows] = integer_product(a[rows], b[group])
        return narrow(result, self.acc)

    def spans(self, ends: Array, count: int) -> list[tuple[int, int]]:
        spans = list(itertools.pairwise([0, *ends.tolist()]))
        for group, (start, end) in enumerate(spans):
            if not start <= end <= count:
                message = f"group {group} runs from row {start} to row {end}, of {count} rows"
                hint = "the ends are the running sum of the groups' sizes"
                raise OpdslError(replace(self.site, message=message, hint=hint))
        return spans

    def runs(self, ends: Array, rows: slice, count: int) -> Iterator[tuple[int, slice]]:
        """The rows of one group in one panel, counted from the start of `rows`."""
        for group, (start, end) in enumerate(self.spans(ends, count)):
            at, end = max(start, rows.start), min(end, rows.stop)
            while at < end:
                stop = min(at - at % PANEL[0] + PANEL[0], end)
                yield group, slice(at - rows.start, stop - rows.start)
                at = stop

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        needs: list[list[Need]] = [[Along(0), Whole(0)], [Whole(1), Whole(0), Along(1)], [Whole(1)]]
        return needs[operand]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return Matmul(self.acc).cover(node, block, bindings)


@dataclass(frozen=True)
class SplitMatmul(GroupedMatmul):
    """A product for each run of the terms: of the first operand's columns and the second's rows."""

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        a, b, ends = operands
        _check_accumulator(self.name, common_dtype(self.name, [a, b]), self.acc)
        require.equal(a.shape[1], b.shape[0], f"`{self.name}` cannot contract {a} with {b}")
        return TensorType(self.acc, (ends.shape[0], a.shape[0], b.shape[1]))

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        (a, b, ends), dtype = operands, node.operands[0].dtype
        result = np.empty(extents(block), self.acc.carrier)
        for group, (start, end) in enumerate(self.spans(ends, len(b))[block[0]]):
            result[group] = Matmul(self.acc).product(a[:, start:end], b[start:end], dtype)
        return result

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        needs: list[list[Need]] = [[Along(1), Whole(0)], [Whole(0), Along(2)], [Whole(1)]]
        return needs[operand]


def term_count(node: Node, bindings: Bindings) -> int:
    """The length of the longest sum in a node's result; 1 if it is no sum."""
    match node.primitive:
        case Matmul() | GroupedMatmul():
            return bindings.sizes(node.operands[0].shape)[-1]
        case Cumsum(axis=axis):
            return bindings.sizes(node.shape)[axis]
        case Reduce("sum") as reduce:
            return reduce.term_count(bindings.sizes(node.operands[0].shape))
    return 1


def lines_of(values: Array, axes: Sequence[int]) -> Array:
    """In the shape of a reduction over `axes`, with the terms of each element on one more axis."""
    shape = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
    count = math.prod(values.shape[axis] for axis in axes)
    return np.moveaxis(values, axes, range(-len(axes), 0)).reshape(*shape, count)
