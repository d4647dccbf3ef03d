"""Primitives that move elements to places that depend on data, or that find such places."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from enum import Enum

import numpy as np

from opdsl.errors import Diagnostic, Mistake, OpdslError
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
from opdsl.records import record


def _with(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@record
class _Indexed(Primitive):
    """Its second operand holds positions along `axis` of its first."""

    axis: int
    site: Diagnostic = field(repr=False)  # where to point at a bad position

    def _other_axes(self, operands: Sequence[TensorType], require: Obligations) -> Shape:
        if len({operand.rank for operand in operands}) > 1:
            shown = " and ".join(map(str, operands))
            hint = "`none` in a subscript adds an axis, as in `index[:, none]`"
            raise Mistake(f"`{self.name}` needs the same number of axes in {shown}", hint)
        shapes = [_with(operand.shape, self.axis, ONE) for operand in operands]
        return broadcast_shape(self.name, shapes, require)

    def _positions(self, operands: Sequence[Array]) -> Array:
        """As in NumPy, a negative position counts from the end."""
        index, size = operands[1], operands[0].shape[self.axis]
        for position in (int(index.min()), int(index.max())) if index.size else ():
            if not -size <= position < size:
                message = f"the index {position} is outside an axis of size {size}"
                hint = "limit it with `clip`, and choose what such an index gives with `where`"
                raise OpdslError(replace(self.site, message=message, hint=hint))
        positions = index.astype(np.intp)
        return np.where(positions < 0, positions + size, positions)

    def _needs(self, node: Node, operand: int, is_whole: bool) -> Sequence[Need]:
        needs = broadcast_needs(node.operands[operand].shape, node.shape)
        return [Whole(0) if is_whole and a == self.axis else need for a, need in enumerate(needs)]


@record
class Gather(_Indexed):
    name = "take_along"

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        x, index = operands
        shape = self._other_axes(operands, require)
        return TensorType(x.dtype, _with(shape, self.axis, index.shape[self.axis]))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.take_along_axis(operands[0], self._positions(operands), self.axis)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return self._needs(node, operand, is_whole=operand == 0)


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


@record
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
        into, _, values = operands
        grid: list[Array] = list(np.indices(into.shape, sparse=True))
        grid[self.axis] = self._positions(operands)
        *grid, values = np.broadcast_arrays(*grid, values)
        places, values = np.ravel_multi_index(grid, into.shape).ravel(), values.ravel()
        if self.combine is Combine.LAST:
            result = into.flatten()
            result[places] = values
            return result.reshape(into.shape)
        wide = np.float64 if node.dtype.is_float else node.dtype.carrier
        result = node.dtype.decode(into).astype(wide).flatten()
        _COMBINERS[self.combine].at(result, places, node.dtype.decode(values).astype(wide))
        return narrow(result.reshape(into.shape), node.dtype)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return self._needs(node, operand, is_whole=operand > 0)

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return spanning(block, [self.axis], bindings.sizes(node.shape))


@record
class Argsort(Primitive):
    """Equal elements keep their order in both directions. NaN is above everything."""

    name = "argsort"
    axis: int
    descending: bool

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(I64, operands[0].shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        keys = node.operands[0].dtype.decode(operands[0])
        if not self.descending:
            return np.argsort(keys, self.axis, kind="stable").astype(I64.carrier, copy=False)
        from_the_end = np.argsort(np.flip(keys, self.axis), self.axis, kind="stable")
        return np.asarray(keys.shape[self.axis] - 1 - np.flip(from_the_end, self.axis), I64.carrier)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Whole(0) if axis == self.axis else Along(axis) for axis in range(node.type.rank)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return spanning(block, [self.axis], bindings.sizes(node.shape))
