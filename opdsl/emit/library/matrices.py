"""Recognises the storages that the vendor's APIs take: ND, NZ, and a statistic for each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from opdsl.emit.addressing import Addressing, Digit, addressing, fill_of
from opdsl.emit.library.matching import swaps_last_axes
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Insert, Pad
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.program import Port, Role
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.checks import Check
from opdsl.kernel.kernel import Unsupported
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch
from opdsl.numerics.dtypes import DType


class Layout(Enum):
    """The values are the enumerators of `library::Layout`."""

    ND = "kND"
    NZ = "kNZ"
    LANES = "kLanes"  # one value a row, repeated to fill a block
    SINGLE = "kSingle"  # one value a row, standing once


@dataclass(frozen=True)
class Matrix:
    """A tensor as its file holds it, so after any transposition."""

    port: Port
    layout: Layout
    batch: Shape
    valid: tuple[Size, Size]
    stored: tuple[Size, Size]
    width: int  # of an NZ block; otherwise what a row in the unified buffer is rounded up to
    is_transposed: bool = False
    has_surround: bool = False  # zeros around the valid part, which are compared

    @property
    def name(self) -> str:
        return self.port.name

    @property
    def dtype(self) -> DType:
        return self.port.type.dtype

    @property
    def is_padded(self) -> bool:
        return self.valid != self.stored

    @property
    def is_written(self) -> bool:
        return self.port.role is Role.OUTPUT

    @property
    def has_row_ends(self) -> bool:
        """Whether padding can share a block with the end of a row."""
        return self.valid[1] != self.stored[1] and self.valid[1] % self.width != ZERO

    def with_batch_as_rows(self) -> Matrix | None:
        """One tall matrix, if the rows of each in the batch follow on from those before it."""
        count = product(self.batch)
        are_consecutive = self.layout is not Layout.NZ and self.valid[0] == self.stored[0]
        if self.is_transposed or not (count == ONE or are_consecutive):
            return None
        valid, stored = ((count * rows, columns) for rows, columns in (self.valid, self.stored))
        return replace(self, batch=(), valid=valid, stored=stored)

    def lies_like(self, other: Matrix) -> bool:
        return self.dtype is other.dtype and replace(self, port=other.port) == other


def per_block(dtype: DType) -> int:
    return BLOCK_BYTES * 8 // dtype.bits


def matrix_of(port: Port, api: str) -> Matrix:
    """The last two axes of a tensor. A vector is one row."""
    where = addressing(port.storage)
    refusal = _refusal(port, api)
    is_transposed = False
    for step in where.framing:
        if swaps_last_axes(step):
            is_transposed = not is_transposed
        elif not _only_surrounds(step, is_written=port.role is Role.OUTPUT):
            raise refusal
    has_surround = any(isinstance(step.primitive, Insert) for step in where.framing)
    *_, rows, columns = (ONE, ONE, *port.type.shape)
    for layout, width, flips in _candidates(port.type.dtype):
        if stored := _stored_shape(where, layout, width, flips):
            valid = (columns, rows) if flips != is_transposed else (rows, columns)
            batch = port.type.shape[:-2]
            return Matrix(
                port, layout, batch, valid, stored, width, flips != is_transposed, has_surround
            )
    raise refusal


def rows_of(port: Port, api: str, is_statistic: bool = False) -> Matrix:
    """A tensor as rows along its last axis: data in ND or 16-wide NZ, or a statistic."""
    matrix = matrix_of(port, api)
    if is_statistic:
        fits = matrix.layout is not Layout.NZ and matrix.stored[1] == ONE
        matrix = replace(matrix, layout=Layout.SINGLE) if matrix.layout is Layout.ND else matrix
    else:
        fits = matrix.layout is Layout.ND or (matrix.layout is Layout.NZ and matrix.width == 16)
    if not (fits and (rows := matrix.with_batch_as_rows())):
        raise _refusal(port, api)
    return rows


def block_check(matrix: Matrix, arch: Arch) -> Check | None:
    """What a chip that copies whole blocks only asks of a matrix."""
    run = {Layout.ND: matrix.stored[1], Layout.SINGLE: matrix.stored[0]}.get(matrix.layout, ZERO)
    rest = run % per_block(matrix.dtype)
    if arch.copies_bytes or rest == ZERO:
        return None
    what = "a row of" if matrix.layout is Layout.ND else "all of"
    start = (
        f"{arch.number} copies whole blocks of {BLOCK_BYTES} bytes, and {what} `{matrix.name}` has "
    )
    return Check(f"({cpp.size(rest)} == 0)", (start, run * (matrix.dtype.bits // 8)))


def _refusal(port: Port, api: str) -> Unsupported:
    return Unsupported(f"{api} cannot take `{port.name}` as {port.storage.description}")


def _only_surrounds(step: Node, is_written: bool) -> bool:
    """Whether a step just adds rows and columns, which if they are ours to write are zeros."""
    if (
        not isinstance(step.primitive, Pad | Insert)
        or step.shape[:-2] != step.operands[0].shape[:-2]
    ):
        return False
    if isinstance(step.primitive, Pad):
        return True
    fill = fill_of(step).primitive
    values = fill.values if isinstance(fill, Constant) else ()
    is_zero = set(map(str, values)) in ({"0"}, {"0.0"})  # as text, since -0.0 has other bits
    return set(step.primitive.at) <= {ZERO} and (is_zero or not is_written)


def _candidates(dtype: DType) -> list[tuple[Layout, int, bool]]:
    forms = [(Layout.ND, per_block(dtype)), *((Layout.NZ, width) for width in (16, 8, 32))]
    plain = [(layout, width, flips) for layout, width in forms for flips in (False, True)]
    return [*plain, (Layout.LANES, per_block(dtype), False)]


def _stored_shape(
    where: Addressing, layout: Layout, width: int, flips: bool
) -> tuple[Size, Size] | None:
    """The rows and columns in memory, if the digits of an address are those of this layout."""
    shape = where.frame.shape
    axes = [(None, ONE), (None, ONE), *enumerate(shape)][-2:]
    (row_axis, rows), (column_axis, columns) = reversed(axes) if flips else axes
    digits = [Digit(size, axis) for axis, size in enumerate(shape[:-2])]
    if layout is Layout.NZ:
        strips = Digit(columns // width, column_axis, block=Size.of(width))
        digits += [strips, Digit(rows, row_axis), Digit(Size.of(width), column_axis)]
    else:
        digits += [Digit(rows, row_axis), Digit(columns, column_axis)]
        digits += [Digit(Size.of(width), None)] if layout is Layout.LANES else []
    return (rows, columns) if _order(where.digits) == _order(digits) else None


def _order(digits: Sequence[Digit]) -> list[tuple[int | None, Size, Size]]:
    return [(digit.axis, digit.extent, digit.block) for digit in digits if digit.extent != ONE]
