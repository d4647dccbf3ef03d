"""A long line that is sorted by a bool, as `compress` does, needs no merging.

Each core counts the true ones in its part of the line. It then knows where all its elements belong.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import smaller
from opdsl.kernel.loops.nest import Sorted
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, SINGLE, TILE_COLS
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import PARTS
from opdsl.kernel.tile.statements import Place, View, holds
from opdsl.numerics.dtypes import F16, F32, I32


class Partitions(Sweeps):
    def lines(self, sort: Sorted, truth: Node, payloads: Sequence[Node]) -> list[Place]:
        """Each payload in sorted order, in the workspace. A tile has one row."""
        code, length = self.code, self.stage.extents[sort.source]
        places = [code.reserve(x.dtype if x.dtype.bits >= 16 else F16, length) for x in payloads]
        own = code.let("leading", ZERO)
        with self._own_tiles(sort.source):
            code.update(own, own + self._hits(self._leading(sort, truth))[1])
        before, total = self._of_team(own)
        self._settle()
        with self._own_tiles(sort.source) as start:
            words = [self.graph.held_words(self.legal(x)) for x in payloads]
            leading = self._leading(sort, truth)
            found = self._put(leading, words, [x + before for x in places])
            rest = [x + (total + start - before) for x in places]
            self._put(self.graph.invert(leading), words, rest)
            code.update(before, before + found)
        self._settle()
        return places

    @contextmanager
    def _own_tiles(self, axis: str) -> Iterator[Size]:
        """This core's part of the line is all of one piece."""
        code, length = self.code, self.stage.extents[axis]
        part, parts = code.team_place(self.schedule.shares_jobs)
        first, end = (code.tiles(axis) * (part + at) // parts * TILE_COLS for at in range(2))
        turns = ceil_div(code.tiles(axis), parts)
        with code.counting("start", end, first, TILE_COLS, turns, is_tiled=True) as start:
            code.bind(axis, start, smaller(TILE_COLS, length - start))
            yield start

    def _leading(self, sort: Sorted, truth: Node) -> Node:
        mask = self.graph.reformed(self.legal(truth), COLUMNS)
        return mask if sort.descending else self.graph.invert(mask)

    def _hits(self, mask: Node) -> tuple[View, Size]:
        return self.selector.compressed(mask, COLUMNS, Size.of("$cols"))

    def _put(self, mask: Node, values: Sequence[Node], places: Sequence[Place]) -> Size:
        """Stores those elements for which the mask holds, and gives their number."""
        graph, (hits, found) = self.graph, self._hits(mask)
        lane = graph.convert(graph.lanes(COLUMNS, step=1), F32)
        is_hit = graph.compare(lane, "<", self._counter(found, F32))
        at = graph.select(is_hit, self._get(Variable(hits, COLUMNS, frozenset())), 0)
        for value, place in zip(values, places, strict=True):
            whole = graph.reformed(value, COLUMNS)
            picked = graph.picked(whole, COLUMNS, lambda size: graph.apply("*", at, size))
            self.code.emit(tile.Store(self.selector.vector(picked), place, found))
        return found

    def _of_team(self, own: Size) -> tuple[Size, Size]:
        """The sum of a count over the cores before this one, and over all."""
        code = self.code
        before, total = code.let("before", ZERO), code.let("total", own)
        if not self.schedule.shares_jobs:
            return before, total
        with code.only_if(holds(PARTS, ">", 1), smaller(PARTS - 1, 1)):
            self._set(
                [count := self._variable("count", I32, SINGLE, frozenset())], [self._counter(own)]
            )
            (counts,) = self._exchanged([count], Size.of("$job"), PARTS)
            code.update(total, ZERO)
            with code.counting("other", PARTS) as other:
                with code.only_if(holds(other, "==", code.part), ZERO):
                    code.update(before, total)
                code.update(
                    total, total + self.selector.index(counts.view + other * counts.form.pitch)
                )
        return before, total
