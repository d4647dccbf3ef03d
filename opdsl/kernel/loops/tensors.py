"""Builds tensor IR for the rewrites that come before the loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Along, Need, Node, Obligations, Primitive, TensorType, Whole, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.movement import Reshape, Slice
from opdsl.ir.primitives.reductions import Matmul, Order, Reduce
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.sizes import ONE, ZERO, Shape, Size
from opdsl.kernel.loops.nest import Exactly, Memory
from opdsl.numerics.dtypes import BOOL, F32, DType
from opdsl.numerics.rounding import Rounding

Operand = Node | Size | int | float


@dataclass(frozen=True)
class InMemory(Primitive):
    name = "memory"
    memory: Memory

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(self.memory.dtype, self.memory.shape)


@dataclass(frozen=True)
class Strided(Primitive):
    """A vector's elements at a stride of any sign for each axis. The host keeps them inside."""

    name = "strided"
    shape: Shape
    strides: Shape
    start: Size

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(operands[0].dtype, self.shape)


@dataclass(frozen=True)
class Accumulate(Primitive):
    """A scan by one elementwise operation."""

    name = "accumulate"
    operation: str
    axis: int
    order: Order

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return operands[0]


@dataclass(frozen=True)
class Recurred(Primitive):
    """One result of a scan down the first axis, a row at a time, so that any step will do.

    The `Parameter`s of `step` stand for the earlier values and then the later ones.
    """

    name = "recurrence"
    axis = 0
    step: tuple[Node, ...]
    index: int

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return operands[self.index]


@dataclass(frozen=True)
class Sieve(Primitive):
    """What is left of a mask, if each bit that is still set at its turn ands its row into it.

    The operands are the mask, and a table with a row for each of its bits. Both are in bytes.
    """

    name = "sieve"
    spares_earlier: bool  # no row clears a bit before its own

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return operands[0]


@dataclass(frozen=True)
class Ragged(Matmul):
    """A product for each group of rows, or of terms. Its third operand has their ends.

    Generated code gives 0 for rows after the last group, and for the product of no terms. The
    vendor's Matmul leaves them undefined.
    """

    of_terms: bool
    all_rows: Size  # which the ends count. A panel has those from `first_row` on
    first_row: Size = ZERO

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        is_by_row = operand == 0 and not self.of_terms
        return [Along(0), Whole(0)] if is_by_row else [Whole(0)] * node.operands[operand].type.rank


class _Checked:
    """The checker has already proved or required what the rewrites rely on."""

    def equal(self, left: Size, right: Size, message: str) -> None:
        pass

    def ordered(self, low: Size, high: Size, message: str) -> None:
        pass


def made(primitive: Primitive, *operands: Node) -> Node:
    return Node(primitive, operands, primitive.infer([x.type for x in operands], _Checked()))


def uses_in(roots: Sequence[Node]) -> Counter[Node]:
    """To be a root counts as one."""
    return Counter([*roots, *(x for node in walk(roots) for x in node.operands)])


def constant(value: Size | int | float, dtype: DType) -> Node:
    if isinstance(value, Size) and value.constant is not None:
        value = value.constant
    return made(Constant((value,), TensorType(dtype, ())))


def _alike(*operands: Operand) -> list[Node]:
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    return [x if isinstance(x, Node) else constant(x, dtype) for x in operands]


def applied(operation: str, *operands: Operand) -> Node:
    return made(Elementwise(operation), *_alike(*operands))


def compared(a: Operand, relation: str, b: Operand) -> Node:
    return made(Compare(relation), *_alike(a, b))


def where(mask: Node, a: Operand, b: Operand) -> Node:
    return made(Where(), mask, *_alike(a, b))


def cast(x: Node, dtype: DType, saturate: bool = False) -> Node:
    return x if x.dtype is dtype else made(Cast(dtype, Rounding.RINT, saturate), x)


def exactly(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else made(Exactly(dtype), x)


def reshaped(x: Node, shape: Sequence[Size]) -> Node:
    return x if x.shape == tuple(shape) else made(Reshape(tuple(shape)), x)


def unshaped(node: Node) -> Node:
    return unshaped(*node.operands) if isinstance(node.primitive, Reshape) else node


def sliced(x: Node, axis: int, start: Size, count: Size) -> Node:
    return x if x.shape[axis] == count else made(Slice(axis, start, count, 1), x)


def sliced_from(node: Node) -> Node:
    """Through slices, and through reshapes that only add or drop axes of one element."""
    while isinstance(node.primitive, Slice | Reshape):
        old, new = ([n for n in x.shape if n != ONE] for x in (*node.operands, node))
        if isinstance(node.primitive, Reshape) and old != new:
            break
        (node,) = node.operands
    return node


def positions(shape: Shape, axis: int) -> Node:
    """In i64, and broadcastable to `shape`."""
    return reshaped(made(Iota(shape[axis])), [shape[axis], *[ONE] * len(shape[axis + 1 :])])


def at_place(x: Node, axis: int, place: Size) -> Node:
    """A slice of one index as a reduction, which can share a loop with a scan or a sort of `x`."""
    is_there = compared(positions(x.shape, axis), "==", place)
    if x.dtype is BOOL:
        return made(Reduce("max", (axis,), BOOL), applied("&", is_there, x))
    wide = cast(x, F32) if F32.holds(x.dtype) else x
    terms = where(is_there, wide, -math.inf if wide.dtype.is_float else wide.dtype.min)
    return exactly(made(Reduce("max", (axis,), wide.dtype), terms), x.dtype)


def size_in(count: Node) -> Size | None:
    while isinstance(count.primitive, Cast) and count.dtype.holds(count.operands[0].dtype):
        (count,) = count.operands
    match count.primitive:
        case Constant((int() | Size() as value,)):
            return Size.of(value)
    return None


def with_axis(x: Node, axis: int) -> Node:
    """With a new axis of size 1, which is counted from the end if it is negative."""
    at = axis % (x.type.rank + 1)
    return reshaped(x, [*x.shape[:at], ONE, *x.shape[at:]])
