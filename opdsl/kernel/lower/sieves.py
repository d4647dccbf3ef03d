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
from opdsl.kernel.target.chips import BLOCK_BYTES, per_block
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Place, View, holds
from opdsl.numerics.dtypes import I64, U1, U8, U32, DType


class Sieves(Sweeps):
    def result(self, node: Node, sieve: Sieved) -> Node:
        code, (first, table) = self.code, node.operands
        code.naturals.append(TILE_COLS - self.stage.extents[sieve.axis])
        mask = self._variable("mask", U8, COLUMNS, self.stage.free[node])
        self._set([mask], [self.legal(first)])
        buffers = [self.selector.buffer("rows", U8, TILE, is_single=True) for _ in range(2)]
        count, access = self.stage.extents[sieve.source], cast(Read, table.primitive).access

        def settled(start: Size) -> Size:
            """The bytes of the mask that no turn from this one on changes, in whole blocks."""
            return smaller(start, count - 1) // per_block(U1) * BLOCK_BYTES * sieve.spares_earlier

        def load(rows: View, start: Size) -> None:
            address = code.size(substituted(access.address, {sieve.source: start}))
            runs, first = smaller(TILE_ROWS, larger(count - start, 0)), settled(start)
            place, stride = Place(access.memory.name, U8, address), access.stride(sieve.source)
            length = Size.of("$cols") - first
            code.emit(tile.Load(rows + first, place + first, length, runs, stride, TILE_COLS))

        def take(rows: View, start: Size, ahead: View) -> None:
            # A tile is loaded a turn early, since the scalar unit is too busy to run ahead.
            code.emit(tile.Drain())
            load(ahead, start + TILE_ROWS)
            end = code.let("end", smaller(start + TILE_ROWS, count))
            first = code.let("settled", settled(start))
            rows, in_words = rows + -start * TILE_COLS, count // U32.bits * U32.bits
            self._turns(mask.view, rows, first, U32, start, smaller(end, in_words), TILE_ROWS)
            self._turns(mask.view, rows, first, U8, larger(start, in_words), end, ONE)

        load(buffers[0], ZERO)
        with code.counting("start", count, step=TILE_ROWS * 2) as start:
            take(buffers[0], start, buffers[1])
            with code.only_if(holds(start + TILE_ROWS, "<", count)):
                take(buffers[1], start + TILE_ROWS, buffers[0])
        return self._get(mask)

    def _turns(
        self,
        mask: View,
        rows: View,
        settled: Size,
        dtype: DType,
        start: Size,
        end: Size,
        usual: Size,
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
                    rest, length = mask + settled, Size.of("$cols") - settled
                    code.emit(tile.Vector(rest, "&", (rest, rows + row + settled), length))
                    spared = Formula("cast", I64, ((rows + row).read_as(dtype) + at,))
                    code.update(word, Formula("&", I64, (word, spared)))
