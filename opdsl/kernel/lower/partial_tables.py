"""A team that scatters into a long line has a table on each core.

They meet once for a table. Its tiles are then combined and stored by the cores in turn.
"""

from __future__ import annotations

from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller
from opdsl.kernel.lower.sweeps import Sweeps, Variable
from opdsl.kernel.lower.values import COLUMNS, TILE_COLS, Form
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import PARTS, TEAMS
from opdsl.kernel.tile.statements import View, holds

_IS_TEAM = smaller(PARTS - 1, 1)


class PartialTables(Sweeps):
    """Each has up to `tiles` along `axis`."""

    def __init__(self, sweeps: Sweeps, table: View, axis: str, tiles: Size) -> None:
        super().__init__(sweeps.selector, sweeps.stage, sweeps.legal)
        code, self._table, self._pitch = self.code, table, tiles * TILE_COLS
        with code.at(code.root.main):
            self._met = code.let("tables", ZERO)
        # Slots take turns, since a slow core may still be reading the last ones.
        slots = code.reserve(table.dtype, PARTS * _IS_TEAM * self._pitch * 2)
        self._slots = slots + self._met % 2 * PARTS * self._pitch
        self._jobs, line = larger(ceil_div(code.jobs, TEAMS), 1), larger(code.tiles(axis), 1)
        line_ends = smaller(code.jobs // line - 1, ceil_div(self._jobs, line))
        self._most = ceil_div(self._jobs, tiles) + line_ends

    def publish(self, count: Size) -> None:
        code = self.code
        with code.only_if(holds(PARTS, ">", 1), _IS_TEAM):
            code.update(self._met, self._met + 1)
            code.emit(tile.Store(self._table, self._slots + code.part * self._pitch, count))
            code.emit(tile.Meet())

    def combine(self, operation: str, total: Variable, nothing: Node, batch: Size) -> None:
        """The tile of this job, on the core whose turn it is, `batch` cores' at a time."""
        code, columns = self.code, Size.of("$cols")
        with (
            code.now_and_then(holds(code.part, "==", self.finisher), smaller(PARTS, self._jobs)),
            code.only_if(holds(PARTS, ">", 1), _IS_TEAM),
        ):
            self._set([total], [nothing])
            with code.counting("first", PARTS, ZERO, batch) as first:
                cores = code.let("others", smaller(batch, PARTS - first))
                room = larger(batch * _IS_TEAM * TILE_COLS, 1)  # a lone core needs none
                view = code.buffer("partials", total.view.dtype, room, is_single=True)
                place = self._slots + (first * self._pitch + total.view.offset)
                code.emit(tile.Load(view, place, columns, cores, self._pitch, TILE_COLS))
                runs = replace(total, view=view, form=Form(batch, TILE_COLS, length=columns))
                self._combine(operation, total, self._down(operation, runs, cores, COLUMNS))

    @property
    def finisher(self) -> Size:
        return Size.of("$job") % PARTS

    def finish(self) -> None:
        """After the jobs."""
        code = self.code
        with code.only_if(holds(PARTS, ">", 1), ZERO), code.counting("idle", self._most, self._met):
            code.emit(tile.Meet(remark="for the teams that have more tables"))
