"""Makes the copies long in a product whose rows are an image's channels, as a filter's gradient.

Its terms are positions, and each takes a run of a copy, however few rows a block has. So taps and
small groups are joined into one larger product, even if nothing needs some of its sums.
"""

from __future__ import annotations

from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import dot, is_at_most, quotients_in, row_major, smaller
from opdsl.kernel.loops.nest import Access
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.sequencing import view_of
from opdsl.kernel.loops.windowed import are_zero

# Up to these, to multiply each group by every other costs less than to copy the groups apart.
_MOST_GROUPS, _MOST_SUMS_OF_A_TAP = 256, 4096


def widened(step: Product, sums: Node, facts: Facts) -> tuple[Product, Node]:
    """With a result of its own layout, and the view of that which has the shape of `sums`."""
    view = view_of(step.c.access.memory)
    group = next((x for x in step.batch if _is_of_groups(step, x, facts)), None)
    count = step.extents[group] if group else ONE
    if facts.are_equal(count * step.extents[step.row], sums.operands[0].shape[-1]):
        step, view = _with_all_channels(step, group, facts)
    return _with_taps_as_rows(step, facts), view


def _is_of_groups(step: Product, axis: str, facts: Facts) -> bool:
    """Whether the rows and the columns of one index follow those of the last."""
    sides = (step.a.access, step.row), (step.b.access, step.column)
    return not (step.bias or step.word) and all(
        facts.are_equal(x.stride(axis), x.stride(line) * step.extents[line]) for x, line in sides
    )


def _with_all_channels(step: Product, group: str | None, facts: Facts) -> tuple[Product, Node]:
    """The result has a row for each, and for their padding. Groups lie along its diagonal."""
    rows, columns = step.extents[step.row], step.extents[step.column]
    channels, extents = step.a.access.memory.shape[-1], dict(step.extents)
    extents[step.row], skew = channels, ZERO
    if group:
        count = step.extents[group]
        is_small = is_at_most(rows * count * columns, _MOST_SUMS_OF_A_TAP)
        is_small = is_small * is_at_most(count, _MOST_GROUPS) + are_zero([count - 1])
        joins = facts.named("joinsGroups", smaller(is_small, 1), ONE)
        skew = joins * columns
        extents[group] = facts.named("groups", count + joins * (ONE - count), count + 1)
        extents[step.row] = facts.named("channels", rows + joins * (channels - rows), channels)
        extents[step.column] = facts.named("filters", columns + skew * (count - 1), columns * count)
    axes = [*(x for x in step.batch if x != group), step.row, step.column]
    shape = (*(extents[x] for x in axes[:-2]), channels, pitch := extents[step.column])
    strides = dict(zip(axes, row_major(shape), strict=True))
    strides |= {group: rows * pitch} if group else {}
    memory = replace(step.c.access.memory, shape=(product(shape),))
    address = dot([*map(Size.of, strides)], [*strides.values()])
    c = replace(step.c, access=Access(memory, address), rows=extents[step.row], pitch=pitch)
    own = (strides[x] + skew * int(x == group) for x in (*step.batch, step.row, step.column))
    view = tensors.Strided(step.c.access.memory.shape, (*own,), ZERO)
    step = replace(step, c=c, extents=extents).with_accesses(lambda access: access)
    return step, tensors.made(view, view_of(memory))


def _with_taps_as_rows(step: Product, facts: Facts) -> Product:
    """Where the channels of one tap follow those of the last, all are rows of one product."""
    a, c = step.a.access, step.c.access
    taps = [x for x in step.batch if x in a.address.dims - step.b.access.address.dims]
    if not taps or any(taps[-1] in q.left.dims for x in (a, c) for q in quotients_in(x.address)):
        return step
    count, rows = step.extents[tap := taps[-1]], step.extents[step.row]
    joined = (count - 1) * are_zero([x.stride(tap) - rows * x.stride(step.row) for x in (a, c)])
    extents = {
        tap: facts.named("taps", count - joined, count + 1),
        step.row: facts.named("rows", rows * (joined + 1), rows * (count + 1)),
    }
    return replace(step, extents=step.extents | extents)
