"""Primitives that move elements to places that depend on data, or that find such places."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from opdsl.ir.blocks import Block, spanning
from opdsl.ir.nodes import Along, Bindings, Need, Node, Obligations, Primitive, TensorType, Whole
from opdsl.ir.primitives.elementwise import (
    NUMBERS,
    broadcast_needs,
    broadcast_shape,
    common_dtype,
    require_kind,
)
from opdsl.ir.sizes import ONE, Shape, Size
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import I64, Array
from opdsl.numerics.extremes import extremes_at
from opdsl.numerics.long_products import products_at
from opdsl.numerics.segments import with_rows_added
from opdsl.numerics.sorting import stable_order
from opdsl.support.errors import Diagnostic, Mistake, OpdslError

_SHORTEST_ROW = 16  # elements, which repay sorting their position
_MOST_KEPT_STARTS = 1 << 12


def _with(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Outside(Enum):
    """What becomes of an index that is out of range."""

    ERROR = "error"
    SKIP = "skip"  # a negative one too


@dataclass(frozen=True)
class _Indexed(Primitive):
    """Its second operand holds positions along `axis` of its first."""

    axis: int
    site: Diagnostic = field(repr=False)  # where to point at a bad position
    outside: Outside

    def _other_axes(self, operands: Sequence[TensorType], require: Obligations) -> Shape:
        if len({operand.rank for operand in operands}) > 1:
            shown = " and ".join(map(str, operands))
            hint = "`none` in a subscript adds an axis, as in `index[:, none]`"
            raise Mistake(f"`{self.name}` needs the same number of axes in {shown}", hint)
        shapes = [_with(operand.shape, self.axis, ONE) for operand in operands]
        return broadcast_shape(self.name, shapes, require)

    def _positions(self, operands: Sequence[Array]) -> Array:
        """From 0, and -1 for one to skip. Otherwise a negative position counts from the end."""
        index, size = operands[1], operands[0].shape[self.axis]
        positions = index.astype(np.intp, order="C", copy=False)
        if not index.size or np.maximum.reduce(positions.view(np.uintp), None) < size:
            return positions
        if self.outside is Outside.SKIP:
            return np.where(positions.view(np.uintp) < size, positions, -1)
        for position in int(index.min()), int(index.max()):
            if not -size <= position < size:
                message = f"the index {position} is outside an axis of size {size}"
                hint = "pass over such an index with `outside = skip`, or limit it with `clip`"
                raise OpdslError(replace(self.site, message=message, hint=hint))
        return np.where(positions < 0, positions + size, positions)

    def nearest(self, index: Array, size: int) -> Array:
        """For any numbers, the nearest indices that are no error."""
        low, high = (-1, size) if self.outside is Outside.SKIP else (-size, size - 1)
        return np.asarray(np.clip(index, low, high), np.intp)

    def _needs(self, node: Node, operand: int, is_whole: bool) -> Sequence[Need]:
        needs = broadcast_needs(node.operands[operand].shape, node.shape)
        return [Whole(0) if is_whole and a == self.axis else need for a, need in enumerate(needs)]


@dataclass(frozen=True)
class Gather(_Indexed):
    """An index that is skipped gives an element whose bits are 0."""

    name = "take_along"

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        x, index = operands
        shape = self._other_axes(operands, require)
        return TensorType(x.dtype, _with(shape, self.axis, index.shape[self.axis]))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        x, positions = operands[0], self._positions(operands)
        if not x.shape[self.axis]:  # so all are skipped
            x = np.zeros((*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :]), x.dtype)
        taken = _take_along(x, positions, self.axis)
        if self.outside is Outside.SKIP and np.count_nonzero(skipped := positions < 0):
            np.copyto(taken, np.zeros((), taken.dtype), where=skipped)
        return taken

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return self._needs(node, operand, is_whole=operand == 0)


def _take_along(x: Array, positions: Array, axis: int) -> Array:
    """As NumPy's, but what shares a position is moved as one run."""
    if 4 * positions.size >= x.size:  # a copy is quicker to pick from than a view
        x = np.ascontiguousarray(x)
    if math.prod(positions.shape[:axis] + positions.shape[axis + 1 :]) == 1:
        if x.flags.c_contiguous:  # or `take` would copy all of it first
            return x.take(positions.ravel(), axis, mode="wrap")
        return x[(slice(None),) * axis + (positions.ravel(),)]
    indexed = 1 + max(a for a, n in enumerate(positions.shape) if n != 1 or a == axis)
    leading, positions = x.shape[:indexed], positions.reshape(positions.shape[:indexed])
    if x.flags.c_contiguous:
        runs = x.reshape(math.prod(leading), *x.shape[indexed:])
        return runs.take(_row_major(leading, axis, positions), 0, mode="wrap")
    grid: list[Array] = list(np.indices(leading, sparse=True))
    grid[axis] = positions
    return np.asarray(x[tuple(grid)])


def _row_major(shape: Sequence[int], axis: int, positions: Array) -> Array:
    """The places in a tensor of this shape that have these positions on one axis."""
    if len(shape) == 1:
        return positions
    step = math.prod(shape[axis + 1 :])
    is_small = math.prod(shape[:axis]) * step <= _MOST_KEPT_STARTS
    starts = (_line_starts if is_small else _line_starts.__wrapped__)(tuple(shape), axis)
    return np.asarray(starts + (positions if step == 1 else positions * step))


@functools.lru_cache(maxsize=64)
def _line_starts(shape: tuple[int, ...], axis: int) -> Array:
    """The row-major place of the first element of each line along an axis."""
    before, after = shape[:axis], shape[axis + 1 :]
    slabs = np.arange(math.prod(before)) * math.prod(shape[axis:])
    return (slabs[:, None] + np.arange(math.prod(after))).reshape(*before, 1, *after)


class Combine(Enum):
    """What becomes of the values that meet at one place, the one already there included."""

    LAST = "last"
    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"


_COMBINERS: dict[Combine, np.ufunc] = {
    Combine.SUM: np.add,
    Combine.PROD: np.multiply,
    Combine.MAX: np.maximum,
    Combine.MIN: np.minimum,
}


@dataclass(frozen=True)
class Scatter(_Indexed):
    """The first operand, with the third put at the positions that the second gives."""

    name = "scatter"
    combine: Combine

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        into, index, values = operands
        common_dtype(self.name, [into, values])
        if self.combine is not Combine.LAST:
            require_kind(self.name, into.dtype, NUMBERS)
        others = self._other_axes(operands, require)
        broadcast_shape(self.name, [index.shape, values.shape], require)
        for size, wanted in zip(_with(into.shape, self.axis, ONE), others, strict=True):
            require.equal(size, wanted, f"`scatter` cannot put {values} into {into}")
        return into

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        into, index, values = operands
        if self.combine is Combine.SUM and node.dtype.is_float and self._moves_rows(operands):
            rows, added = (x.swapaxes(0, self.axis) for x in (into, values))
            sums = with_rows_added(rows, self._positions(operands).ravel(), added, node.dtype)
            if sums is not None:
                return sums.swapaxes(0, self.axis)
        places, values = self.spread(into, index, values)
        if self.combine is Combine.LAST:
            result = into.flatten()
            result[places] = values
            return result.reshape(into.shape)
        wide = np.float64 if node.dtype.is_float else node.dtype.carrier
        result = node.dtype.decode(into).astype(wide).flatten()
        amounts = node.dtype.decode(values).astype(wide)
        if self.combine is Combine.PROD and node.dtype.is_float:
            result = products_at(result, places, amounts)
        elif self.combine is not Combine.SUM and node.dtype.is_float:
            result = extremes_at(result, _COMBINERS[self.combine], places, amounts)
        else:
            _COMBINERS[self.combine].at(result, places, amounts)
        return narrow(result.reshape(into.shape), node.dtype)

    def _moves_rows(self, operands: Sequence[Array]) -> bool:
        """Whether each position serves a long run of values, as a segment's id does a row."""
        into, index, values = operands
        count, run = index.shape[self.axis], math.prod(into.shape[self.axis + 1 :])
        is_full = values.shape == (*into.shape[: self.axis], count, *into.shape[self.axis + 1 :])
        return index.size == count and is_full and run >= _SHORTEST_ROW

    def spread(self, into: Array, index: Array, values: Array) -> tuple[Array, Array]:
        """Each value that is put, in order, after its row-major place in `into`."""
        positions = self._positions([into, index])
        places = _row_major(into.shape, self.axis, positions)
        if places.shape != values.shape:
            places, values = np.broadcast_arrays(places, values)
        if self.outside is Outside.SKIP and np.count_nonzero(positions < 0):
            is_put = np.broadcast_to(positions >= 0, places.shape)
            return places[is_put], values[is_put]
        return places.ravel(), values.ravel()

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return self._needs(node, operand, is_whole=operand > 0)

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return spanning(block, [self.axis], bindings.sizes(node.shape))


@dataclass(frozen=True)
class Argsort(Primitive):
    """Equal elements keep their order in both directions. NaN is above everything."""

    name = "argsort"
    axis: int
    descending: bool

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(I64, operands[0].shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return stable_order(node.operands[0].dtype.decode(operands[0]), self.axis, self.descending)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Whole(0) if axis == self.axis else Along(axis) for axis in range(node.type.rank)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return spanning(block, [self.axis], bindings.sizes(node.shape))


class Side(Enum):
    """Whether a value goes before the elements that equal it, or after them."""

    LEFT = "left"
    RIGHT = "right"


@dataclass(frozen=True)
class SearchSorted(Primitive):
    """For each of the second operand's values, its place in the first operand's row."""

    name = "searchsorted"
    side: Side

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        rows, values = operands
        common_dtype(self.name, operands)
        if not rows.rank or (rows.rank > 1 and rows.rank != values.rank):
            hint = "it takes one row, or a row for each row of the values"
            raise Mistake(f"`searchsorted` cannot look for {values} in {rows}", hint)
        for size, wanted in zip(rows.shape[:-1], values.shape, strict=False):
            require.equal(size, wanted, f"`searchsorted` cannot look for {values} in {rows}")
        return TensorType(I64, values.shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        rows, values = map(node.operands[0].dtype.decode, operands)
        # In a row that is out of order, NumPy's answer depends on the value that it sought before.
        rows = np.maximum.accumulate(rows, -1)
        if rows.ndim == 1:
            return np.asarray(rows.searchsorted(values, self.side.value), I64.carrier)
        places = np.empty(values.shape, I64.carrier)
        for at in np.ndindex(rows.shape[:-1]):
            places[at] = np.searchsorted(rows[at], values[at], self.side.value)
        return places

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        along = [Along(axis) for axis in range(node.operands[operand].type.rank)]
        return along if operand else [*along[:-1], Whole(0)]


@dataclass(frozen=True)
class GroupOfRows(SearchSorted):
    """A search among the ends of groups, none of which may have a negative count."""

    name = "group_of_rows"
    site: Diagnostic = field(repr=False)  # where to point at a bad end

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        ends = [0, *operands[0].tolist()]
        for group, (start, end) in enumerate(itertools.pairwise(ends)):
            if end < start:
                message = f"group {group} runs from row {start} to row {end}"
                raise OpdslError(replace(self.site, message=message, hint="no count is negative"))
        return super().evaluate(node, operands, bindings)
