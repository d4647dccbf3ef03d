"""Keeps a core's whole share of a long row in the unified buffer, as it lies in memory.

Each pass then finds its tiles there, and only the values in between take buffers of a tile's size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import larger
from opdsl.kernel.loops.nest import Read, Stage
from opdsl.kernel.lower import copies
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.values import TILE_COLS, Box, Level, count_of
from opdsl.kernel.schedule.choosing import reads_to_keep
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile.routines import PARTS, TEAMS
from opdsl.kernel.tile.statements import Load, View

_SMALL_PART = 12  # times less than the jobs' own rows


class Keeper:
    def __init__(self, selector: Selector, stage: Stage) -> None:
        self._selector, self._stage, self._code = selector, stage, selector.code
        schedule = self._schedule = selector.code.schedule
        self._inner = [axis for axis in schedule.order if axis not in stage.outer]
        self._parts = PARTS if schedule.shares_jobs else ONE
        self._reads = reads_to_keep(stage, schedule) if schedule.keeps_rows else []
        self._views: dict[Node, View] = {}

    def load(self, is_of_job: bool) -> None:
        """What differs from job to job, or else what all have in common."""
        code, free = self._code, self._stage.free
        reads = [x for x in self._reads if free[x].isdisjoint(self._stage.outer) != is_of_job]
        if not reads:
            return
        if not is_of_job:
            code.naturals.append(self._spare_bits(reads))
        turns = larger(ceil_div(product(map(code.tiles, self._inner)), self._parts), 1)
        with code.listing(self._inner, self._schedule.shares_jobs):
            for node in reads:
                access = cast(Read, node.primitive).access
                row, column = (
                    self._schedule.row_of(free[node]),
                    self._schedule.column_of(free[node]),
                )
                count = self._selector.graph.form_of(free[node]).count * turns
                self._views[node] = code.buffer(access.memory.name, node.dtype, count)
                self._selector.align(TILE_COLS, per_block(node.dtype))
                rows = (Level(count_of(row), access.stride(row), TILE_COLS),) if row else ()
                copies.copy(code, Load, self._view(node), Box(access, count_of(str(column)), rows))

    def _spare_bits(self, common: Sequence[Node]) -> Size:
        """Each team reads what the jobs have in common, which must stay a small part of all."""
        stage = self._stage
        stores = (x for x in stage.stores if {*x.axes} != {*stage.outer})
        own = sum(x.dtype.bits for x in self._reads if x not in common)
        own += sum(x.access.memory.dtype.bits for x in stores)
        again = (TEAMS - 1) * sum(x.dtype.bits for x in common)
        return product(stage.extents[axis] for axis in stage.outer) * own - again * _SMALL_PART

    def value(self, node: Node) -> Node | None:
        if node not in self._views:
            return None
        axes = self._stage.free[node]
        return self._selector.stored(self._view(node), self._selector.graph.form_of(axes), axes)

    def _view(self, node: Node) -> View:
        """Of the tile that the open loop is at."""
        code, tile = self._code, ZERO
        for axis in self._inner:
            tile = tile * code.tiles(axis) + code.size(Size.of(axis)) // code.tile_size(axis)
        count = self._selector.graph.form_of(self._stage.free[node]).count
        return self._views[node] + tile // self._parts * count
