"""About how long a stage takes under a schedule, so that the compiler can rank schedules.

It needs no tile IR, and so is quick but rough. Without a case it takes every dim to be large.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import ONE, ZERO
from opdsl.kernel.loops.indices import axes_in
from opdsl.kernel.loops.nest import (
    Access,
    Read,
    Reduction,
    Running,
    Scattered,
    Sorted,
    Stage,
    bound_axes,
)
from opdsl.kernel.loops.spans import taps_of
from opdsl.kernel.schedule.schedule import LONGEST_JOINED, Schedule

LARGE, _FEW_TAPS = 256, 3
_TILE = 8192  # elements
# In the time that a vector instruction takes for one element.
_INSTRUCTION, _COPY, _RUN, _COPIED, _GATHERED = 1500, 6000, 300, 8, 16

# How a scan can run: along a tile's runs, down its rows, down a tile of one column, or from tile to
# tile. Each way costs so much for each element, and for each run.
_ALONG, _BY_RUNS = (_GATHERED * 8, 0), (0, _INSTRUCTION)
_SCANS = {
    Order.EXACT: {"along": _ALONG, "down": _BY_RUNS, "column": _BY_RUNS, "across": _BY_RUNS},
    Order.LINEBYLINE: {"down": _BY_RUNS, "across": _BY_RUNS},
    Order.SKLANSKY: {"along": _ALONG},
}
_CALLED_SCANS = {"along": (0, 0), "down": (0, 0)}


def scan_price(scan: Running, axes: frozenset[str], schedule: Schedule) -> tuple[int, int] | None:
    """None if the scan cannot run that way."""
    if scan.axis in schedule.rows:
        way = "down" if schedule.column_of(axes) else "column"
    else:
        way = "along" if scan.axis in schedule.columns else "across"
    return (_CALLED_SCANS if scan.is_called else _SCANS[scan.order]).get(way)


def accesses_of(stage: Stage) -> list[tuple[Access, frozenset[str]]]:
    """With the axes along which each is made."""
    reads = [
        (x.primitive.access, stage.free[x]) for x in stage.elements if isinstance(x.primitive, Read)
    ]
    return reads + [(store.access, frozenset(store.axes)) for store in stage.stores]


def picks_elements(node: Node, schedule: Schedule, stage: Stage) -> bool:
    """Whether it is a gather that no copy of whole rows can do."""
    if not isinstance(node.primitive, Read):
        return False
    varying = frozenset[str]().union(*(stage.free[x] for x in node.operands))
    column = schedule.column_of(axes_in(node.primitive.access.address))
    is_of_rows = column and node.primitive.access.stride(column) == ONE
    return bool(schedule.column_of(varying) or (schedule.row_of(varying) and not is_of_rows))


def lies_across(access: Access, axes: frozenset[str], schedule: Schedule) -> bool:
    """Whether its runs go down a tile's columns."""
    column, row = schedule.column_of(axes), schedule.row_of(axes)
    return bool(column and row and access.stride(row) == ONE != access.stride(column))


def price_of(schedule: Schedule, stage: Stage, extents: Mapping[str, int] | None = None) -> float:
    pricer = _Pricer(schedule, stage, extents)
    steps = (price for node in stage.elements for price in pricer.of_step(node))
    return sum(steps) + sum(pricer.of_copies(*each) for each in accesses_of(stage))


@dataclass(frozen=True)
class _Pricer:
    schedule: Schedule
    stage: Stage
    extents: Mapping[str, int] | None
    _counted: dict[frozenset[str], tuple[int, float, float]] = field(default_factory=dict)

    @property
    def _tiled(self) -> set[str]:
        return {*self.schedule.rows, *self.schedule.columns}

    def _extent(self, axis: str | None) -> int:
        """Windows that no table can hold have many taps."""
        if axis and self.extents:
            return max(self.extents[axis], 1)
        are_few = axis in taps_of(self.stage) and self.schedule.stages_tables
        return (
            (self.stage.extents[axis].constant or (_FEW_TAPS if are_few else LARGE)) if axis else 1
        )

    def _counts(self, axes: frozenset[str]) -> tuple[int, float, float]:
        """Elements, runs and tiles."""
        return self._counted.get(axes) or self._counted.setdefault(axes, self._count(axes))

    def _count(self, axes: frozenset[str]) -> tuple[int, float, float]:
        columns = self._extent(self.schedule.column_of(axes))
        columns = min(columns, _TILE) if self.extents else columns
        rows = min(self._extent(self.schedule.row_of(axes)), max(1, _TILE // columns))
        elements = math.prod(map(self._extent, axes))
        return elements, elements / columns, elements / columns / rows

    def of_step(self, node: Node) -> Iterator[float]:
        schedule, stage = self.schedule, self.stage
        own = {node.primitive.axis} if isinstance(node.primitive, Sorted) else set()
        elements, runs, tiles = self._counts(stage.free[node] - own | bound_axes(node))
        yield max(elements, runs * 8) + tiles * _INSTRUCTION
        if picks_elements(node, schedule, stage):
            yield elements * _GATHERED * 2
        match node.primitive:
            case Read() if taps := stage.free[node] & taps_of(stage):
                for axes in (stage.free[x] - taps for x in node.operands if stage.free[x] & taps):
                    yield elements * _COPIED * self._copies_of_window(axes)
            case Reduction(axes=reduced) if schedule.column_of(reduced):
                yield runs * 128
            case Running() as scan if prices := scan_price(scan, stage.free[node], schedule):
                yield elements * prices[0] + runs * prices[1]
            case Scattered(axis=axis, sources=sources):
                places = stage.free[node.operands[1]]
                is_by_row = not schedule.column_of([axis, *sources, *places])
                is_by_row &= not schedule.row_of([*sources, *places])
                elements, runs, _ = self._counts(stage.free[node])
                is_compared = axis in schedule.rows and not schedule.row_of(sources)
                each = self._extent(axis) * _GATHERED if is_compared else _INSTRUCTION
                yield runs * _COPY if is_by_row else elements * each

    def _copies_of_window(self, moving: frozenset[str]) -> int:
        """How much more than its windows a tile loads, given the axes that move them."""
        if self.schedule.stages_tables:  # again for each index of an axis that the tile lacks
            return 0 if moving & self._tiled else 4
        return LARGE if self.schedule.column_of(moving) else 0  # all between them, for each tap

    def of_copies(self, access: Access, axes: frozenset[str]) -> float:
        stage, (elements, runs, tiles) = self.stage, self._counts(axes)
        column, row = self.schedule.column_of(axes), self.schedule.row_of(axes)
        along = access.stride(column) if column else access.stride(row) if row else ONE
        copied = elements * _COPIED + tiles * _COPY
        if along in (ONE, ZERO):
            copied += runs * _RUN if column else 0
        elif lies_across(access, axes, self.schedule):
            is_joined = self.schedule.joins_lines and self._extent(row) <= LONGEST_JOINED
            copied += elements * _GATHERED + (not is_joined) * elements / self._extent(row) * _RUN
        else:
            copied += elements * (_GATHERED + min(abs(along.constant or 4) * _COPIED, _RUN))
            copied += elements * _RUN if access.memory in stage.writes else 0
        if access.memory in stage.writes or axes <= self._tiled | {*stage.outer}:
            return copied
        reductions = (x for x in stage.elements if isinstance(x.primitive, Reduction))
        return copied * (1 + sum(stage.free[x] == {*stage.outer} for x in reductions))
