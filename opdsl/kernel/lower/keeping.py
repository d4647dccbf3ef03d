"""Keeps a core's share of a long row in the unified buffer, as it was loaded.

The first pass that needs a tile loads it as usual, beside the arithmetic of the tile before, and
puts it aside. Later passes find it there, and later jobs too if it is the same for all. Where the
share does not fit, its last tiles take turns in one place, and only those are loaded again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller, total
from opdsl.kernel.loops.nest import Read, Stage
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.values import TILE_COLS
from opdsl.kernel.schedule.choosing import reads_to_keep
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile.routines import TEAMS
from opdsl.kernel.tile.statements import View, holds, joined

_SHARE_OF_BUFFER = 25 / 32  # the rest is for the tile that is worked on


class Keeper:
    def __init__(self, selector: Selector, stage: Stage) -> None:
        self._selector, self._stage, self._code = selector, stage, selector.code
        schedule = selector.code.schedule
        self._is_shared = schedule.shares_jobs
        self.reads = reads_to_keep(stage, schedule) if schedule.keeps_rows else {}
        self._views: dict[Node, View] = {}

    def value(self, node: Node, load: Callable[[], Node]) -> Node:
        """In the tile that the open loop is at."""
        code, selector, axes = self._code, self._selector, self._stage.free[node]
        form, loop = selector.graph.form_of(axes), code.home(axes)
        is_there = node in self._views or loop.parent is code.tile_scope  # and under no condition
        if not is_there or loop.is_shared != self._is_shared:
            return load()
        room, turn = self._room(node), code.turn(loop.axes, self._is_shared)
        if is_first := node not in self._views:
            selector.align(TILE_COLS, per_block(node.dtype))
            name = f"{cast(Read, node.primitive).access.memory.name}_kept"
            self._views[node] = code.buffer(name, node.dtype, form.count * room, is_held=True)
        last = code.constant("lastKept", room - 1)
        place = self._views[node] + smaller(turn, last) * form.count
        with code.at(code.open_in(loop)):
            if is_first and not self._is_common(node):
                selector.assign(place, value := load(), form)
                return value
            excess = larger(self._wanted(node) - room, 0)
            lost = excess + smaller(excess, 1)
            due = joined("&", [holds(code.constant("lost", lost), ">", 0), holds(turn, ">=", last)])
            times = lost * ceil_div(code.jobs, TEAMS)
            if is_first:
                due = joined("|", [holds(Size.of("$job"), "==", code.own_jobs[0]), due])
                times += self._turns(node) - lost
            with code.seldom(due, times, loop.axes):
                selector.assign(place, load(), form)
            return selector.stored(place, form, axes)

    def _is_common(self, node: Node) -> bool:
        """To all jobs."""
        return bool(self._stage.outer) and self._stage.free[node].isdisjoint(self._stage.outer)

    def _turns(self, node: Node) -> Size:
        return self._code.turns(self._stage.free[node] - {*self._stage.outer}, self._is_shared)

    def _wanted(self, node: Node) -> Size:
        """The tiles that are needed again."""
        is_for_other_jobs = self._is_common(node) and self.reads[node] == 1
        has_others = smaller(larger(self._code.jobs - TEAMS, 0), 1)
        return self._turns(node) * (has_others if is_for_other_jobs else ONE)

    def _room(self, node: Node) -> Size:
        """In tiles. Every read gets the same part of what it wants."""
        graph, free = self._selector.graph, self._stage.free
        budget = int(graph.arch.ub_kib * 1024 * _SHARE_OF_BUFFER)
        tiles = {x: graph.form_of(free[x]).count * (x.dtype.bits // 8) for x in self.reads}
        asked = larger(total(self._wanted(x) * size for x, size in tiles.items()), budget)
        return larger(self._wanted(node) * budget // asked, 1)
