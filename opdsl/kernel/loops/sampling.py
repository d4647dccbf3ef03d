"""A product with gathered columns, as a sample of the product with all the columns of their table.

Where many small matrices pick from one table, a call for each column takes longer than one tall
product with all of them. The vector cores then pick from its result. Each element is the same sum
either way, and the host chooses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from opdsl.ir.nodes import Node, TensorType
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.indices import dot, larger, row_major, substituted
from opdsl.kernel.loops.matrices import Matrix
from opdsl.kernel.loops.nest import Access, Memory
from opdsl.kernel.loops.picking import Gathered
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.sequencing import view_of
from opdsl.kernel.loops.tensors import applied, made


class Sample(NamedTuple):
    """Either `picking` has no rows, or the others have none."""

    picking: Product
    whole: Product
    value: Node  # from the result of `whole`


def sample_of(
    step: Product, sums: Node, columns: Gathered, workspace: Callable[[Node], Memory]
) -> Sample | None:
    """`step` picks the columns. `workspace` gives an empty memory of a tensor's type."""
    (*batch, rows, _), a, picks, tracer = sums.shape, step.a, step.b.picks, columns.tracer
    is_plain = not (a.is_transposed or a.strip or a.run or step.hides_terms or step.first)
    if not (picks and is_plain) or columns.is_sampled == ZERO:
        return None
    taken = tracer.facts.named("sampledRows", rows * columns.is_sampled, rows)
    kind = TensorType(sums.dtype, (*batch, taken, columns.length))
    result = workspace(replace(sums, type=kind, name="all_columns"))

    # The matrices along the last axis of the batch lie one under another.
    (*lead, sharing), tall, run = step.batch, batch[-1] * taken, larger(rows, 1)
    row = tracer.domains.axis(tall, (*lead, step.inner))
    column = tracer.domains.axis(columns.length, (*lead, step.inner, row))
    stacked = {sharing: Size.of(row) // run, step.row: Size.of(row) % run}
    left = replace(a.access, address=substituted(a.access.address, stacked))
    right = replace(picks.table, address=picks.table.address + Size.of(column) * picks.pitch)
    strides = row_major([*batch[:-1], tall, columns.length])
    place = Access(result, dot([*map(Size.of, (*lead, row, column))], strides))
    whole = replace(
        step,
        a=replace(a, access=left, rows=tall, run=run),
        b=Matrix(right, True, columns.length, picks.pitch),
        c=Matrix(place, False, tall, columns.length),
        batch=(*lead,),
        row=row,
        column=column,
        extents={x: tracer.domains.extents[x] for x in (*lead, row, column)},
        hides_block=None,
    )
    picking = replace(step, extents=step.extents | {step.row: rows - taken})
    factor = tensors.sliced(sums.operands[0], sums.operands[0].type.rank - 2, ZERO, taken)
    value = _picked(view_of(result), factor, columns)
    return Sample(picking, whole.with_accesses(lambda access: access), value)


def _picked(sums: Node, factor: Node, columns: Gathered) -> Node:
    index, gather = tensors.with_axis(columns.indices, -2), columns.gather.primitive
    index = tensors.reshaped(index, [*[ONE] * (sums.type.rank - index.type.rank), *index.shape])
    assert isinstance(gather, Gather)
    value = made(replace(gather, axis=sums.type.rank - 1), sums, applied("maximum", index, 0))
    if not columns.has_zeros:
        return value
    # Zeros give NaN with a row that is not finite.
    other = made(Reduce("sum", (factor.type.rank - 1,), sums.dtype), applied("*", factor, 0))
    return tensors.where(tensors.compared(index, ">=", 0), value, other)
