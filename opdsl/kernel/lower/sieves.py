"""The turns of a sieve, on one core that keeps the mask in its unified buffer.

The scalar unit follows one word of the mask by itself. So it knows which rows count without waiting
for the vector unit, which clears their bits in the whole mask behind it.
"""

from __future__ import annotations

from typing import cast

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller, substituted
from opdsl.kernel.loops.nest import Read, Sieved
from opdsl.kernel.lower.sweeps import Sweeps
from opdsl.kernel.lower.values import COLUMNS, TILE, TILE_COLS, TILE_ROWS
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Place, View, holds
from opdsl.numerics.dtypes import I64, U8, U32, DType


class Sieves(Sweeps):
    def result(self, node: Node, sieve: Sieved) -> Node:
        code, (first, table) = self.code, node.operands
        code.naturals.append(TILE_COLS - self.stage.extents[sieve.axis])
        mask = self._variable("mask", U8, COLUMNS, self.stage.free[node])
        self._set([mask], [self.legal(first)])
        rows, ahead = (self.selector.buffer(x, U8, TILE, is_single=True) for x in ("rows", "ahead"))
        count, access = self.stage.extents[sieve.source], cast(Read, table.primitive).access

        def load(start: Size) -> None:
            address = code.size(substituted(access.address, {sieve.source: start}))
            runs = smaller(TILE_ROWS, larger(count - start, 0))
            place, stride = Place(access.memory.name, U8, address), access.stride(sieve.source)
            code.emit(tile.Load(ahead, place, Size.of("$cols"), runs, stride, TILE_COLS))

        load(ZERO)
        with code.counting("start", count, step=TILE_ROWS) as start:
            # A tile is loaded a turn early, since the scalar unit is too busy to run ahead.
            end = code.let("end", smaller(start + TILE_ROWS, count))
            code.emit(tile.Vector(rows, "move", (ahead,), (end - start) * TILE_COLS))
            load(end)
            table_rows, in_words = rows + -start * TILE_COLS, count // U32.bits * U32.bits
            self._turns(mask.view, table_rows, U32, start, smaller(end, in_words), TILE_ROWS)
            self._turns(mask.view, table_rows, U8, larger(start, in_words), end, ONE)
        return self._get(mask)

    def _turns(
        self, mask: View, rows: View, dtype: DType, start: Size, end: Size, usual: Size
    ) -> None:
        """From `start` to `end`, by words of this dtype. The last few bits fill no long one."""
        code, bits = self.code, dtype.bits
        words = ceil_div(usual, bits)
        with code.counting("at", ceil_div(end, bits), start // bits, expected=words) as at:
            word = code.let("word", Formula("cast", I64, (mask.read_as(dtype) + at,)))
            first, last = larger(at * bits, start), smaller((at + 1) * bits, end)
            with code.counting("each", last, first, expected=smaller(usual, bits)) as turn:
                row = turn * TILE_COLS
                bit = Formula("&", I64, (Formula(">>", I64, (word, turn % bits)), ONE))
                with code.only_if(holds(bit, "!=", 0)):
                    code.emit(tile.Vector(mask, "&", (mask, rows + row), Size.of("$cols")))
                    spared = Formula("cast", I64, ((rows + row).read_as(dtype) + at,))
                    code.update(word, Formula("&", I64, (word, spared)))
