"""Recognises the views of memory that the cube unit can take as they lie: ND and NZ matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.movement import Broadcast, Concat, Expand, Reshape, Slice, Transpose
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.indices import (
    broadcast_index,
    coefficient,
    exact_quotient,
    larger,
    quotients_in,
    smaller,
    substituted,
    variables_in,
)
from opdsl.kernel.loops.nest import Access, Exactly, Read
from opdsl.kernel.loops.tensors import InMemory
from opdsl.kernel.loops.tracing import Tracer

VIEWS = (Reshape, Transpose, Slice, Broadcast, Expand)
FRACTAL = 16


@dataclass(frozen=True)
class Picks:
    """The rows of a table that i32s name, which lie side by side. A negative one gives zeros."""

    table: Access  # of its first row
    pitch: Size
    indices: Access
    is_taken: Size  # 1 or 0
    together: Size  # the rows that one copy is expected to bring


@dataclass(frozen=True)
class Matrix:
    """A tensor's last two axes, as its memory has them, so after any transposition."""

    access: Access
    is_transposed: bool
    rows: Size  # those of NZ count its padding
    pitch: Size  # the columns, with their padding
    strip: int | None = None  # the width of one, if it is NZ
    run: Size | None = None  # its rows are `pitch` apart only within each run of so many
    phase: Size = ZERO  # the rows of a run that come before the first
    picks: Picks | None = None  # what the host may have it read in place of `access`

    @property
    def accesses(self) -> list[Access]:
        return [self.access, *([self.picks.table, self.picks.indices] if self.picks else ())]

    def with_accesses(self, change: Callable[[Access], Access]) -> Matrix:
        picks = self.picks and replace(
            self.picks, table=change(self.picks.table), indices=change(self.picks.indices)
        )
        return replace(self, access=change(self.access), picks=picks)


def narrowest(node: Node) -> Node:
    """The same values, as they were before they were widened."""
    step = node.primitive
    if isinstance(step, Exactly) or (isinstance(step, Cast) and not step.loses_values(node)):
        return (
            narrowest(node.operands[0]) if node.operands[0].dtype.bits < node.dtype.bits else node
        )
    if isinstance(step, VIEWS) and (inner := narrowest(node.operands[0])) is not node.operands[0]:
        return tensors.made(step, inner)
    return node


def was_transposed(node: Node) -> bool:
    """Whether its rows run along what was the last axis."""
    if isinstance(step := node.primitive, Transpose):
        return step.axes[-2] == node.type.rank - 1
    if isinstance(step, Reshape | Expand) and node.operands[0].shape[-2:] != node.shape[-2:]:
        return False
    is_alike = isinstance(step, Cast | Exactly | Reshape | Slice | Expand)
    return is_alike and was_transposed(node.operands[0])


def _swap(rank: int) -> Transpose:
    *lead, row, column = range(rank)
    return Transpose((*lead, column, row))


def is_swap(node: Node) -> bool:
    return node.type.rank >= 2 and node.primitive == _swap(node.type.rank)


def swapped(node: Node) -> Node:
    """With its last two axes exchanged. A vector counts as a row."""
    if node.type.rank < 2:
        return tensors.reshaped(node, [*node.shape, ONE]) if node.shape else node
    return node.operands[0] if is_swap(node) else tensors.made(_swap(node.type.rank), node)


def is_view(node: Node) -> bool:
    """Whether it only picks elements of memories."""
    return all(isinstance(x.primitive, (*VIEWS, Concat, InMemory)) for x in walk([node]))


def joined_lengths(view: Node, axis: int) -> Sequence[Size]:
    """Those of the parts from which an axis seems to be joined, if any."""
    for node in walk([view]) if is_view(view) else ():
        if isinstance(join := node.primitive, Concat) and node.shape[join.axis] == view.shape[axis]:
            return [x.shape[join.axis] for x in node.operands]
    return ()


def matrix_of(
    tracer: Tracer, view: Node, index: tuple[Size, ...], has_runs: bool = False
) -> Matrix | None:
    """`index` has an axis, or 0, for each axis that `view` is broadcast to.

    With `has_runs` its rows may be two axes of the memory, as heads and positions are.
    """
    if not is_view(view):
        return None
    index = broadcast_index(index, view.shape)
    try:
        read = tracer.element(view, index).primitive
    except (Unfusable, Refinement):
        return None
    if not isinstance(read, Read):
        return None
    stretched = (x for x in walk([view]) if isinstance(x.primitive, Expand))
    if any(x.shape[-2:] != x.operands[0].shape[-2:] for x in stretched):
        return None
    down, across = zip(index[-2:], view.shape[-2:], strict=True)
    plain = _matrix(tracer, read.access, down, across, is_transposed=False)
    plain = plain or _matrix(tracer, read.access, across, down, is_transposed=True)
    return plain or (_in_runs(tracer, read.access, down, across) if has_runs else None)


def _in_runs(
    tracer: Tracer, access: Access, down: tuple[Size, Size], across: tuple[Size, Size]
) -> Matrix | None:
    (row, rows), quotients = down, quotients_in(access.address)
    if len(quotients) != 1 or access.memory.dtype.bits < 8:
        return None
    (run,) = quotients
    within = replace(access, address=substituted(access.address, {run: ZERO}))
    plain = _matrix(tracer, within, down, across, is_transposed=False)
    if not plain or run.function != "//" or variables_in(phase := run.left - row):
        return None
    jump = coefficient(access.address, run)
    if (apart := plain.pitch * run.right + jump) == ZERO or tracer.facts.direction(apart) != 1:
        return None
    is_even = ONE - smaller(larger(run.right - 1, 0), 1)  # as runs of one row are
    pitch = plain.pitch + is_even * jump
    length = larger(run.right + is_even * rows, 1)
    return replace(plain, access=access, pitch=pitch, run=length, phase=phase)


def _matrix(
    tracer: Tracer,
    access: Access,
    down: tuple[Size, Size],
    across: tuple[Size, Size],
    is_transposed: bool,
) -> Matrix | None:
    (row, rows), (column, columns) = down, across
    pitch = access.stride(row.dim) if row.dim else columns
    if any(row.dim in x.left.dims for x in quotients_in(access.address)):
        return None
    if (
        (column.dim and access.stride(column.dim) != ONE)
        or pitch == ZERO
        or tracer.facts.direction(pitch) != 1
    ):
        return None
    match quotients_in(access.address):
        case []:
            return Matrix(access, is_transposed, rows, pitch)
        case [strip] if strip.left == column and (width := strip.right.constant) and row.dim:
            height = exact_quotient(coefficient(access.address, strip) + width, pitch)
            start = substituted(access.address, dict.fromkeys([row.dim, str(column)], ZERO))
            is_whole = height and height % FRACTAL == ZERO and start % (FRACTAL * width) == ZERO
            if height and is_whole and pitch == strip.right:
                return Matrix(
                    access, is_transposed, height, ceil_div(columns, width) * width, width
                )
    return None
