"""Windows that slide down the rows of a tensor that is computed: each row is computed once.

A tap's tile is that of the tap before, a few rows further down. So a table of all their rows takes
the last tap whole, and of the others just the rows that lie above it.
"""

from __future__ import annotations

from collections.abc import Callable

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import axes_in, coefficient, larger, rounded_up, smaller
from opdsl.kernel.loops.nest import Position, Read, Stage, takes_a_loop
from opdsl.kernel.loops.spans import taps_of
from opdsl.kernel.lower.graph import NATIVE
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.sweeps import Sweeps
from opdsl.kernel.lower.values import TILE, TILE_COLS, TILE_ROWS, Form, Reread, count_of
from opdsl.kernel.tile.statements import Let
from opdsl.numerics.dtypes import I64

_LEAST_STEPS = 2  # over a whole tile, for a table to save more than it costs
# A pick of blocks reads eight offsets at a time, and only a whole tile's last ones are padded.
_ROWS_TOGETHER = 8


class Slides(Sweeps):
    def __init__(self, selector: Selector, stage: Stage, legal: Callable[[Node], Node]) -> None:
        super().__init__(selector, stage, legal)
        self._is_filling = False

    def tap(self, node: Node) -> Node | None:
        """None unless the element is a tap of such a window."""
        axes, schedule = self.stage.free[node], self.schedule
        taps = sorted(axes & taps_of(self.stage))
        if self._is_filling or len(taps) != 1 or not schedule.stages_tables:
            return None
        (tap,), row = taps, schedule.row_of(axes)
        is_walked = tap not in (*schedule.rows, *schedule.columns)
        if not (is_walked and row and self.graph.form_of(axes) == TILE and node.dtype in NATIVE):
            return None
        if not (apart := self._apart(node, row, tap)):
            return None
        pitch = smaller(apart, TILE_ROWS) * TILE_COLS
        with self.code.at(self.code.open_in(self.code.home(axes - {tap}))):
            table = self._table(node, row, tap, apart, pitch)
        return self.graph.add(Reread(TILE, Size.of(tap) * pitch), node.dtype, table)

    def _apart(self, node: Node, row: str, tap: str) -> Size | None:
        """The rows from one tap to the next, if both axes move nothing but one position."""
        elements, steps, found = walk([node]), 0, set[Size | None]()
        for each in elements:
            match each.primitive:
                case Read(access) if axes_in(access.address) & {row, tap}:
                    return None
                case Position(index) if axes_in(index) & {row, tap}:
                    found.add(coefficient(index, tap) if coefficient(index, row) == ONE else None)
                case Elementwise():
                    steps += self.graph.form_of(self.stage.free[each]) == TILE
        if steps < _LEAST_STEPS or len(found) != 1 or any(map(takes_a_loop, elements)):
            return None
        return next((x for x in found if x and x.is_at_least(0)), None)

    def _table(self, node: Node, row: str, tap: str, apart: Size, pitch: Size) -> Node:
        code, count = self.code, self.stage.extents[tap]
        last, rows = larger(count - 1, 0), code.let("allRows", code.size(count_of(row)))
        form = Form(TILE_ROWS + last * smaller(apart, TILE_ROWS), TILE_COLS)
        view = self.selector.buffer(node.name or "table", node.dtype, form, is_held=True)

        def together(rows: Size) -> Size:
            """How many taps begin within so many rows."""
            return larger(rows // larger(apart, 1), 1)

        pieces = ceil_div(last, together(rows)) + smaller(count, 1)
        with code.counting("piece", pieces, expected=ceil_div(last, together(TILE_ROWS)) + 1) as at:
            first = code.let("firstTap", smaller(at * together(rows), last))
            code.bind(tap, first)
            above = rounded_up(smaller(together(rows), last - first) * apart, _ROWS_TOGETHER)
            own = smaller(rows, above + rows * larger(first + 1 - last, ZERO))
            code.emit(Let(str(code.size(count_of(row))), I64, own))
            self._is_filling = True
            self.selector.assign(view + first * pitch, self.legal(node), TILE)
            self._is_filling = False
        return self.selector.stored(view, form, self.stage.free[node] - {tap})
