"""Chooses which axes of a stage a tile spans.

The dims are not known yet, so each choice is priced on a shape in which every dim is large.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import ONE, ZERO
from opdsl.kernel.loops.indices import axes_in
from opdsl.kernel.loops.nest import (
    Access,
    Called,
    Read,
    Reduction,
    Running,
    Scattered,
    Sorted,
    Stage,
    bound_axes,
)
from opdsl.kernel.loops.spans import taps_of
from opdsl.kernel.loops.statistics import early_reductions
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.target.chips import Arch

_LARGE, _FEW_TAPS = 256, 3
_TILE = 8192  # elements
# In the time that a vector instruction takes for one element.
_INSTRUCTION, _COPY, _RUN, _COPIED, _GATHERED = 1500, 6000, 300, 8, 16


def schedules_of(stage: Stage, arch: Arch, has_rows: bool = True) -> list[Schedule]:
    """For the host to choose from. Empty if tensors below a byte run along different axes."""
    candidates = [each for each in _candidates(stage, arch) if _is_legal(each, stage)]
    candidates = [each for each in candidates if has_rows or not each.rows]
    if not candidates:
        return []
    best = min(candidates, key=lambda schedule: _price(schedule, stage))
    steps = {type(node.primitive) for node in stage.elements}
    choices = [best]
    if steps & {Running, Sorted}:  # whose code for a long line is other than for a short one
        orders = (x.primitive.order for x in stage.elements if isinstance(x.primitive, Running))
        merges = Sorted in steps or Order.SKLANSKY in orders
        choices = [replace(best, shares_jobs=False), replace(best, merges_runs=merges)]
    if early_reductions(stage):
        choices = [choices[0], replace(choices[-1], merges_passes=True)]
    if taps_of(stage) or any(_picks_elements(node, best, stage) for node in stage.elements):
        choices += [replace(each, stages_tables=False) for each in choices]
    return list(dict.fromkeys(choices))


def _needs_one_core(node: Node) -> bool:
    match node.primitive:
        case Running(order=order):
            return order is not Order.EXACT
        case Scattered(operation, sources=sources):
            return not (operation and sources)
    return False


def _accesses(stage: Stage) -> list[tuple[Access, frozenset[str]]]:
    """With the axes along which each is made."""
    reads = [
        (x.primitive.access, stage.free[x]) for x in stage.elements if isinstance(x.primitive, Read)
    ]
    return reads + [(store.access, frozenset(store.axes)) for store in stage.stores]


def _candidates(stage: Stage, arch: Arch) -> Iterator[Schedule]:
    together = {frozenset(store.axes) for store in stage.stores}
    for node in stage.elements:
        own = {node.primitive.axis} if isinstance(node.primitive, Scattered | Sorted) else set()
        together |= {stage.free[node], stage.free[node] - own | bound_axes(node)}
    contiguous = [x for x in stage.axes if any(a.stride(x) == ONE for a, _ in _accesses(stage))]
    sources = {
        x
        for node in stage.elements
        if isinstance(node.primitive, Scattered)
        for x in bound_axes(node)
    }

    def extended(first: str | None, others: Iterable[str]) -> tuple[str, ...]:
        chosen = [first] if first else []
        for axis in others if first else ():
            if not any(axis in axes and axes & {*chosen} for axes in together):
                chosen.append(axis)
        return tuple(dict.fromkeys(chosen))

    has_inner_loops = {*stage.axes} != {*stage.outer}
    may_share = has_inner_loops and arch.meets and not any(map(_needs_one_core, stage.elements))
    from_last = stage.axes[::-1]
    for column, row in itertools.product([*from_last, None], [*from_last, None]):
        columns = extended(column, dict.fromkeys([*contiguous, *from_last]))
        if row in columns or (row and not column):
            continue
        rest = [axis for axis in from_last if axis not in columns]
        for others in dict.fromkeys([tuple(rest), tuple(x for x in rest if x not in sources)]):
            rows = extended(row, others)
            yield Schedule(_order(stage, rows, columns), rows, columns, may_share)


def _order(stage: Stage, rows: Sequence[str], columns: Sequence[str]) -> tuple[str, ...]:
    """An axis that an operand ignores runs fastest, so that the operand is loaded once for it."""

    def held(axis: str) -> int:
        shared = (
            axes for _, axes in _accesses(stage) if axis not in axes and axes & {*stage.outer}
        )
        return sum(_LARGE ** len(axes & {*rows, *columns}) for axes in shared)

    outer = sorted(stage.outer, key=held)
    inner = sorted(
        {*stage.axes} - {*outer}, key=lambda x: (x in columns, x in rows, stage.axes.index(x))
    )
    return (*outer, *inner)


def _is_legal(schedule: Schedule, stage: Stage) -> bool:
    tiled = {*schedule.rows, *schedule.columns}
    for access, _ in _accesses(stage):
        last = [x for x in axes_in(access.address) if access.stride(x) == ONE]
        if access.memory.dtype.bits < 8 and not schedule.column_of(last):
            return False
    for node in stage.elements:
        match node.primitive:
            case Called(axis=axis) if axis not in schedule.columns:
                return False
            case Running(axis, is_called=True):
                if axis not in tiled or not schedule.column_of(stage.free[node]):
                    return False
            case Running(axis, order=Order.LINEBYLINE) if axis in tiled:
                if axis in schedule.columns or not schedule.column_of(stage.free[node]):
                    return False
            case Running(axis, order=Order.SKLANSKY) if axis not in schedule.columns:
                return False
            case Sorted(axis, source) if not {axis, source} <= {*schedule.columns}:
                return False
            case Scattered(axis=axis, sources=sources):
                role = schedule.rows if axis in schedule.rows else schedule.columns
                if axis not in role or any(x in tiled and x not in role for x in sources):
                    return False
    return True


def _picks_elements(node: Node, schedule: Schedule, stage: Stage) -> bool:
    """Whether it is a gather that no copy of whole rows can do."""
    if not isinstance(node.primitive, Read):
        return False
    varying = frozenset[str]().union(*(stage.free[x] for x in node.operands))
    column = schedule.column_of(axes_in(node.primitive.access.address))
    is_of_rows = column and node.primitive.access.stride(column) == ONE
    return bool(schedule.column_of(varying) or (schedule.row_of(varying) and not is_of_rows))


def _price(schedule: Schedule, stage: Stage) -> float:
    def extent(axis: str | None) -> int:
        usual = _FEW_TAPS if axis in taps_of(stage) else _LARGE
        return (stage.extents[axis].constant or usual) if axis else 1

    def counts(axes: frozenset[str]) -> tuple[int, float, float]:
        """Elements, runs and tiles."""
        columns = extent(schedule.column_of(axes))
        rows = min(extent(schedule.row_of(axes)), max(1, _TILE // columns))
        elements = math.prod(map(extent, axes))
        return elements, elements / columns, elements / columns / rows

    price, tiled = 0.0, {*schedule.rows, *schedule.columns}
    for node in stage.elements:
        own = {node.primitive.axis} if isinstance(node.primitive, Sorted) else set()
        elements, runs, tiles = counts(stage.free[node] - own | bound_axes(node))
        price += max(elements, runs * 8) + tiles * _INSTRUCTION
        if _picks_elements(node, schedule, stage):
            price += elements * _GATHERED * 2
        match node.primitive:
            case Read() if taps := stage.free[node] & taps_of(stage):
                # A window's reach is loaded again for each index of an axis that the tile lacks.
                moved = (stage.free[x] - taps for x in node.operands if stage.free[x] & taps)
                price += sum(elements * _COPIED * 4 for axes in moved if not axes & tiled)
            case Reduction(axes=reduced) if schedule.column_of(reduced):
                price += runs * 128
            case Running(is_called=True):
                pass
            case Running(axis) if axis in schedule.columns:
                price += elements * _GATHERED * 8
            case Running():
                price += runs * _INSTRUCTION
            case Scattered(sources=sources):
                _, place, _ = node.operands
                is_by_row = not any(
                    map(schedule.column_of, (stage.free[place], [node.primitive.axis]))
                )
                is_by_row &= not schedule.row_of([*sources, *stage.free[place]])
                elements, runs, _ = counts(stage.free[node])
                price += runs * _COPY if is_by_row else elements * _INSTRUCTION
    reductions = sum(
        isinstance(x.primitive, Reduction) and stage.free[x] == {*stage.outer}
        for x in stage.elements
    )
    for access, axes in _accesses(stage):
        elements, runs, tiles = counts(axes)
        column, row = schedule.column_of(axes), schedule.row_of(axes)
        along = access.stride(column) if column else access.stride(row) if row else ONE
        copied = elements * _COPIED + tiles * _COPY
        if along in (ONE, ZERO):
            copied += runs * _RUN if column else 0
        elif column and row and access.stride(row) == ONE:
            copied += elements * _GATHERED + elements / extent(row) * _RUN
        else:
            copied += elements * (_GATHERED + min(abs(along.constant or 4) * _COPIED, _RUN))
            copied += elements * _RUN if access.memory in stage.writes else 0
        is_streamed = bool(axes - tiled - {*stage.outer}) and access.memory not in stage.writes
        price += copied * (1 + reductions * is_streamed)
    return price
