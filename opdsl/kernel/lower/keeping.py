"""Keeps a core's whole share of a long row in the unified buffer, as it was loaded.

The first pass that needs a tile loads it as usual, beside the arithmetic of the tile before, and
puts it aside. Later passes find it there, and later jobs too if it is the same for all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import larger, smaller
from opdsl.kernel.loops.nest import Read, Stage
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.values import TILE_COLS
from opdsl.kernel.schedule.choosing import reads_to_keep
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile.routines import PARTS, TEAMS
from opdsl.kernel.tile.statements import View


class Keeper:
    def __init__(self, selector: Selector, stage: Stage) -> None:
        self._selector, self._stage, self._code = selector, stage, selector.code
        schedule = selector.code.schedule
        self._inner = tuple(axis for axis in schedule.order if axis not in stage.outer)
        self._parts = PARTS if schedule.shares_jobs else ONE
        self._turns = ceil_div(product(map(self._code.tiles, self._inner)), self._parts)
        self.reads = reads_to_keep(stage, schedule) if schedule.keeps_rows else {}
        self._views: dict[Node, View] = {}
        self._common = {x for x in self.reads if stage.outer and stage.free[x] == {*self._inner}}

    def value(self, node: Node, load: Callable[[], Node]) -> Node:
        """In the tile that the open loop is at."""
        code, selector, axes = self._code, self._selector, self._stage.free[node]
        form, loop = selector.graph.form_of(axes), code.home(axes)
        is_there = node in self._views or loop.parent is code.tile_scope  # and under no condition
        if not is_there or loop.is_shared != code.schedule.shares_jobs:
            return load()
        with code.at(code.open_in(loop)):
            if node not in self._views:
                selector.align(TILE_COLS, per_block(node.dtype))
                name = f"{cast(Read, node.primitive).access.memory.name}_kept"
                count = form.count * larger(self._turns * self._is_needed_again(node), 1)
                self._views[node] = code.buffer(name, node.dtype, count, is_held=True)
                if node in self._common:
                    with code.in_first_job(self._inner, self._turns):
                        selector.assign(self._place(node), load(), form)
                else:
                    selector.assign(self._place(node), value := load(), form)
                    return value
            return selector.stored(self._place(node), form, axes)

    def _is_needed_again(self, node: Node) -> Size:
        if node in self._common and self.reads[node] == 1:
            return smaller(larger(self._code.jobs - TEAMS, 0), 1)
        return ONE

    def _place(self, node: Node) -> View:
        code, tile = self._code, ZERO
        for axis in self._inner:
            tile = tile * code.tiles(axis) + code.size(Size.of(axis)) // code.tile_size(axis)
        count = self._selector.graph.form_of(self._stage.free[node]).count
        return self._views[node] + tile // self._parts * count * self._is_needed_again(node)
